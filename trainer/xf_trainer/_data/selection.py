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
from xf_trainer._settings import WIDE, Deadline, Settings
from xf_trainer._workspace import Progress

logger = logging.getLogger(__name__)

_FILE = "features.kept"


def select_features(
    loaded: Loaded,
    split: Split,
    information: Doubles,
    settings: Settings,
    deadline: Deadline,
    progress: Progress,
) -> tuple[Loaded, Doubles]:
    """The table and its mutual information, with only the features that are kept."""
    dataset, most, n_features = loaded.dataset, settings.max_features, len(information)
    if n_features <= (most or WIDE) or (most is None and settings.preset == "paper"):
        return loaded, information
    sets = candidates(
        dataset, split, information, settings.seed, thread_count(settings.threads), deadline
    )
    if stored := progress.has_snapshots() and progress.read(_FILE):  # a time limit may sway it
        is_kept = np.frombuffer(stored, np.bool_)
    elif most is not None:
        *_, chosen = takewhile(lambda candidate: candidate.size >= most, sets)
        is_kept = _leading(dataset.schema, chosen.ranking, most)
    else:
        logger.info("Screening %s features. --max-features sets how many stay.", f"{n_features:,}")
        chosen = min(sets, key=lambda candidate: candidate.loss)
        is_kept = _leading(dataset.schema, chosen.ranking, chosen.size)
    progress.write(_FILE, is_kept.tobytes())
    note = "screened out" if most is None else "past --max-features"
    dataset = dataset.with_features(is_kept)
    columns = {column.name: column for column in dataset.schema.columns}
    verdicts = [
        Verdict(v.name, None, note)
        if v.column and v.name not in columns
        else replace(v, column=columns.get(v.name))
        for v in loaded.verdicts
    ]
    return replace(loaded, dataset=dataset, verdicts=verdicts), information[is_kept]


def _leading(schema: Schema, ranking: Integers, most: int) -> Flags:
    """A date's part can be kept only with its instant, and so counts as two if it is the first.

    The exposure and the monotone columns always stay.
    """
    kept = {i for i, feature in enumerate(schema.features) if feature.column.bypasses_layers}
    for i in ranking.tolist():
        needed = {i, schema.spans[schema.features[i].column.name].start}
        if len(kept) + len(needed - kept) <= most:
            kept |= needed
    return np.isin(np.arange(len(ranking)), list(kept))
