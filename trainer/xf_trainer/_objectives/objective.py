"""What every objective must be able to do."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from xf_runtime._base import Doubles, Floats, Integers
from xf_runtime._format import Target
from xf_runtime._monitoring import Evaluation, Metrics
from xf_trainer._data import Dataset


@dataclass(frozen=True)
class Objective(ABC):
    """Logits are [rows, n_logits]. So are targets, unless `mixable` must first make them so."""

    target: Target
    centre: float = 0.0
    """What a logit of zero predicts, for an objective that has such a value."""

    loss_name: ClassVar[str]

    @classmethod
    def fit(cls, target: Target, truth: Doubles, weights: Floats) -> Self:
        return cls(target)

    def targets(self, truth: Doubles) -> NDArray[Any]:
        return ((truth - self.centre) / self.target.scale).astype(np.float32)[:, None]

    def mixable(self, targets: Tensor) -> Tensor:
        """Targets of which a weighted mean, as a mixup takes, is again a target."""
        return targets

    @abstractmethod
    def losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        """[rows]."""

    @abstractmethod
    def soft_targets(self, logits: Tensor) -> Tensor:
        """What a student should learn from a teacher's logits."""

    @abstractmethod
    def outputs(self, logits: Tensor) -> Floats:
        """What the graph gives for these logits."""

    @abstractmethod
    def constant_loss(self, targets: Tensor, shares: Tensor) -> float:
        """The mean loss of the best constant prediction. The rows' `shares` add up to 1."""

    @abstractmethod
    def constant_outputs(self, truth: Doubles, weights: Floats) -> Doubles:
        """That prediction, [n_outputs]."""

    @abstractmethod
    def mean_loss(self, metrics: Metrics) -> float:
        """The mean of `losses`, from the rows' metrics."""

    @abstractmethod
    def trees(self, **settings: Any) -> Any:
        """scikit-learn's boosted trees for the same loss, as a baseline."""

    def calibrate(self, logits: Tensor, targets: Tensor, weights: Tensor) -> tuple[float, float]:
        """The mean loss on held-out rows at the best temperature, and that temperature."""
        logits, weights = logits.cpu().double(), weights.cpu().double()
        targets = targets.cpu().double() if targets.is_floating_point() else targets.cpu()

        def loss_at(log_temperature: float) -> float:
            scaled = logits * math.exp(-log_temperature)
            return float(self.losses(scaled, targets) @ weights / weights.sum())

        best = self._log_temperature(loss_at, len(logits)) if logits.isfinite().all() else 0.0
        return loss_at(best), math.exp(best)

    def _log_temperature(self, loss_at: Callable[[float], float], n_rows: int) -> float:
        return 0.0

    def metrics(self, dataset: Dataset, rows: Integers, outputs: NDArray[Any]) -> Metrics:
        evaluation = Evaluation.of(self.target.outputs)
        evaluation.add(dataset.truth[rows], outputs, dataset.weights[rows])
        return evaluation.metrics()
