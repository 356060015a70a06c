"""Tweedie's deviance under a log link. Poisson's has the power 1, and the gamma's 2."""

import math
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.ensemble import HistGradientBoostingRegressor
from torch import Tensor

from xf_runtime._base import Doubles, Floats
from xf_runtime._format import LARGEST_LOG
from xf_runtime._tasks import Task
from xf_trainer._losses.values import SquaredLoss

_MAX_LOG = 20.0  # in training, where a larger one would overflow the loss


class Deviance(SquaredLoss):
    """Tweedie's deviance, where a logit is log(prediction / mean) and a target is y / mean."""

    title = "deviance, with the mean as 1"
    bias_rows = "all"  # a few large claims make up much of a total, and a sample could miss them

    @classmethod
    def fit(cls, task: Task, y: Doubles, weights: Floats) -> Self:
        return cls(task, math.log(np.average(y[:, 0], weights=weights) or task.scale))

    def targets(self, y: Doubles) -> NDArray[Any]:
        return (y / math.exp(self.centre)).astype(np.float32)

    def soft_targets(self, outputs: Doubles) -> NDArray[Any]:
        return super().soft_targets(outputs).clip(1e-6)

    def losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        p = self.task.loss_parameter
        y = targets[:, 0]
        log = logits[:, 0].clamp(-_MAX_LOG, _MAX_LOG)
        if p == 1:
            return 2 * (torch.xlogy(y, y) - y * log - y + log.exp())
        if p == 2:
            return 2 * (log - y.clamp(min=1e-30).log() + y * (-log).exp() - 1)
        half: Tensor = (y ** (2 - p) / (2 - p) - y * ((1 - p) * log).exp()) / (1 - p)
        return 2 * (half + ((2 - p) * log).exp() / (2 - p))

    def gradients(self, logits: Floats, targets: NDArray[Any]) -> Floats:
        p = self.task.loss_parameter
        log = logits.clip(-_MAX_LOG, _MAX_LOG)
        return np.asarray(2 * np.exp((1 - p) * log) * (np.exp(log) - targets) * (log == logits))

    def outputs(self, logits: Tensor) -> Floats:
        logs = (logits.cpu().double() + self.centre).clamp(-LARGEST_LOG, LARGEST_LOG)
        return logs.exp().float().numpy()

    def shift(self, logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        """Return the offset that makes the predictions add up to the targets' total.

        Minimising the loss would do that only for Poisson's deviance.
        """
        weights = weights.cpu().double()
        total = weights @ targets.cpu().double()
        predicted = weights @ logits.double().exp().cpu()
        return (total / predicted).log().nan_to_num(0, 0, 0).float()

    def trees(self, **settings: Any) -> list[Any]:
        """Return gamma or else Poisson trees, as scikit-learn has no power between the two."""
        loss = "gamma" if self.task.loss_parameter == 2 else "poisson"
        return [HistGradientBoostingRegressor(loss, **settings)]
