"""Leaving features out: past `--max-features`, or where a wide table does better without them.

Trees pass over a useless column, but a network must learn to ignore it, and hundreds of them drown
the rest.
"""

import logging
from dataclasses import replace
from itertools import takewhile

import numpy as np

from xf_runtime._base import Doubles, Flags, Integers, thread_count
from xf_runtime._encoding import Verdict
from xf_runtime._format import Schema
from xf_trainer._data.loading import Loaded
from xf_trainer._data.screening import candidates
from xf_trainer._data.splitter import Split
from xf_trainer._settings import WIDE, Settings

logger = logging.getLogger(__name__)


def select_features(
    loaded: Loaded, split: Split, information: Doubles, settings: Settings
) -> tuple[Loaded, Doubles]:
    """The table and its mutual information, with only the features that are kept."""
    dataset, most, n_features = loaded.dataset, settings.max_features, len(information)
    sets = candidates(dataset, split, information, settings.seed, thread_count(settings.threads))
    if most is not None and most < n_features:
        *_, chosen = takewhile(lambda candidate: candidate.size >= most, sets)
        size, note = most, "past --max-features"
    elif most is None and n_features > WIDE and settings.preset != "paper":
        logger.info("Screening %s features. --max-features sets how many stay.", f"{n_features:,}")
        chosen = min(sets, key=lambda candidate: candidate.loss)
        size, note = chosen.size, "screened out"
    else:
        return loaded, information
    is_kept = _leading(dataset.schema, chosen.ranking, size)
    dataset = dataset.with_features(is_kept)
    columns = {column.name: column for column in dataset.schema.columns}
    verdicts = [
        Verdict(v.name, None, note)
        if v.column and v.name not in columns
        else replace(v, column=columns.get(v.name))
        for v in loaded.verdicts
    ]
    return Loaded(dataset, verdicts), information[is_kept]


def _leading(schema: Schema, ranking: Integers, most: int) -> Flags:
    """A date's part can be kept only with its instant, and so counts as two if it is the first."""
    kept: set[int] = set()
    for i in ranking.tolist():
        needed = {i, schema.spans[schema.features[i].column.name].start}
        if len(kept) + len(needed - kept) <= most:
            kept |= needed
    return np.isin(np.arange(len(ranking)), list(kept))
