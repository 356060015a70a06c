"""Each feature's mutual information with the target, which orders DiaM's mask."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from xf_runtime._base import FIRST_LEVEL_CODE, Doubles, Integers
from xf_trainer._data.dataset import Dataset
from xf_trainer._data.statistics import Statistics

_MOST_ROWS = 100_000


def mutual_information(dataset: Dataset, rows: Integers, seed: int) -> Doubles:
    """In nats, for the features in the order of the graph's inputs.

    Values are binned by quantile, with a bin for missing, and what chance alone would give is
    subtracted. A category with many levels is binned by its out-of-fold statistic.
    """
    rows = np.sort(np.random.default_rng(seed).permutation(rows)[:_MOST_ROWS])
    n_bins = int(np.clip(np.sqrt(len(rows) / 10), 3, 32))
    truth, weights = dataset.truth[rows], dataset.weights[rows]
    target = dataset.strata(rows) if dataset.n_classes else _bin(truth, n_bins // 2 + 1)
    found = [
        _between(_bin(column[rows], n_bins), target, weights) for column in dataset.rows.numbers.T
    ]
    statistics = Statistics.fit(dataset, rows, seed).summaries()
    for n_codes, codes, statistic in zip(
        dataset.schema.code_counts, dataset.rows.codes.T, statistics.T, strict=True
    ):
        has_few = n_codes - FIRST_LEVEL_CODE <= 2 * n_bins
        bins = codes[rows] if has_few else _bin(statistic[rows], n_bins)
        found.append(_between(bins.astype(np.int64), target, weights))
    return np.array(found)


def _bin(values: NDArray[Any], n_bins: int) -> Integers:
    missing = np.isnan(values)
    if missing.all():
        return np.zeros(len(values), np.int64)
    edges = np.quantile(values[~missing], np.linspace(0, 1, n_bins + 1)[1:-1], method="lower")
    edges, repeats = np.unique(edges, return_counts=True)
    # A value that spans several quantiles gets a bin to itself.
    bins = np.searchsorted(edges, values) + np.searchsorted(edges[repeats > 1], values, "right")
    return np.where(missing, 0, bins + 1)


def _between(first: Integers, second: Integers, weights: NDArray[Any]) -> float:
    width = int(second.max()) + 1
    joint = np.bincount(first * width + second, weights, (int(first.max()) + 1) * width)
    joint = joint.reshape(-1, width) / joint.sum()
    rows, columns = joint.sum(axis=1), joint.sum(axis=0)
    filled = joint > 0
    information = joint[filled] @ np.log(joint[filled] / np.outer(rows, columns)[filled])
    chance = (filled.sum() - (rows > 0).sum() - (columns > 0).sum() + 1) / (2 * len(first))
    return max(float(information - max(chance, 0)), 0.0)  # the Miller-Madow correction
