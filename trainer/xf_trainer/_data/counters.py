"""Running numbers with no id's name. One may be a row's number, or a measure such as a week's."""

from dataclasses import replace

import numpy as np

from xf_runtime._base import InputError, quoted
from xf_runtime._encoding import Verdict
from xf_trainer._data.dataset import Dataset
from xf_trainer._data.trees import Effort, Ranks

_MOST_CELLS = 8_000
_LEAST_GAIN = 0.03  # of the squared error that the other columns leave
_STANDARD_ERRORS = 3


def settle_counters(
    dataset: Dataset, verdicts: list[Verdict], seed: int, *, may_keep: bool
) -> tuple[Dataset, list[Verdict]]:
    """Leave out each counter that adds nothing to the other columns.

    Args:
        may_keep: whether one that clearly adds is kept. If not, the user is asked.
    """
    schema = dataset.schema
    places = {v.name: schema.spans[v.name].start for v in verdicts if v.is_counter and v.column}
    others = np.setdiff1d(np.arange(len(schema.features)), list(places.values()))
    if not places or not len(others):  # a count that is all there is to learn from is no id
        return dataset, [replace(verdict, is_counter=False) for verdict in verdicts]
    sample = Ranks.sample(dataset, dataset.own_rows, _MOST_CELLS, seed)

    def errors(*added: int) -> np.ndarray:
        features, folds = np.append(others, added).astype(np.int64), np.arange(len(sample.rows))
        return np.asarray(np.square(sample.residuals(features, folds, Effort(), seed)).sum(axis=0))

    without, is_kept = errors(), np.ones(len(schema.features), np.bool_)
    for name, place in places.items():
        gains = without - errors(place)
        needed = _STANDARD_ERRORS * gains.std() / len(gains) ** 0.5
        is_kept[place] = gains.mean() > max(_LEAST_GAIN * without.mean(), needed, 1e-3)
        if is_kept[place] and not may_keep:
            raise InputError(
                f"Column {quoted(name)} is a running number, as an id is, but it clearly helps to "
                "predict the target. If it measures something, such as time, name it with "
                "--numeric. If it only numbers the rows, which are then sorted, name it "
                "with --drop."
            )
    dropped = {name for name, place in places.items() if not is_kept[place]}
    note = "a running number that adds nothing; --numeric keeps it"
    return dataset.with_features(is_kept) if dropped else dataset, [
        Verdict(v.name, None, note) if v.name in dropped else v for v in verdicts
    ]
