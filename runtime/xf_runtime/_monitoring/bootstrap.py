"""Metrics with their uncertainty, and paired differences between models.

Rows, or whole queries, are split at random into at most a thousand blocks, which are resampled with
replacement. That has the variance of resampling the rows, at a cost that does not grow with them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xf_runtime._base import Doubles, Integers
from xf_runtime._tasks import (
    N_RANKS,
    Labelled,
    Task,
    as_error,
    direction_of,
    format_number,
    ranking_metrics,
)

_N_DRAWS = 1_000
_MAX_BLOCKS = 1_000
_N_RANK_QUANTILES = 256  # the draws use ranks that are binned at these quantiles
_MIN_ROWS = 10  # fewer rows get no interval
_MIN_DEFINED_SHARE = 0.5  # a metric that is defined in fewer of the draws gets no interval


@dataclass(frozen=True)
class Estimate:
    value: float | None
    low: float | None
    high: float | None
    """`low` and `high` are the ends of the value's 95% confidence interval."""

    @classmethod
    def of(cls, value: float, draws: Doubles) -> "Estimate":
        if not math.isfinite(value):
            return cls(None, None, None)
        is_defined = np.isfinite(draws)
        if is_defined.mean() < _MIN_DEFINED_SHARE:
            return cls(value, None, None)
        return cls(value, *np.quantile(draws[is_defined], [0.025, 0.975]).tolist())


@dataclass(frozen=True)
class BootstrapMetrics:
    """One model's metrics on some rows, with NaN for what is undefined."""

    values: dict[str, float]
    draws: dict[str, Doubles]

    def estimate(self, metric: str) -> Estimate:
        return Estimate.of(self.values[metric], self.draws[metric])

    def less(self, other: "BootstrapMetrics", metric: str) -> Estimate:
        return Estimate.of(
            self.values[metric] - other.values[metric], self.draws[metric] - other.draws[metric]
        )

    def verdict(self, other: "BootstrapMetrics", metric: str) -> str | None:
        """Return "better", "worse" or "within noise", for this model against `other`.

        Return None if the difference has no interval, or the metric has no better direction.
        """
        difference = self.less(other, metric)
        if difference.low is None or difference.high is None or not direction_of(metric):
            return None
        if difference.low <= 0 <= difference.high:
            return "within noise"
        return "better" if as_error(metric, difference.low) < 0 else "worse"

    def only(self, metrics: Sequence[str]) -> "BootstrapMetrics":
        return replace(self, values={k: v for k, v in self.values.items() if k in metrics})


class Bootstrap:
    """One set of resamples, shared by every model so that the models' differences are paired."""

    def __init__(self, task: Task, y_true: Doubles, weights: NDArray[Any]) -> None:
        random = np.random.default_rng(0)
        queries = task.queries(y_true)
        units = np.arange(len(y_true)) if queries is None else queries
        n_units = int(units.max(initial=0)) + 1
        self._n_blocks = min(n_units, _MAX_BLOCKS)
        self._y_true = y_true
        self._weights = weights.astype(np.float64)
        self._blocks = random.permutation(n_units)[units] % self._n_blocks
        chances = np.full(self._n_blocks, 1 / self._n_blocks)
        self._counts = random.multinomial(self._n_blocks, chances, _N_DRAWS).astype(np.float64)

    def judge(self, task: Task, outputs: NDArray[Any]) -> BootstrapMetrics:
        targets = task.by_target(self._y_true, outputs.astype(np.float64))
        series = task.combined([self._series(t) if len(t.y_true) else {} for t in targets])
        return BootstrapMetrics(
            {k: float(v[0]) for k, v in series.items()}, {k: v[1:] for k, v in series.items()}
        )

    def _series(self, labelled: Labelled) -> dict[str, Doubles]:
        """Return each of one target's metrics: its value, followed by its value in each draw."""
        task, rows, y_true, outputs = labelled
        weights, blocks = self._weights[rows], self._blocks[rows]
        centre = float(y_true.mean())
        terms = task.terms(y_true, outputs, centre)
        weighted = (weights * term for term in (np.ones(1), *terms.values()))
        sums = np.array([np.bincount(blocks, term, self._n_blocks) for term in weighted])
        with np.errstate(all="ignore"):
            totals = np.vstack([sums.sum(axis=1), self._counts @ sums.T])
            means = totals[:, 1:] / totals[:, :1]
        draws = [
            task.metrics(dict(zip(terms, draw, strict=True)), centre) for draw in means.tolist()
        ]
        series = {name: np.array([draw[name] for draw in draws], np.float64) for name in draws[0]}
        if ranks := task.ranks(y_true, outputs):
            series = self._ranking(*ranks, weights, blocks) | series
        if np.count_nonzero(np.bincount(blocks)) < _MIN_ROWS:
            for values in series.values():
                values[1:] = np.nan
        return series

    def _ranking(
        self, classes: Integers, ranks: Integers, weights: Doubles, blocks: Integers
    ) -> dict[str, Doubles]:
        """Return each ranking metric's exact value, followed by its value in each draw.

        The draws use binned ranks, and are shifted to centre on the exact value.
        """
        shares = np.linspace(0, 1, _N_RANK_QUANTILES)
        exact = ranking_metrics(
            *np.bincount(classes * N_RANKS + ranks, weights, 2 * N_RANKS).reshape(2, -1)
        )
        subsets = (subset for subset in (ranks, ranks[classes > 0]) if len(subset))
        edges = np.unique([np.quantile(subset, shares, method="lower") for subset in subsets])
        # Each edge is a bin by itself, since many rows may be tied there.
        bins = edges.searchsorted(ranks) + edges.searchsorted(ranks, "right")
        n_bins = 2 * len(edges) + 1
        cells = (blocks * 2 + classes) * n_bins + bins
        sums = np.bincount(cells, weights, self._n_blocks * 2 * n_bins)
        sums = sums.reshape(self._n_blocks, -1)
        totals = np.vstack([sums.sum(axis=0), self._counts @ sums]).reshape(-1, 2, n_bins)
        draws = [ranking_metrics(*histograms) for histograms in totals]
        series = {name: np.array([draw[name] for draw in draws], np.float64) for name in exact}
        return {name: values - values[0] + (exact[name] or 0) for name, values in series.items()}


def describe_estimate(estimate: Estimate) -> str:
    value, low, high = map(format_number, (estimate.value, estimate.low, estimate.high))
    return value if estimate.low is None else f"{value} ({low} to {high})"
