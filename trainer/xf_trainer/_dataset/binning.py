"""Cutting a number into bins by its quantiles."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from xf_runtime._base import Integers

_MOST_COMPARED = 32  # up to this many cuts, comparing with each is quicker than a binary search


def quantile_cuts(values: NDArray[Any], n_bins: int, *, min_repeats: int = 2) -> NDArray[Any]:
    """Return the sorted cut points. A new bin starts above each.

    Args:
        min_repeats: a value on which this many quantiles fall, such as a common zero, gets a bin to
            itself.
    """
    ordered = np.sort(values[~np.isnan(values)])
    if not len(ordered):
        return ordered
    indices = ((len(ordered) - 1) * np.linspace(0, 1, n_bins + 1)[1:-1]).astype(np.int64)
    edges, repeats = np.unique(ordered[indices], return_counts=True)
    with np.errstate(over="ignore"):
        return np.sort(np.append(edges, np.nextafter(edges[repeats >= min_repeats], -np.inf)))


def binned(values: NDArray[Any], cuts: NDArray[Any]) -> Integers:
    """Return each value's bin, counted from 1. Missing values are in bin 0."""
    if len(cuts) > _MOST_COMPARED:
        return np.where(np.isnan(values), 0, cuts.searchsorted(values) + 1)
    is_past = np.vstack([values > cuts[:, None], ~np.isnan(values)])
    return np.asarray(is_past.view(np.uint8).sum(axis=0, dtype=np.uint8), np.int64)


def quantile_bins(values: NDArray[Any], n_bins: int) -> Integers:
    return binned(values, quantile_cuts(values, n_bins))
