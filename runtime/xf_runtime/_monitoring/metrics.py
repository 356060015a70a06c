"""Metrics gathered batch by batch, in constant memory. Training and `--evaluate` share them."""

import math
from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from xf_runtime._base import Doubles
from xf_runtime._format import Outputs

Metrics = dict[str, float | None]
"""A metric that the rows do not define, such as the AUC of one class, is None."""

# AUC treats log-odds within 1e-4 of each other as ties.
_LOGIT_RANGE = 32.0
_N_LOGIT_BINS = 2**19
_SMALLEST_PROBABILITY = 1e-15


class Evaluation(ABC):
    loss: ClassVar[str]
    """The metric by which two models are compared."""

    def __init__(self, outputs: Outputs) -> None:
        self._weight = 0.0
        self._sums = np.zeros(4)

    @staticmethod
    def of(outputs: Outputs) -> "Evaluation":
        return {"identity": _OfValues, "softmax": _OfClasses}[outputs.link](outputs)

    def add(
        self, truth: NDArray[Any], outputs: NDArray[Any], weights: NDArray[Any] | None = None
    ) -> None:
        """`truth` [rows] holds values or class indices; `outputs` is [rows, n_outputs]."""
        if len(truth):
            weights = np.ones(len(truth)) if weights is None else weights.astype(np.float64)
            self._weight += float(weights.sum())
            self._add(truth.astype(np.float64), outputs.astype(np.float64), weights)

    def metrics(self) -> Metrics:
        """The headline metric comes first."""
        return self._metrics((self._sums / self._weight).tolist()) if self._weight else {}

    @abstractmethod
    def _add(self, truth: Doubles, outputs: Doubles, weights: Doubles) -> None: ...

    @abstractmethod
    def _metrics(self, means: list[float]) -> Metrics: ...


class _OfValues(Evaluation):
    loss = "rmse"
    _shift: float | None = None

    def _add(self, truth: Doubles, outputs: Doubles, weights: Doubles) -> None:
        if self._shift is None:  # keeps the variance exact when the target has a large offset
            self._shift = float(truth.mean())
        error, centred = outputs[:, 0] - truth, truth - self._shift
        self._sums += [weights @ term for term in (error**2, abs(error), centred, centred**2)]

    def _metrics(self, means: list[float]) -> Metrics:
        variance = means[3] - means[2] ** 2
        r2 = 1 - means[0] / variance if variance > 0 else None
        return {"rmse": math.sqrt(means[0]), "mae": means[1], "r2": r2}


class _OfClasses(Evaluation):
    loss = "log_loss"

    def __init__(self, outputs: Outputs) -> None:
        super().__init__(outputs)
        self._logit_counts = np.zeros((2, _N_LOGIT_BINS)) if outputs.width == 2 else None

    def _add(self, truth: Doubles, outputs: Doubles, weights: Doubles) -> None:
        classes, logs = truth.astype(np.int64), np.log(np.maximum(outputs, _SMALLEST_PROBABILITY))
        self._sums[0] -= weights @ logs[np.arange(len(classes)), classes]
        self._sums[1] += weights @ (outputs.argmax(axis=1) == classes)
        if self._logit_counts is not None:
            share = np.clip((logs[:, 1] - logs[:, 0]) / (2 * _LOGIT_RANGE) + 0.5, 0, 1)
            bins = (share * (_N_LOGIT_BINS - 1)).astype(np.int64)
            np.add.at(self._logit_counts, (classes, bins), weights)

    def _metrics(self, means: list[float]) -> Metrics:
        metrics: Metrics = {"accuracy": means[1], "log_loss": means[0]}
        if self._logit_counts is None:
            return metrics
        negatives, positives = self._logit_counts
        n_pairs, beaten = negatives.sum() * positives.sum(), np.cumsum(negatives) - negatives / 2
        return {"auc": float(positives @ beaten / n_pairs) if n_pairs else None} | metrics


def describe_metrics(metrics: Metrics) -> str:
    return ", ".join(f"{name} {format_number(value)}" for name, value in metrics.items())


def format_number(value: float | None) -> str:
    if value is None:
        return "undefined"
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}"
