"""Leaving features out: past `--max-features`, or where a wide table does better without them.

Trees pass over a useless column, but a network must learn to ignore it, and hundreds of such
columns hide the useful ones.
"""

import logging
from dataclasses import replace
from itertools import takewhile
from typing import Self

import numpy as np

from xf_runtime._base import Flags, Integers, opt, thread_count, worded
from xf_runtime._schema import Schema
from xf_trainer._features.screening import candidates
from xf_trainer._features.step import Context, Selection
from xf_trainer._reading import Table
from xf_trainer._settings import WIDE

logger = logging.getLogger(__name__)

_FILE = "features.kept"
_SHARE_OF_TIME = 0.3


class Screen(Selection):
    @classmethod
    def fit(cls, table: Table, context: Context) -> Self | None:
        settings, schema = table.settings, table.dataset.schema
        progress = context.progress
        most, n_features = settings.max_features, len(schema.features)
        if n_features <= (most or WIDE) or (most is None and settings.preset == "paper"):
            return None
        n_threads = thread_count(settings.threads)
        deadline = context.deadline.share(_SHARE_OF_TIME)
        sets = candidates(
            table.dataset, context.split, table.information, settings.seed, n_threads, deadline
        )
        # A resumed run reuses the stored choice, because a time limit could change the outcome.
        if stored := progress.has_snapshots() and progress.read(_FILE):
            is_kept = np.frombuffer(stored, np.bool_)
        elif most is not None:
            *_, chosen = takewhile(lambda candidate: candidate.size >= most, sets)
            is_kept = _leading(schema, chosen.ranking, most)
        else:
            advice = worded(f"{opt.max_features} sets how many stay")
            logger.info("Screening %s features. %s.", f"{n_features:,}", advice)
            chosen = min(sets, key=lambda candidate: candidate.loss)
            is_kept = _leading(schema, chosen.ranking, chosen.size)
        progress.write(_FILE, is_kept.tobytes())
        note = "screened out" if most is None else f"past {opt.max_features}"
        return None if is_kept.all() else cls(is_kept, note)

    def transform(self, table: Table) -> Table:
        return replace(super().transform(table), is_selected_by_labels=True)


def _leading(schema: Schema, ranking: Integers, most: int) -> Flags:
    """Return a mask of the `most` best features, and always those with a way past the layers.

    A date's part can be kept only with the date's instant, so the first such part counts as two.
    """
    kept = {*schema.bypassing, *schema.linear}
    for i in ranking.tolist():
        needed = {i, schema.spans[schema.features[i].encoder.name].start}
        if len(kept) + len(needed - kept) <= most:
            kept |= needed
    return np.isin(np.arange(len(ranking)), list(kept))
