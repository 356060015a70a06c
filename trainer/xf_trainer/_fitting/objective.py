"""Targets, losses and calibration."""

import math
from dataclasses import dataclass

import torch
from scipy.optimize import minimize_scalar
from torch import Tensor
from torch.nn import functional

from xf_runtime._schema import Target
from xf_trainer._model.inputs import Inputs


@dataclass(frozen=True)
class Examples:
    inputs: Inputs
    targets: Tensor  # [rows, n_logits]; or [rows] class indices, for many classes
    weights: Tensor  # [rows]

    def __len__(self) -> int:
        return len(self.weights)

    def __getitem__(self, rows: Tensor) -> "Examples":
        return Examples(self.inputs[rows], self.targets[rows], self.weights[rows])


def n_logits(target: Target) -> int:
    return len(target.classes) if target.task == "multiclass" else 1


def dense(targets: Tensor, target: Target) -> Tensor:
    if targets.ndim == 2:
        return targets
    return (targets[:, None] == torch.arange(len(target.classes), device=targets.device)).float()


def losses(logits: Tensor, targets: Tensor, target: Target) -> Tensor:
    """[rows]: cross-entropy, or the squared error in standard deviations."""
    if target.task == "multiclass":
        return functional.cross_entropy(logits, targets, reduction="none")
    if target.task == "binary":
        return functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")[:, 0]
    return (logits - targets).square()[:, 0]


def constant_loss(examples: Examples, target: Target) -> float:
    """The mean loss of the best constant prediction."""
    targets, weights = examples.targets.cpu(), examples.weights.cpu().double()
    weights = weights / weights.sum()
    if target.task == "regression":
        values = targets[:, 0].double()
        return float(weights @ (values - weights @ values).square())
    if target.task == "binary":
        positive = weights @ targets[:, 0].double()
        shares = torch.stack([positive, 1 - positive]).clamp(min=0)
    else:
        shares = torch.bincount(targets, weights)
    return float(torch.special.entr(shares).sum())


def calibrate(
    logits: Tensor, targets: Tensor, weights: Tensor, target: Target
) -> tuple[float, float]:
    """The mean loss on held-out rows at the best temperature, and that temperature."""
    logits, weights = logits.cpu().double(), weights.cpu().double()
    targets = targets.cpu().double() if targets.ndim == 2 else targets.cpu()

    def mean_loss(log_temperature: float) -> float:
        scaled = logits * math.exp(-log_temperature)
        return float(losses(scaled, targets, target) @ weights / weights.sum())

    if target.task == "regression" or not logits.isfinite().all():
        return mean_loss(0.0), 1.0
    # A few rows that happen to be all right must not make the model certain of everything.
    prior = 2 / len(logits)
    best = minimize_scalar(
        lambda t: mean_loss(t) + prior * t * t, bounds=(-2, 3), options={"xatol": 2e-3}
    ).x
    return mean_loss(best), math.exp(best)


def probabilities(logits: Tensor, target: Target) -> Tensor:
    if target.task == "binary":
        logits = torch.cat([-logits / 2, logits / 2], 1)
    return logits.softmax(1)
