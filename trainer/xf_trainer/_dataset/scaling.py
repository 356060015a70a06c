"""Each number's knots, and the scaled value at each: one continuous piecewise-linear map."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from xf_runtime._base import Doubles, Floats, Integers
from xf_runtime._format import N_KNOTS

_LARGEST = 1e30
_SMALLEST_GAP = 1e-30
_CLIP = 3.0
_MOST_ROWS = 200_000


@dataclass(frozen=True)
class Scaling:
    knots: Floats  # [n_numbers, N_KNOTS], the last repeated where a column has fewer
    values: Floats  # [n_numbers, N_KNOTS + 1], the last for a missing number
    middles: Integers  # [n_numbers]: the knot nearest to the median
    n_missing: Integers  # [n_numbers]: how many values are missing

    @classmethod
    def fit(cls, numbers: Floats, rows: Integers, kind: str) -> "Scaling":
        n_numbers = numbers.shape[1]
        scaling = cls(
            np.zeros((n_numbers, N_KNOTS), np.float32),
            np.zeros((n_numbers, N_KNOTS + 1), np.float32),
            np.zeros(n_numbers, np.int64),
            np.zeros(n_numbers, np.int64),
        )
        for i in range(n_numbers):
            column = numbers[rows, i]
            scaling.n_missing[i] = np.isnan(column).sum()
            column = np.sort(column[abs(column) <= _LARGEST]).astype(np.float64)
            if len(column):
                knots = _knots(column)
                values = (_robust if kind == "robust" else _quantile_normal)(knots, column)
                middle = round(float(np.interp(np.median(column), knots, np.arange(len(knots)))))
                padding = (0, N_KNOTS - len(knots))
                scaling.knots[i] = np.pad(knots, padding, "edge")
                scaling.values[i] = [*np.pad(values, padding, "edge"), values[middle]]
                scaling.middles[i] = middle
        return scaling

    def positions(self, numbers: Floats) -> Floats:
        """Return each number's position among its knots: 2.5 is halfway from knot 2 to knot 3.

        Numbers are clamped to the knots' range. A missing one has the position `N_KNOTS`.
        """
        positions = np.empty(numbers.shape, np.float32)
        for i, padded in enumerate(self.knots):
            knots, column = np.unique(padded), numbers[:, i]
            found = np.interp(column, knots, np.arange(len(knots)))
            positions[:, i] = np.where(np.isnan(column), N_KNOTS, found)
        return positions


def _knots(column: Doubles) -> Doubles:
    """Return a sorted column's distinct values or, if too many, quantiles denser in the tails."""
    knots = np.unique(column)
    if len(knots) > N_KNOTS:
        # A value that fills much of the column, often zero, would otherwise use up the knots.
        ranks = np.arange(len(column)) - np.searchsorted(column, column)
        thinned = column[ranks <= len(column) // N_KNOTS]
        shares = np.linspace(0, 1, N_KNOTS)
        for pull in (0.5, 0.3):
            shares = (1 - pull) * shares + pull * (1 - np.cos(np.pi * shares)) / 2
        knots = np.unique(np.quantile(thinned, shares.clip(0, 1), method="nearest"))
    return knots[np.diff(knots, prepend=-np.inf) > _SMALLEST_GAP]


def _robust(knots: Doubles, column: Doubles) -> Doubles:
    """Return the knots scaled by the quartiles and smoothly clipped.

    Unlike a quantile transform, this keeps linear relations linear.
    """
    low, median, high = np.quantile(column, [0.25, 0.5, 0.75])
    values: Doubles = (knots - median) / (high - low or (knots[-1] - knots[0]) / 2 or 1)
    values /= np.hypot(1, values / _CLIP)
    sample = np.interp(column[:: 1 + len(column) // _MOST_ROWS], knots, values)
    values = (values - sample.mean()) / (sample.std() or 1)
    return np.asarray(values.clip(-10, 10))


def _quantile_normal(knots: Doubles, column: Doubles) -> Doubles:
    below, up_to = (np.searchsorted(column, knots, side) for side in ("left", "right"))
    return np.asarray(ndtri((below + up_to) / (2 * len(column))))
