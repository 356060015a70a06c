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
        return cls(
            task,
            float(task.central(cls(task).constant_outputs(y, weights)[None])[0, 0]),
        )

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
        """Twice the pinball loss, which at the median is the absolute error."""
        above = targets - logits
        return (above.abs() + above * _tilts(tuple(self.levels), logits.device)).mean(1)

    def gradients(self, logits: Floats, targets: NDArray[Any]) -> Floats:
        tilts = 2 * np.array(self.levels, np.float32) - 1
        return np.asarray((np.sign(logits - targets) - tilts) / len(tilts))

    def constant_outputs(self, y: Doubles, weights: Floats) -> Doubles:
        return _quantiles(y[:, 0], self.levels, weights)

    def shift(self, logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        """Each level is moved outward by a row, as a conformal interval's ends are."""
        outward, n_rows = 2 * np.array(self.levels) - 1, effective_count(weights.cpu().numpy())
        levels = (self.levels + outward / (n_rows + 1)).clip(0, 1)
        residuals = (targets.cpu() - logits.cpu()).numpy().T
        each = (
            _quantiles(*pair, weights.cpu().numpy()) for pair in zip(residuals, levels, strict=True)
        )
        return torch.tensor(np.array(list(each)) + _CLEARANCE * np.sign(outward)).float()

    def trees(self, **settings: Any) -> list[Any]:
        return [
            HistGradientBoostingRegressor("quantile", quantile=q, **settings) for q in self.levels
        ]


class PinballLoss(AbsoluteLoss):
    title, bias_rows = "2 x pinball loss / scale", "held out"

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
        """By iterated reweighting, from the median."""
        value, delta = _quantiles(y[:, 0], 0.5, weights), self.task.loss_parameter
        for _ in range(30):
            value = np.asarray(
                np.average(y[:, 0], weights=weights / np.maximum(abs(y[:, 0] - value), delta))
            )
        return np.array([value])

    def trees(self, **settings: Any) -> list[Any]:
        """scikit-learn's trees have no Huber loss, so they take the absolute error."""
        return [HistGradientBoostingRegressor("absolute_error", **settings)]


def effective_count(weights: NDArray[Any]) -> float:
    """Return how many rows of equal weight would say as much as these (Kish's formula)."""
    return float(weights.sum(dtype=np.float64) ** 2 / np.square(weights, dtype=np.float64).sum())


@cache
def _tilts(levels: tuple[float, ...], device: torch.device) -> Tensor:
    """Kept, so that no step waits for a copy to the GPU."""
    return 2 * torch.tensor(levels, device=device) - 1


def _quantiles(values: NDArray[Any], levels: ArrayLike, weights: NDArray[Any]) -> Doubles:
    return np.asarray(
        np.quantile(
            values, np.asarray(levels), weights=weights.astype(np.float64), method="inverted_cdf"
        )
    )
