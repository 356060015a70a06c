"""Metrics gathered batch by batch, in constant memory."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xf_runtime._format import Target
from xf_runtime._monitoring.metrics import N_RANKS, Measures, Metrics, ranking_metrics, ranks_of


class Evaluation:
    def __init__(self, target: Target) -> None:
        self._measures, self._weight = Measures.of(target), 0.0
        self._sums: dict[str, float] = {}
        self._ranked = np.zeros((2, N_RANKS)) if self._measures.is_ranked else None

    def add(
        self, truth: NDArray[Any], outputs: NDArray[Any], weights: NDArray[Any] | None = None
    ) -> None:
        """`truth` [rows] holds values or class indices; `outputs` is [rows, n_outputs]."""
        if not len(truth):
            return
        weights = np.ones(len(truth)) if weights is None else weights.astype(np.float64)
        outputs = outputs.astype(np.float64)
        self._weight += float(weights.sum())
        for name, terms in self._measures.terms(truth.astype(np.float64), outputs).items():
            self._sums[name] = self._sums.get(name, 0) + float((weights * terms).sum())
        if self._ranked is not None:
            np.add.at(self._ranked, ranks_of(self._measures.target, truth, outputs), weights)

    def metrics(self) -> Metrics:
        """The headline metric comes first."""
        if not self._weight:
            return {}
        found = self._measures.metrics({k: total / self._weight for k, total in self._sums.items()})
        if self._ranked is not None:
            found = ranking_metrics(*self._ranked[:, np.logical_or(*self._ranked)]) | found
        return {k: v if v is not None and math.isfinite(v) else None for k, v in found.items()}
