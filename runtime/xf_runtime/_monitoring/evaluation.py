"""Metrics gathered batch by batch, in constant memory unless the rows are ranked in queries."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xf_runtime._base import Doubles
from xf_runtime._tasks import N_RANKS, Metrics, Task, ranking_metrics


class Evaluation:
    """The metrics of all the rows that are added.

    Args:
        with_ranks: whether to measure the AUC and average precision, which take the most time.
    """

    def __init__(self, task: Task, *, with_ranks: bool = True) -> None:
        self._task, self._with_ranks = task, with_ranks
        self._sums = [_Sums(part, with_ranks) for part in task.parts]
        self._waiting: list[tuple[Doubles, Doubles, Doubles]] = []

    def add(
        self, y_true: Doubles, outputs: NDArray[Any], weights: NDArray[Any] | None = None
    ) -> None:
        """Count a batch: `y_true` [rows, k], the graph's `outputs`, and any weights."""
        if not len(y_true):
            return
        weights = np.ones(len(y_true)) if weights is None else weights.astype(np.float64)
        y_true, outputs = y_true.astype(np.float64), outputs.astype(np.float64)
        if self._task.queries(y_true[:1]) is None:
            self._count(y_true, outputs, weights)
        else:  # a query's other rows may be in any later batch
            self._waiting.append((y_true, outputs, weights))

    def _count(self, y_true: Doubles, outputs: Doubles, weights: Doubles) -> None:
        for sums, known in zip(self._sums, self._task.by_target(y_true, outputs), strict=True):
            if len(known.y_true):
                sums.add(known.y_true, known.outputs, weights[known.rows])

    def metrics(self) -> Metrics:
        """Return the metrics of all the rows so far, the headline one first."""
        if self._waiting:
            self._sums = [_Sums(part, self._with_ranks) for part in self._task.parts]
            self._count(*map(np.concatenate, zip(*self._waiting, strict=True)))
        values = self._task.combined([sums.metrics() for sums in self._sums])
        return {name: float(v) if math.isfinite(v) else None for name, v in values.items()}


class _Sums:
    """The weighted sums that one target's metrics are made of."""

    def __init__(self, task: Task, with_ranks: bool) -> None:
        self._task, self._with_ranks = task, with_ranks
        self._weight = self._centre = 0.0
        self._sums: dict[str, float] = {}
        self._ranked: Doubles | None = None

    def add(self, y_true: Doubles, outputs: Doubles, weights: Doubles) -> None:
        if not self._sums:
            self._centre = float(y_true.mean())
        self._weight += float(weights.sum())
        for name, terms in self._task.terms(y_true, outputs, self._centre).items():
            self._sums[name] = self._sums.get(name, 0) + float((weights * terms).sum())
        if self._with_ranks and (ranks := self._task.ranks(y_true, outputs)):
            if self._ranked is None:
                self._ranked = np.zeros((2, N_RANKS))
            np.add.at(self._ranked, ranks, weights)

    def metrics(self) -> dict[str, float]:
        if not self._weight:
            return {}
        means = {name: total / self._weight for name, total in self._sums.items()}
        values = self._task.metrics(means, self._centre)
        if self._ranked is not None:
            values = ranking_metrics(*self._ranked[:, np.logical_or(*self._ranked)]) | values
        return {name: math.nan if value is None else value for name, value in values.items()}
