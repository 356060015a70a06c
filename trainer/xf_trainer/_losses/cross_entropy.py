"""The log loss of many classes, and of two."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from scipy.special import expit, softmax
from sklearn.ensemble import HistGradientBoostingClassifier
from torch import Tensor
from torch.nn import functional

from xf_runtime._base import Doubles, Floats
from xf_runtime._tasks import Task
from xf_trainer._losses.loss import Loss


class CrossEntropy(Loss):
    title = "log loss"

    @classmethod
    def fit(cls, task: Task, y: Doubles, weights: Floats) -> Self:
        totals = np.bincount(y[:, 0].astype(np.int64), weights, len(task.classes))
        logs = np.log(totals + 0.5)
        prior = np.diff(logs) if task.n_logits == 1 else logs - logs.mean()
        return cls(task, prior=tuple(prior.tolist()))

    def targets(self, y: Doubles) -> NDArray[Any]:
        return y[:, 0].astype(np.int64)

    def dense_targets(self, targets: Tensor) -> Tensor:
        if targets.is_floating_point():
            return targets
        classes = torch.arange(len(self.task.classes), device=targets.device)
        return (targets[:, None] == classes).float()

    def losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(logits, targets, reduction="none")

    def gradients(self, logits: Floats, targets: NDArray[Any]) -> Floats:
        probabilities: Floats = softmax(logits, axis=1)
        if targets.ndim == 2:
            return np.asarray(probabilities - targets)
        probabilities[np.arange(len(probabilities)), targets] -= 1
        return probabilities

    def soft_targets(self, outputs: Doubles) -> NDArray[Any]:
        return outputs[:, -self.task.n_logits :].astype(np.float32)

    def outputs(self, logits: Tensor) -> Floats:
        return (logits * logits.new_tensor(self.task.spread)).softmax(1).cpu().numpy()

    def constant_loss(self, targets: Tensor, shares: Tensor, offsets: Tensor) -> float:
        if offsets.any():
            return super().constant_loss(targets, shares, offsets)
        return float(torch.special.entr(torch.bincount(targets.flatten().long(), shares)).sum())

    def constant_outputs(self, y: Doubles, weights: Floats) -> Doubles:
        totals = np.bincount(y[:, 0].astype(np.int64), weights, len(self.task.classes))
        return np.asarray(totals / weights.sum())

    def trees(self, **settings: Any) -> list[Any]:
        return [HistGradientBoostingClassifier(**settings)]

    def _log_temperature(self, loss_at: Callable[[float], float], n_rows: int) -> float:
        # The prior keeps a few rows that are all predicted correctly from causing overconfidence.
        prior = 2 / n_rows
        search = {"bounds": (-2, 3), "options": {"xatol": 2e-3}}
        return float(minimize_scalar(lambda t: loss_at(t) + prior * t * t, **search).x)


class BinaryCrossEntropy(CrossEntropy):
    """The log loss of two classes, with one logit whose target is the second's probability."""

    def targets(self, y: Doubles) -> NDArray[Any]:
        return y.astype(np.float32)

    def losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        return functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")[:, 0]

    def gradients(self, logits: Floats, targets: NDArray[Any]) -> Floats:
        return np.asarray(expit(logits) - targets)
