"""What every objective must be able to do."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize
from torch import Tensor

from xf_runtime._base import Doubles, Floats, Integers
from xf_runtime._format import Target
from xf_runtime._monitoring import Evaluation, Measures, Metrics
from xf_trainer._data import Dataset

_PULL = 0.1  # in rows


@dataclass(frozen=True)
class Objective(ABC):
    """Logits are [rows, n_logits]. So are targets, unless `mixable` must first make them so."""

    target: Target
    centre: float = 0.0
    """What a logit of zero predicts, for an objective that has such a value."""
    prior: tuple[float, ...] = (0.0,)
    """The logits of the best constant prediction. A temperature scales the distance from them."""

    loss_name: ClassVar[str]
    bias_rows: ClassVar[str] = "a sample"
    """What the last `shift` fits: "a sample" of the training rows, "all", or "held out"."""

    @classmethod
    def fit(cls, target: Target, truth: Doubles, weights: Floats) -> Self:
        return cls(target)

    def targets(self, truth: Doubles) -> NDArray[Any]:
        return ((truth - self.centre) / self.target.scale).astype(np.float32)[:, None]

    def mixable(self, targets: Tensor) -> Tensor:
        """Targets of which a weighted mean, as with a teacher's, is again a target."""
        return targets

    @abstractmethod
    def losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        """[rows]."""

    def slopes(self, logits: Floats, targets: NDArray[Any]) -> Floats:
        """Return the gradient of each row's loss by its logits, for the CPU kernel.

        Autograd takes longer than a small step does, so a loss may give a closed form instead.
        """
        with torch.enable_grad():
            leaves = torch.from_numpy(logits).requires_grad_()
            total = self.losses(leaves, torch.from_numpy(targets)).sum()
            return torch.autograd.grad(total, leaves)[0].numpy()

    def __init_subclass__(cls) -> None:
        """Keep a class with a loss of its own from inheriting the gradient of another."""
        if "losses" in vars(cls) and "slopes" not in vars(cls):
            cls.slopes = Objective.slopes  # type: ignore[method-assign]

    def imitating(self, outputs: Doubles) -> NDArray[Any]:
        """A student's targets, from a teacher's values or probabilities, [rows, n_outputs]."""
        return self.targets(outputs[:, 0])

    @abstractmethod
    def outputs(self, logits: Tensor) -> Floats:
        """What the graph gives for these logits, and one unit of exposure."""

    def constant_loss(self, targets: Tensor, shares: Tensor) -> float:
        """The mean loss of the best constant prediction. The rows' `shares` add up to 1."""
        logits = torch.zeros(len(targets), self.target.outputs.n_logits)
        logits += self.shift(logits, targets, shares * len(shares))
        return float(self.losses(logits, targets).double() @ shares)

    @abstractmethod
    def constant_outputs(self, truth: Doubles, weights: Floats) -> Doubles:
        """That prediction, [n_outputs]."""

    @abstractmethod
    def trees(self, **settings: Any) -> list[Any]:
        """scikit-learn's boosted trees for the same loss, as a baseline: one for each quantile."""

    def calibrate(self, logits: Tensor, targets: Tensor, weights: Tensor) -> tuple[float, float]:
        """The mean loss on held-out rows at the best temperature, and that temperature."""
        logits, weights = logits.cpu().double(), weights.cpu().double()
        targets = targets.cpu().double() if targets.is_floating_point() else targets.cpu()

        prior = logits.new_tensor(self.prior)

        def loss_at(log_temperature: float) -> float:
            scaled = prior.lerp(logits, math.exp(-log_temperature))
            return float(self.losses(scaled, targets) @ weights / weights.sum())

        best = self._log_temperature(loss_at, len(logits)) if logits.isfinite().all() else 0.0
        return loss_at(best), math.exp(best)

    def shift(self, logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        """What to add to the logits for the mean prediction to be the rows' mean target.

        That is where the loss is least. A light pull toward zero settles it for a class that the
        logits set wholly apart, whose mean hardly depends on it.
        """
        logits, weights = logits.cpu().double(), weights.cpu().double()
        targets = targets.cpu().double() if targets.is_floating_point() else targets.cpu()

        def loss_and_slope(values: Doubles) -> tuple[float, Doubles]:
            shift = torch.tensor(values, requires_grad=True)
            loss = self.losses(logits + shift, targets) @ weights + _PULL * shift @ shift
            return loss.item(), torch.autograd.grad(loss, shift)[0].numpy()

        start = np.zeros(logits.shape[1])
        found = minimize(
            loss_and_slope, start, jac=True, method="L-BFGS-B", options={"maxiter": 40}
        )
        return torch.tensor(found.x).float()

    def _log_temperature(self, loss_at: Callable[[float], float], n_rows: int) -> float:
        return 0.0

    def metrics(self, dataset: Dataset, rows: Integers, outputs: NDArray[Any]) -> Metrics:
        """As `xf-score` would find them, from `outputs` for one unit of exposure."""
        evaluation, (truth, weights) = Evaluation(self.target), dataset.observed(rows)
        evaluation.add(truth, dataset.exposed(outputs, rows), weights)
        return evaluation.metrics()

    def mean_loss(self, dataset: Dataset, rows: Integers, outputs: NDArray[Any]) -> float:
        """In the metrics' unit, but weighted as in training."""
        measures, weights = Measures.of(self.target), dataset.weights[rows]
        terms = measures.terms(dataset.truth[rows], outputs.astype(np.float64))
        means = {name: float(np.average(own, weights=weights)) for name, own in terms.items()}
        return measures.metrics(means)[measures.loss] or 0.0
