"""A warning for a column that is nearly all far outside its range, as when its unit changes."""

import logging

import numpy as np

from xf_runtime._base import Floats, Integers, quoted
from xf_runtime._features import KINDS
from xf_runtime._format import Card

logger = logging.getLogger(__name__)

_NEARLY_ALL = 0.9
_FEWEST_CELLS = 3
_FACTOR = 10  # a positive amount this many times below the minimum is far, however wide the range
_DATE_MARGIN_SECONDS = 20 * 365 * 86_400.0  # the least margin for dates, which advance with time


class Ranges:
    def __init__(self, card: Card) -> None:
        schema = card.schema
        self._warned: set[str] = set()
        self._columns = schema.numeric
        self._places = np.array([schema.spans[c.name].start for c in self._columns], np.int64)
        self._ends = np.array(card.reference.number_edges).reshape(-1, 11)[self._places][:, [0, -1]]
        low, high = self._ends.T
        origins = np.array([c.origin for c in self._columns])
        floors = [_DATE_MARGIN_SECONDS if KINDS[c.kind].always_drifts else 0 for c in self._columns]
        margins = np.maximum(high - low, floors)
        too_small = np.where((low > 0) & (origins == 0), low / _FACTOR, -np.inf)
        self._lowest = np.maximum(low - margins, too_small)
        self._highest = high + margins

    def count(self, numbers: Floats, histograms: Integers) -> Integers:
        """Return how many cells of each numeric column are far outside, given their histograms."""
        n_far = np.zeros(len(self._places), np.int64)
        n_outside = histograms[self._places, 1] + histograms[self._places, -1]
        for i in np.flatnonzero(2 * n_outside > histograms[self._places, 1:].sum(axis=1)):
            cells = numbers[:, self._places[i]]
            n_far[i] = ((cells < self._lowest[i]) | (cells > self._highest[i])).sum()
        return n_far

    def warn(self, n_far: Integers, histograms: Integers) -> None:
        """Warn once for each column that is far out of range, given the counts of all rows."""
        n_filled = histograms[self._places, 1:].sum(axis=1)
        for i in np.flatnonzero(n_far >= np.maximum(_NEARLY_ALL * n_filled, _FEWEST_CELLS)):
            column = self._columns[i]
            if column.name not in self._warned:
                self._warned.add(column.name)
                logger.warning(
                    "Column %s is far outside its training range, %.6g to %.6g, in %s of %s cells. "
                    "Each is scored %s that range. Has its unit changed?",
                    quoted(column.name),
                    *self._ends[i] + column.origin,
                    f"{n_far[i]:,}",
                    f"{n_filled[i]:,}",
                    "as the nearest end of" if column.slope is None else "on a straight line from",
                )
