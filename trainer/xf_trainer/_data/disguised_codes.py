"""Finding columns of whole numbers that behave like categories, such as a shop's number.

They are only pointed out. A count of days behaves the same, and as a category every later day
would be unseen.
"""

import logging

import numpy as np
from scipy.stats import rankdata

from xf_runtime._base import Doubles, Floats, Integers, quoted, worded
from xf_runtime._encoding import KINDS, NumberEncoder
from xf_trainer._data.dataset import Dataset
from xf_trainer._data.scaling import N_KNOTS

logger = logging.getLogger(__name__)

_MOST_ROWS = 50_000
_FEWEST_ROWS_PER_VALUE = 10  # a rarer one may only mark a customer who comes back
_LEAST_GAIN = 0.03  # of the target's variance
_STANDARD_ERRORS = 5


def warn_of_disguised_codes(dataset: Dataset, rows: Integers) -> None:
    rows = np.random.default_rng(0).permutation(rows)[:_MOST_ROWS]
    y = dataset.as_regression(rows)
    y = y if y.ndim == 2 else rankdata(y)[:, None]
    for column in dataset.schema.numeric:
        values = dataset.rows.numbers[rows, dataset.schema.spans[column.name].start]
        if KINDS[column.kind] is NumberEncoder and _jumps(values, y):
            logger.warning(
                worded(
                    "The target jumps between neighbouring values of %s. If they are codes and not "
                    "amounts, name the column with --categorical."
                ),
                quoted(column.name),
            )


def _jumps(x: Floats, y: Doubles) -> bool:
    """Whether each value's own mean explains clearly more of y than the knots could."""
    x, y = x[np.isfinite(x)], y[np.isfinite(x)]
    values, places = np.unique(x, return_inverse=True)
    if (values % 1).any() or not N_KNOTS < len(values) <= len(x) / _FEWEST_ROWS_PER_VALUE:
        return False
    is_repeated = np.bincount(places)[places] > 1  # a value seen once shows no variance
    places, y = places[is_repeated], y[is_repeated]
    gain = _variance_within(places * N_KNOTS // len(values), y) - _variance_within(places, y)
    chance = np.sqrt(2 * len(values)) / len(x)
    return bool(gain > (_LEAST_GAIN + _STANDARD_ERRORS * chance) * y.var(axis=0).sum())


def _variance_within(groups: Integers, y: Doubles) -> float:
    """Each row counts the same, so that noisy rows weigh no less for being in small groups."""
    counts = np.bincount(groups)[groups]
    means = np.stack([np.bincount(groups, column)[groups] / counts for column in y.T], axis=1)
    return float(np.mean(np.square(y - means).sum(axis=1) * counts / (counts - 1)))
