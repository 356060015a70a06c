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
from xf_runtime._format import Target
from xf_trainer._objectives.objective import Objective


class CrossEntropy(Objective):
    loss_name = "log loss"

    @classmethod
    def fit(cls, target: Target, truth: Doubles, weights: Floats) -> Self:
        totals = np.bincount(truth.astype(np.int64), weights, len(target.classes))
        logs = np.log(totals + 0.5)
        prior = np.diff(logs) if target.outputs.n_logits == 1 else logs - logs.mean()
        return cls(target, prior=tuple(prior.tolist()))

    def targets(self, truth: Doubles) -> NDArray[Any]:
        return truth.astype(np.int64)

    def mixable(self, targets: Tensor) -> Tensor:
        if targets.is_floating_point():
            return targets
        classes = torch.arange(len(self.target.classes), device=targets.device)
        return (targets[:, None] == classes).float()

    def losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(logits, targets, reduction="none")

    def slopes(self, logits: Floats, targets: NDArray[Any]) -> Floats:
        shares: Floats = softmax(logits, axis=1)
        if targets.ndim == 2:
            return np.asarray(shares - targets)
        shares[np.arange(len(shares)), targets] -= 1
        return shares

    def imitating(self, outputs: Doubles) -> NDArray[Any]:
        return outputs[:, -self.target.outputs.n_logits :].astype(np.float32)

    def outputs(self, logits: Tensor) -> Floats:
        return (logits * logits.new_tensor(self.target.outputs.spread)).softmax(1).cpu().numpy()

    def constant_loss(self, targets: Tensor, shares: Tensor) -> float:
        return float(torch.special.entr(torch.bincount(targets.flatten().long(), shares)).sum())

    def constant_outputs(self, truth: Doubles, weights: Floats) -> Doubles:
        totals = np.bincount(truth.astype(np.int64), weights, len(self.target.classes))
        return np.asarray(totals / weights.sum())

    def trees(self, **settings: Any) -> list[Any]:
        return [HistGradientBoostingClassifier(**settings)]

    def _log_temperature(self, loss_at: Callable[[float], float], n_rows: int) -> float:
        # A few rows that happen to be all right must not make the model certain of everything.
        prior = 2 / n_rows
        search = {"bounds": (-2, 3), "options": {"xatol": 2e-3}}
        return float(minimize_scalar(lambda t: loss_at(t) + prior * t * t, **search).x)


class BinaryCrossEntropy(CrossEntropy):
    """One logit, whose target is the second class's probability."""

    def targets(self, truth: Doubles) -> NDArray[Any]:
        return truth.astype(np.float32)[:, None]

    def losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        return functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")[:, 0]

    def slopes(self, logits: Floats, targets: NDArray[Any]) -> Floats:
        return np.asarray(expit(logits) - targets)
