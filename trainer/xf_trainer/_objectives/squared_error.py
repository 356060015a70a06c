"""A regression's squared error, in standard deviations of the target."""

from typing import Any, Self

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor
from torch import Tensor

from xf_runtime._base import Doubles, Floats
from xf_runtime._format import Target
from xf_runtime._monitoring import Metrics
from xf_trainer._objectives.objective import Objective


class SquaredError(Objective):
    loss_name = "squared error / variance"

    @classmethod
    def fit(cls, target: Target, truth: Doubles, weights: Floats) -> Self:
        return cls(target, float(np.average(truth, weights=weights)))

    def losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        return (logits - targets).square()[:, 0]

    def outputs(self, logits: Tensor) -> Floats:
        return (logits.cpu().double() * self.target.scale + self.centre).float().numpy()

    def constant_loss(self, targets: Tensor, shares: Tensor) -> float:
        values = targets[:, 0].double()
        return float(shares @ (values - shares @ values).square())

    def constant_outputs(self, truth: Doubles, weights: Floats) -> Doubles:
        return np.array([np.average(truth, weights=weights)])

    def mean_loss(self, metrics: Metrics) -> float:
        return ((metrics["rmse"] or 0) / self.target.scale) ** 2

    def trees(self, **settings: Any) -> Any:
        return HistGradientBoostingRegressor(**settings)
