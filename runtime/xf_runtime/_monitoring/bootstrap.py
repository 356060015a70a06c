"""Metrics with their uncertainty, and paired differences between models.

Rows are dealt at random into at most a thousand bundles, and those are drawn with replacement. That
has the spread of drawing the rows, at a cost that does not grow with them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xf_runtime._base import Doubles, Integers
from xf_runtime._tasks import (
    HIGHER_IS_BETTER,
    LOWER_IS_BETTER,
    N_RANKS,
    Task,
    as_error,
    format_number,
    ranking_metrics,
)

_N_DRAWS = _MOST_BUNDLES = 1_000
_N_STEPS = 256  # in the ranks, for the draws alone
_FEWEST_ROWS = 10  # for an interval
_FEWEST_DEFINED = 0.5  # of the draws


@dataclass(frozen=True)
class Estimate:
    value: float | None
    low: float | None
    high: float | None
    """The ends of its 95% interval."""

    @classmethod
    def of(cls, value: float, draws: Doubles) -> "Estimate":
        if not math.isfinite(value):
            return cls(None, None, None)
        if (is_defined := np.isfinite(draws)).mean() < _FEWEST_DEFINED:
            return cls(value, None, None)
        return cls(value, *np.quantile(draws[is_defined], [0.025, 0.975]).tolist())


@dataclass(frozen=True)
class Judged:
    """One model's metrics on some rows, with NaN for what is undefined."""

    values: dict[str, float]
    draws: dict[str, Doubles]

    def estimate(self, metric: str) -> Estimate:
        return Estimate.of(self.values[metric], self.draws[metric])

    def less(self, other: "Judged", metric: str) -> Estimate:
        return Estimate.of(
            self.values[metric] - other.values[metric], self.draws[metric] - other.draws[metric]
        )

    def verdict(self, other: "Judged", metric: str) -> str | None:
        """ "better", "worse" or "within noise"; None if it is neither good nor bad, or unknown."""
        found = self.less(other, metric)
        if (
            found.low is None
            or found.high is None
            or metric not in HIGHER_IS_BETTER + LOWER_IS_BETTER
        ):
            return None
        if found.low <= 0 <= found.high:
            return "within noise"
        return "better" if as_error(metric, found.low) < 0 else "worse"

    def only(self, metrics: Sequence[str]) -> "Judged":
        return replace(self, values={k: v for k, v in self.values.items() if k in metrics})


class Bootstrap:
    """Every model that one object judges gets the same draws, so that their differences pair up."""

    def __init__(self, truth: Doubles, weights: NDArray[Any]) -> None:
        random, self._size = np.random.default_rng(0), min(len(truth), _MOST_BUNDLES)
        self._truth, self._weights = truth, weights.astype(np.float64)
        self._bundles = random.permutation(len(truth)) % self._size
        chances = np.full(self._size, 1 / self._size)
        self._counts = random.multinomial(self._size, chances, _N_DRAWS).astype(np.float64)

    def judge(self, task: Task, outputs: NDArray[Any]) -> Judged:
        outputs, centre = outputs.astype(np.float64), float(self._truth.mean())
        terms = task.terms(self._truth, outputs, centre)
        weighted = (self._weights * term for term in (np.ones(1), *terms.values()))
        sums = np.array([np.bincount(self._bundles, term, self._size) for term in weighted])
        with np.errstate(all="ignore"):
            totals = np.vstack([sums.sum(axis=1), self._counts @ sums.T])
            means = totals[:, 1:] / totals[:, :1]
        found = [
            task.metrics(dict(zip(terms, draw, strict=True)), centre) for draw in means.tolist()
        ]
        series = {name: np.array([draw[name] for draw in found], np.float64) for name in found[0]}
        if ranks := task.ranks(self._truth, outputs):
            series = self._ranking(*ranks) | series
        return Judged(
            {k: float(v[0]) for k, v in series.items()},
            {k: v[1:] * (1 if self._size >= _FEWEST_ROWS else np.nan) for k, v in series.items()},
        )

    def _ranking(self, classes: Integers, ranks: Integers) -> dict[str, Doubles]:
        """The exact values, and then the draws': in coarser ranks, but moved to centre on those."""
        shares = np.linspace(0, 1, _N_STEPS)
        exact = ranking_metrics(
            *np.bincount(classes * N_RANKS + ranks, self._weights, 2 * N_RANKS).reshape(2, -1)
        )
        edges = np.unique(
            [
                np.quantile(own, shares, method="lower")
                for own in (ranks, ranks[classes > 0])
                if len(own)
            ]
        )
        # The rows at an edge have a step of their own, since many may be tied there.
        steps, n_steps = (
            edges.searchsorted(ranks) + edges.searchsorted(ranks, "right"),
            2 * len(edges) + 1,
        )
        cells = (self._bundles * 2 + classes) * n_steps + steps
        sums = np.bincount(cells, self._weights, self._size * 2 * n_steps).reshape(self._size, -1)
        totals = np.vstack([sums.sum(axis=0), self._counts @ sums]).reshape(-1, 2, n_steps)
        found = [ranking_metrics(*own) for own in totals]
        series = {name: np.array([own[name] for own in found], np.float64) for name in exact}
        return {name: own - own[0] + (exact[name] or 0) for name, own in series.items()}


def describe_estimate(estimate: Estimate) -> str:
    value, low, high = map(format_number, (estimate.value, estimate.low, estimate.high))
    return value if estimate.low is None else f"{value} ({low} to {high})"
