"""The histograms of encoded rows, from which drift is measured."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from xf_runtime._base import (
    FIRST_LEVEL_CODE,
    MISSING_CODE,
    UNSEEN_CODE,
    Codes,
    Doubles,
    Floats,
    Integers,
)

_DECILES = np.linspace(0.1, 0.9, 9)
_SMALLEST_SHARE = 1e-4
_STANDARD_ERRORS = 3  # by which the unseen share may exceed the usual share by chance
_N_TRACKED_LEVELS = 20
_N_CODE_BINS = FIRST_LEVEL_CODE + _N_TRACKED_LEVELS + 1  # the last bin pools the rarer levels


def decile_edges(values: Floats) -> Floats:
    present = values[~np.isnan(values)]
    if not len(present):
        return np.zeros(11, np.float32)
    return np.asarray(np.quantile(present, [0, *_DECILES, 1], method="lower"), np.float32)


def count_numbers(numbers: Floats, edges: Floats) -> Integers:
    """Return [n_numbers, 13] counts: missing, below the range, ten bins, above the range."""
    columns = np.ascontiguousarray(numbers.T)
    # Eleven vectorised comparisons cost a tenth of one binary search for each cell.
    above = np.empty((len(edges), 12, len(numbers)), np.bool_)
    np.equal(columns, columns, out=above[:, 0])
    np.greater_equal(columns, edges[:, :1], out=above[:, 1])
    np.greater(columns[:, None], edges[:, 1:, None], out=above[:, 2:])
    totals = np.zeros((len(edges), 14), np.int64)
    totals[:, 0] = len(numbers)
    totals[:, 1:-1] = np.bitwise_count(np.packbits(above, axis=-1)).sum(axis=-1)
    return totals[:, :-1] - totals[:, 1:]


def count_codes(codes: Codes) -> Integers:
    """Return [n_categories, 23] counts: missing, unseen, the 20 commonest levels, the rest."""
    n_columns = codes.shape[1]
    bins = np.minimum(codes, _N_CODE_BINS - 1) + _N_CODE_BINS * np.arange(n_columns, dtype=np.int32)
    counts = np.bincount(bins.ravel("K"), minlength=n_columns * _N_CODE_BINS)
    return counts.reshape(n_columns, _N_CODE_BINS)


def fold_tails(counts: Integers) -> Integers:
    """Join the out-of-range bins to their neighbours, as clamping does."""
    return np.array([counts[0], counts[1:3].sum(), *counts[3:-2], counts[-2:].sum()])


def psi(expected_counts: Sequence[int] | Integers, counts: Integers) -> float:
    """Return the population stability index (PSI) of `counts` against `expected_counts`."""
    if not counts.sum():
        return 0.0
    expected: Doubles = np.maximum(
        np.divide(expected_counts, sum(expected_counts)), _SMALLEST_SHARE
    )
    # An empty bin counts as half a row: a small file is bound to leave some bins empty.
    floor = np.maximum(np.minimum(expected, 0.5 / counts.sum()), _SMALLEST_SHARE)
    actual = np.maximum(counts / counts.sum(), floor)
    return float(((actual - expected) * np.log(actual / expected)).sum())


@dataclass(frozen=True)
class Histogram:
    """One feature's counts in the training rows and in the scored ones."""

    trained: Integers
    scored: Integers
    usual_unseen_share: float
    is_of_codes: bool

    def counts(self) -> dict[str, int]:
        """Return how many scored cells were missing, and how many were unseen or clamped."""
        if self.is_of_codes:
            return {
                "missing": int(self.scored[MISSING_CODE]),
                "unseen": int(self.scored[UNSEEN_CODE]),
            }
        return {"missing": int(self.scored[0]), "clamped": int(self.scored[1] + self.scored[-1])}

    def unseen(self, n_unseen: int) -> dict[str, float]:
        """Return a count of unseen cells, with its usual share and its excess over that."""
        excess = max(n_unseen / max(int(self.scored.sum()), 1) - self._allowed_share(), 0.0)
        usual = self.usual_unseen_share
        return {"unseen": n_unseen, "usual_unseen": usual, "excess_unseen": excess}

    def drift(self) -> float:
        if not self.is_of_codes:
            return psi(fold_tails(self.trained), fold_tails(self.scored))
        # The usual share of unseen levels moves to the last bin, as they are only rare levels.
        trained, scored = self.trained.copy(), self.scored.copy()
        n_usual = min(scored[UNSEEN_CODE], int(self._allowed_share() * scored.sum()))
        for counts, n_moved in ((trained, trained[UNSEEN_CODE]), (scored, n_usual)):
            counts[-1] += n_moved
            counts[UNSEEN_CODE] -= n_moved
        return psi(trained, scored)

    def chance_excess(self, n_features: int) -> float:
        """Return how far chance may put the largest of so many numbers' drifts above the mean.

        A drift is a scaled chi-squared, and this is Laurent and Massart's bound on its tail.
        """
        scale = sum(1 / max(int(counts.sum()), 1) for counts in (self.scored, self.trained))
        return 2 * scale * (math.sqrt(len(_DECILES) * math.log(n_features)) + math.log(n_features))

    def missing_drift(self) -> float:
        """Return the drift in the share of missing cells alone."""
        return psi(*(np.array([c[0], c[1:].sum()]) for c in (self.trained, self.scored)))

    def _allowed_share(self) -> float:
        """Return the share of unseen cells that rows like the held-out ones may have by chance."""
        usual = self.usual_unseen_share
        n_scored, n_trained = (max(int(c.sum()), 1) for c in (self.scored, self.trained))
        variance = usual * (1 - usual) * (1 / n_scored + 1 / n_trained)
        return usual + _STANDARD_ERRORS * math.sqrt(variance)
