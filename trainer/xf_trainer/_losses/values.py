"""Regressions whose logit is the value, in units of the target's scale."""

from functools import cache
from typing import Any, Self, cast

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.ensemble import HistGradientBoostingRegressor
from torch import Tensor
from torch.nn import functional

from xf_runtime._base import Doubles, Floats
from xf_runtime._tasks import Quantiles, Task
from xf_trainer._losses.loss import Loss

# A conformal quantile lies on a held-out row. This keeps rounding from putting that row outside it.
_CLEARANCE = 1e-5


class SquaredLoss(Loss):
    title = "squared error / variance"

    @classmethod
    def fit(cls, task: Task, y: Doubles, weights: Floats) -> Self:
        constant = cls(task).constant_outputs(y, weights)
        return cls(task, float(task.central(constant[None])[0, 0]))

    def losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        return (logits - targets).square()[:, 0]

    def gradients(self, logits: Floats, targets: NDArray[Any]) -> Floats:
        return np.asarray(2 * (logits - targets))

    def outputs(self, logits: Tensor) -> Floats:
        return (logits.cpu().double() * self.task.scale + self.centre).float().numpy()

    def constant_outputs(self, y: Doubles, weights: Floats) -> Doubles:
        return np.array([np.average(y[:, 0], weights=weights)])

    def trees(self, **settings: Any) -> list[Any]:
        return [HistGradientBoostingRegressor(**settings)]


class AbsoluteLoss(SquaredLoss):
    title = "absolute error / scale"

    @property
    def levels(self) -> list[float]:
        return [0.5]

    def losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Return twice the pinball loss, which at the median is the absolute error."""
        residuals = targets - logits
        return (residuals.abs() + residuals * _asymmetries(tuple(self.levels), logits.device)).mean(
            1
        )

    def gradients(self, logits: Floats, targets: NDArray[Any]) -> Floats:
        asymmetries = 2 * np.array(self.levels, np.float32) - 1
        return np.asarray((np.sign(logits - targets) - asymmetries) / len(asymmetries))

    def constant_outputs(self, y: Doubles, weights: Floats) -> Doubles:
        return _quantiles(y[:, 0], self.levels, weights)

    def shift(self, logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        """Return each level's quantile of the residuals, moved out a row as conformal ones are."""
        row_weights = weights.cpu().numpy()
        outward = 2 * np.array(self.levels) - 1
        levels = (self.levels + outward / (effective_count(row_weights) + 1)).clip(0, 1)
        residuals = (targets.cpu() - logits.cpu()).numpy().T
        offsets = [_quantiles(*pair, row_weights) for pair in zip(residuals, levels, strict=True)]
        return torch.tensor(np.array(offsets) + _CLEARANCE * np.sign(outward)).float()

    def trees(self, **settings: Any) -> list[Any]:
        return [
            HistGradientBoostingRegressor("quantile", quantile=q, **settings) for q in self.levels
        ]


class PinballLoss(AbsoluteLoss):
    title = "2 x pinball loss / scale"
    bias_rows = "held out"

    @property
    def levels(self) -> list[float]:
        return cast(Quantiles, self.task).levels

    def outputs(self, logits: Tensor) -> Floats:
        ordered = np.maximum.accumulate(super().outputs(logits), axis=1)
        return ordered.clip(0) if self.task.is_never_negative else ordered


class HuberLoss(SquaredLoss):
    title = "Huber's loss / (delta x scale)"

    def losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        delta = self.task.loss_parameter / self.task.scale
        return functional.smooth_l1_loss(logits, targets, reduction="none", beta=delta)[:, 0]

    def gradients(self, logits: Floats, targets: NDArray[Any]) -> Floats:
        errors: Floats = (logits - targets) * (self.task.scale / self.task.loss_parameter)
        return errors.clip(-1, 1)

    def constant_outputs(self, y: Doubles, weights: Floats) -> Doubles:
        """Return Huber's estimate of location, by iterated reweighting from the median."""
        delta = self.task.loss_parameter
        value = _quantiles(y[:, 0], 0.5, weights)
        for _ in range(30):
            reweighted = weights / np.maximum(abs(y[:, 0] - value), delta)
            value = np.asarray(np.average(y[:, 0], weights=reweighted))
        return np.array([value])

    def trees(self, **settings: Any) -> list[Any]:
        """Return trees for the absolute error, because scikit-learn's have no Huber loss."""
        return [HistGradientBoostingRegressor("absolute_error", **settings)]


def effective_count(weights: NDArray[Any]) -> float:
    """Return the effective sample size of rows with these weights (Kish's formula)."""
    return float(weights.sum(dtype=np.float64) ** 2 / np.square(weights, dtype=np.float64).sum())


@cache
def _asymmetries(levels: tuple[float, ...], device: torch.device) -> Tensor:
    """Return 2 * level - 1 for each level, cached so that no step waits for a copy to the GPU."""
    return 2 * torch.tensor(levels, device=device) - 1


def _quantiles(values: NDArray[Any], levels: ArrayLike, weights: NDArray[Any]) -> Doubles:
    weights = weights.astype(np.float64)
    found = np.quantile(values, np.asarray(levels), weights=weights, method="inverted_cdf")
    return np.asarray(found)
