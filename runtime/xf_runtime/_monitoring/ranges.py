"""Noticing a column whose cells are nearly all far outside its range, as when its unit changes."""

import logging

import numpy as np

from xf_runtime._base import Floats, Integers, quoted
from xf_runtime._features import KINDS
from xf_runtime._format import Card

logger = logging.getLogger(__name__)

_NEARLY_ALL, _FEWEST_CELLS = 0.9, 3
_FACTOR = 10  # by which a positive amount is too small, however wide its range
_DECADES = 20 * 365 * 86_400.0  # dates move on, so they must be further out than this


class Ranges:
    def __init__(self, card: Card) -> None:
        schema, self._warned = card.schema, set[str]()
        self._columns = schema.numeric
        self._places = np.array([schema.spans[c.name].start for c in self._columns], np.int64)
        self._ends = np.array(card.reference.number_edges).reshape(-1, 11)[self._places][:, [0, -1]]
        (low, high), origins = self._ends.T, np.array([c.origin for c in self._columns])
        floors = [_DECADES if KINDS[c.kind].always_drifts else 0 for c in self._columns]
        margins = np.maximum(high - low, floors)
        too_small = np.where((low > 0) & (origins == 0), low / _FACTOR, -np.inf)
        self._lowest, self._highest = np.maximum(low - margins, too_small), high + margins

    def count(self, numbers: Floats, histograms: Integers) -> Integers:
        """Return how many cells of each numeric column are far outside, given their histograms."""
        found = np.zeros(len(self._places), np.int64)
        n_outside = histograms[self._places, 1] + histograms[self._places, -1]
        for i in np.flatnonzero(2 * n_outside > histograms[self._places, 1:].sum(axis=1)):
            cells = numbers[:, self._places[i]]
            found[i] = ((cells < self._lowest[i]) | (cells > self._highest[i])).sum()
        return found

    def warn(self, n_far: Integers, histograms: Integers) -> None:
        """Say so once for each column, given the counts over all the rows so far."""
        n_filled = histograms[self._places, 1:].sum(axis=1)
        for i in np.flatnonzero(n_far >= np.maximum(_NEARLY_ALL * n_filled, _FEWEST_CELLS)):
            if (column := self._columns[i]).name not in self._warned:
                self._warned.add(column.name)
                logger.warning(
                    "Column %s is far outside its training range, %.6g to %.6g, in %s of %s cells. "
                    "Each is scored as the nearest end of that range. Has its unit changed?",
                    quoted(column.name),
                    *self._ends[i] + column.origin,
                    f"{n_far[i]:,}",
                    f"{n_filled[i]:,}",
                )
