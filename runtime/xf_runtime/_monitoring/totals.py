"""A warning for a file whose last row is a spreadsheet's row of totals."""

import logging

import numpy as np
from numpy.typing import ArrayLike

from xf_runtime._base import Flags, Floats, quoted
from xf_runtime._schema import Schema

logger = logging.getLogger(__name__)

_MOST_ROWS = 2**20  # of a spreadsheet
_FEWEST_TERMS = 5


class Totals:
    """The sum of each numeric column over all the rows of one source but the last."""

    def __init__(self, schema: Schema) -> None:
        columns = [column for column in schema.numeric if not column.parts]
        self._names = [column.name for column in columns]
        self._features = [schema.spans[name].start for name in self._names]
        self._origins = np.array([[column.origin] for column in columns]).reshape(-1, 1)
        self._sums, self._sizes, self._n_terms, self._last = np.zeros((4, len(columns)))
        self._n_rows = 0

    def add(self, numbers: Floats) -> None:
        """Add the next rows' encoded `numbers`, [rows, n_numbers]."""
        self._n_rows += len(numbers)
        if len(numbers) and self._n_rows <= _MOST_ROWS:
            values = numbers.T[self._features] + self._origins
            values[np.isnan(values)] = 0
            latest = values[:, -1].copy()
            values[:, -1], self._last = self._last, latest
            self._sums += values.sum(axis=1)
            self._n_terms += np.count_nonzero(values, axis=1)
            self._sizes = np.maximum(self._sizes, np.maximum(values.max(1), -values.min(1)))

    def warn(self, where: str) -> None:
        is_total = is_sum(self._last, self._sums, self._sizes, self._n_terms)
        if self._n_rows <= _MOST_ROWS and is_total.any():
            logger.warning(
                "%s, row %d: %s is the sum of the rows above. If that is a row of totals, its "
                "score means nothing.",
                where,
                self._n_rows,
                quoted(self._names[is_total.argmax()]),
            )


def is_sum(last: ArrayLike, total: ArrayLike, largest: ArrayLike, n_terms: ArrayLike) -> Flags:
    """Return whether `last` is the `total` of enough terms, and exceeds their `largest` size."""
    is_plausible = np.greater_equal(n_terms, _FEWEST_TERMS) & (np.abs(last) > np.asarray(largest))
    return np.asarray(is_plausible & np.isclose(last, total, 1e-4, 0))
