"""Metrics gathered batch by batch, in constant memory. Training and `--evaluate` share them."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xf_runtime._arrays import Doubles
from xf_runtime._schema import Task

Metrics = dict[str, float | None]
"""A metric that the rows do not define, such as the AUC of one class, is None."""

# AUC treats log-odds within 1e-4 of each other as ties.
_LOGIT_RANGE = 32.0
_N_LOGIT_BINS = 2**19
_SMALLEST_PROBABILITY = 1e-15


class Evaluation:
    def __init__(self, task: Task) -> None:
        self._task = task
        self._weight = 0.0
        self._sums = np.zeros(4)
        self._shift: float | None = None
        self._logit_counts = np.zeros((2, _N_LOGIT_BINS if task == "binary" else 0))

    def add(
        self, truth: NDArray[Any], outputs: NDArray[Any], weights: NDArray[Any] | None = None
    ) -> None:
        """`truth` [rows] holds values or class indices; `outputs` is [rows, n_outputs]."""
        if not len(truth):
            return
        weights = np.ones(len(truth)) if weights is None else weights.astype(np.float64)
        outputs = outputs.astype(np.float64)
        self._weight += float(weights.sum())
        if self._task == "regression":
            self._add_values(truth.astype(np.float64), outputs[:, 0], weights)
        else:
            self._add_classes(truth.astype(np.int64), outputs, weights)

    def _add_values(self, truth: Doubles, values: Doubles, weights: Doubles) -> None:
        if self._shift is None:  # keeps the variance exact when the target has a large offset
            self._shift = float(truth.mean())
        error, centred = values - truth, truth - self._shift
        self._sums += [weights @ term for term in (error**2, abs(error), centred, centred**2)]

    def _add_classes(self, truth: NDArray[np.int64], outputs: Doubles, weights: Doubles) -> None:
        logs = np.log(np.maximum(outputs, _SMALLEST_PROBABILITY))
        self._sums[0] -= weights @ logs[np.arange(len(truth)), truth]
        self._sums[1] += weights @ (outputs.argmax(axis=1) == truth)
        if self._task == "binary":
            share = np.clip((logs[:, 1] - logs[:, 0]) / (2 * _LOGIT_RANGE) + 0.5, 0, 1)
            bins = (share * (_N_LOGIT_BINS - 1)).astype(np.int64)
            np.add.at(self._logit_counts, (truth, bins), weights)

    def metrics(self) -> Metrics:
        """The headline metric comes first."""
        if not self._weight:
            return {}
        means = (self._sums / self._weight).tolist()
        if self._task == "regression":
            variance = means[3] - means[2] ** 2
            r2 = 1 - means[0] / variance if variance > 0 else None
            return {"rmse": math.sqrt(means[0]), "mae": means[1], "r2": r2}
        metrics: Metrics = {"accuracy": means[1], "log_loss": means[0]}
        return {"auc": self._auc()} | metrics if self._task == "binary" else metrics

    def _auc(self) -> float | None:
        negatives, positives = self._logit_counts
        n_pairs = negatives.sum() * positives.sum()
        beaten = np.cumsum(negatives) - negatives / 2
        return float(positives @ beaten / n_pairs) if n_pairs else None


def describe(metrics: Metrics) -> str:
    return ", ".join(f"{name} {number(value)}" for name, value in metrics.items())


def number(value: float | None) -> str:
    if value is None:
        return "undefined"
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}"
