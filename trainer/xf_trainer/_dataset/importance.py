"""Drawing a sample whose weighted totals are close to those of all the rows."""

import numpy as np

from xf_runtime._base import Doubles, Floats, Integers


def importance_sample(
    y: Doubles, weights: Floats, n_rows: float, seed: int
) -> tuple[Integers, Doubles]:
    """Return the indices of at most about `n_rows` rows, and weights that undo their skew.

    A few rows can make up much of a total: large amounts, a rare label, heavy weights. So a row's
    chance grows with its weight, and with each target's distance from its mean.

    Args:
        y: the targets, [rows, k], with NaN for a gap.
    """
    if len(y) <= n_rows:
        return np.arange(len(y)), weights.astype(np.float64)
    distances = abs(np.ma.masked_invalid(y).anom(axis=0))
    importance = weights * (1 + (distances / distances.mean(axis=0)).filled(0).mean(axis=1))
    chances = (n_rows * importance / importance.sum()).clip(max=1)
    drawn = np.flatnonzero(np.random.default_rng(seed).random(len(y)) < chances)
    return drawn, weights[drawn] / chances[drawn]
