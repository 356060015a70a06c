"""Tweedie's deviance under a log link. Poisson's has the power 1, and the gamma's 2."""

import math
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.ensemble import HistGradientBoostingRegressor
from torch import Tensor

from xf_runtime._base import Doubles, Floats
from xf_runtime._format import LARGEST_LOG, Target
from xf_trainer._objectives.values import SquaredLoss

_MOST_LOG = 20.0  # in training, where a larger one would overflow the loss


class Deviance(SquaredLoss):
    """A logit is the logarithm of the prediction over the mean, and a target is over it too."""

    # A few large claims make up much of a total, so a sample would not do.
    loss_name, bias_rows = "deviance, with the mean as 1", "all"

    @classmethod
    def fit(cls, target: Target, truth: Doubles, weights: Floats) -> Self:
        return cls(target, math.log(np.average(truth, weights=weights) or target.scale))

    def targets(self, truth: Doubles) -> NDArray[Any]:
        return (truth / math.exp(self.centre)).astype(np.float32)[:, None]

    def imitating(self, outputs: Doubles) -> NDArray[Any]:
        return super().imitating(outputs).clip(1e-6)

    def losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        p, y, log = (
            self.target.loss_parameter,
            targets[:, 0],
            logits[:, 0].clamp(-_MOST_LOG, _MOST_LOG),
        )
        if p == 1:
            return 2 * (torch.xlogy(y, y) - y * log - y + log.exp())
        if p == 2:
            return 2 * (log - y.clamp(min=1e-30).log() + y * (-log).exp() - 1)
        half: Tensor = (y ** (2 - p) / (2 - p) - y * ((1 - p) * log).exp()) / (1 - p)
        return 2 * (half + ((2 - p) * log).exp() / (2 - p))

    def slopes(self, logits: Floats, targets: NDArray[Any]) -> Floats:
        p, log = self.target.loss_parameter, logits.clip(-_MOST_LOG, _MOST_LOG)
        return np.asarray(2 * np.exp((1 - p) * log) * (np.exp(log) - targets) * (log == logits))

    def outputs(self, logits: Tensor) -> Floats:
        logs = (logits.cpu().double() + self.centre).clamp(-LARGEST_LOG, LARGEST_LOG)
        return logs.exp().float().numpy()

    def shift(self, logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        """The predictions then add up to the total, which at the least loss only Poisson's do."""
        total, predicted = (
            weights.cpu().double() @ t.cpu().double() for t in (targets, logits.double().exp())
        )
        return (total / predicted).log().nan_to_num(0, 0, 0).float()

    def trees(self, **settings: Any) -> list[Any]:
        """They have no power between the two."""
        loss = "gamma" if self.target.loss == "gamma" else "poisson"
        return [HistGradientBoostingRegressor(loss, **settings)]
