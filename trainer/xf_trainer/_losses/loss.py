"""The base class of the losses."""

import math
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize
from torch import Tensor

from xf_runtime._base import Doubles, Floats, Integers
from xf_runtime._monitoring import Evaluation
from xf_runtime._tasks import Metrics, Task
from xf_trainer._dataset import Dataset
from xf_trainer._settings import loss_of

_SHIFT_PENALTY = 0.1  # the L2 penalty on `shift`, in units of one row's weight


@dataclass(frozen=True)
class Loss(ABC):
    """A training loss, with its link function, its calibration and its baselines.

    Logits are [rows, n_logits]. So are targets, but for class indices: see `dense_targets`.
    """

    task: Task
    centre: float = 0.0
    """The value that a logit of zero predicts, for a loss that has such a value."""
    prior: tuple[float, ...] = (0.0,)
    """The logits of the best constant prediction. A temperature scales the distance from them."""

    title: ClassVar[str]
    bias_rows: ClassVar[str] = "a sample"
    """The rows that the last `shift` fits: "a sample" of the training rows, "all", "held out"."""
    compares_rows: ClassVar[bool] = False
    """Whether a row's loss depends on other rows of the batch."""

    @classmethod
    def fit(cls, task: Task, y: Doubles, weights: Floats) -> Self:
        return cls(task)

    @property
    def parts(self) -> tuple["Loss", ...]:
        """The loss of each target."""
        return (self,)

    def with_centres(self, centres: Sequence[float]) -> Self:
        return replace(self, centre=centres[0])

    def targets(self, y: Doubles) -> NDArray[Any]:
        return ((y - self.centre) / self.task.scale).astype(np.float32)

    def shuffled(self, rows: Integers, targets: Tensor, random: np.random.Generator) -> Integers:
        """Return `rows`, which are indices into `targets`, in the order of one epoch."""
        return random.permutation(rows)

    def dense_targets(self, targets: Tensor) -> Tensor:
        """Return the targets in a form whose weighted mean is a valid target, such as one-hot."""
        return targets

    @abstractmethod
    def losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Return each row's loss, [rows]."""

    def gradients(self, logits: Floats, targets: NDArray[Any]) -> Floats:
        """Return the gradient of each row's loss with respect to its logits.

        The CPU kernel calls this in every step. Autograd takes longer than a small step does, so a
        loss may give a closed form instead.
        """
        with torch.enable_grad():
            leaves = torch.from_numpy(logits).requires_grad_()
            total = self.losses(leaves, torch.from_numpy(targets)).sum()
            return torch.autograd.grad(total, leaves)[0].numpy()

    def __init_subclass__(cls) -> None:
        """Keep a class with a loss of its own from inheriting the gradient of another."""
        if "losses" in vars(cls) and "gradients" not in vars(cls):
            cls.gradients = Loss.gradients  # type: ignore[method-assign]

    def soft_targets(self, outputs: Doubles) -> NDArray[Any]:
        """Return targets that imitate another model's `outputs`, [rows, width]."""
        return self.targets(outputs)

    @abstractmethod
    def outputs(self, logits: Tensor) -> Floats:
        """Return the predictions for these logits, before `Schema.multipliers` are applied."""

    def constant_loss(self, targets: Tensor, shares: Tensor, offsets: Tensor) -> float:
        """Return the mean loss of the offsets and the best constant. The `shares` add up to 1."""
        logits = offsets.repeat(1, self.task.n_logits)
        logits += self.shift(logits, targets, shares * len(shares))
        return float(self.losses(logits, targets).double() @ shares)

    @abstractmethod
    def constant_outputs(self, y: Doubles, weights: Floats) -> Doubles:
        """Return the best constant prediction, [n_outputs]."""

    @abstractmethod
    def trees(self, **settings: Any) -> list[Any]:
        """Return scikit-learn's boosted trees for this loss, as a baseline: one per quantile."""

    def tempered(self, logits: Tensor, offsets: Tensor, temperature: Tensor) -> Tensor:
        """Return the logits with their distance from the prior and the offsets divided."""
        prior = logits.new_tensor(self.prior) + offsets.to(logits)
        return prior.lerp(logits, 1 / temperature.to(logits))

    def calibrate(
        self, logits: Tensor, targets: Tensor, weights: Tensor, offsets: Tensor
    ) -> tuple[float, Tensor]:
        """Return the mean loss on held-out rows at each target's best temperature, and those."""
        logits, weights = logits.cpu().double(), weights.cpu().double()
        targets = targets.cpu().double() if targets.is_floating_point() else targets.cpu()
        prior = logits.new_tensor(self.prior) + offsets.to(logits)

        def loss_at(log_temperature: float) -> float:
            scaled = prior.lerp(logits, math.exp(-log_temperature))
            return float(self.losses(scaled, targets) @ weights / weights.sum())

        best = self._log_temperature(loss_at, len(logits)) if logits.isfinite().all() else 0.0
        return loss_at(best), torch.tensor([math.exp(best)])

    def shift(self, logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        """Return the offset to the logits, [n_logits], that minimises the loss on these rows.

        The mean prediction then equals the mean target. A light L2 penalty determines the offset
        of a class that the logits separate perfectly, whose mean hardly depends on the offset.
        """
        logits, weights = logits.cpu().double(), weights.cpu().double()
        targets = targets.cpu().double() if targets.is_floating_point() else targets.cpu()

        def loss_and_gradient(values: Doubles) -> tuple[float, Doubles]:
            shift = torch.tensor(values, requires_grad=True)
            loss = self.losses(logits + shift, targets) @ weights + _SHIFT_PENALTY * shift @ shift
            return loss.item(), torch.autograd.grad(loss, shift)[0].numpy()

        start = np.zeros(logits.shape[1])
        result = minimize(
            loss_and_gradient, start, jac=True, method="L-BFGS-B", options={"maxiter": 40}
        )
        return torch.tensor(result.x).float()

    def _log_temperature(self, loss_at: Callable[[float], float], n_rows: int) -> float:
        return 0.0

    def metrics(self, dataset: Dataset, rows: Integers, outputs: NDArray[Any]) -> Metrics:
        """Return the metrics that `xf-score` would find, given what `outputs` returns."""
        evaluation = Evaluation(self.task)
        y_true, weights = dataset.observed(rows)
        evaluation.add(y_true, dataset.totals(outputs, rows), weights)
        return evaluation.metrics()

    def mean_loss(self, dataset: Dataset, rows: Integers, outputs: NDArray[Any]) -> float:
        """Return the loss in the metrics' unit, but weighted as in training."""
        evaluation = Evaluation(self.task, with_ranks=False)
        evaluation.add(dataset.y[rows], outputs, dataset.weights[rows])
        loss = evaluation.metrics()[self.task.loss_metric]
        return math.nan if loss is None else loss


def loss_class(task: Task) -> type[Loss]:
    kind: type[Loss] = pkgutil.resolve_name(loss_of(task).implementation)
    return kind


def fit_loss(task: Task, y: Doubles, weights: Floats) -> Loss:
    """Return the task's loss, centred on these training targets."""
    return loss_class(task).fit(task, y, weights)
