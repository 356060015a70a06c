"""Which optimiser trains which weights, and the learning rate over time.

They are not torch.optim's, whose bookkeeping takes longer than the arithmetic for so few weights.
"""

import math
from abc import ABC, abstractmethod

import torch
from torch import Tensor

from xf_trainer._model import ExcelFormer
from xf_trainer._settings import Recipe

_BETA1 = 0.9


class Optimiser(ABC):
    def __init__(
        self, weights: list[Tensor], rate: float, decay: float = 0.0, beta2: float = 0.0
    ) -> None:
        self.weights, self.rate, self.decay, self.beta2 = weights, rate, decay, beta2
        self.state = self._first_state()
        """Changed only in place, so that a snapshot can be copied into it."""

    @abstractmethod
    def _first_state(self) -> list[Tensor]: ...

    @abstractmethod
    def step(self, gradients: list[Tensor], rate: float) -> None:
        """To be called with autograd off."""


class Muon(Optimiser):
    """Momentum whose step is orthogonalised (Jordan et al., 2024), for matrices of one shape."""

    _MOMENTUM = 0.95
    _QUINTIC = (3.4445, -4.775, 2.0315)

    def _first_state(self) -> list[Tensor]:
        return [torch.zeros_like(torch.stack(self.weights))]

    def step(self, gradients: list[Tensor], rate: float) -> None:
        x, (momentum,) = torch.stack(gradients), self.state
        x.lerp_(momentum.lerp_(x, 1 - self._MOMENTUM), self._MOMENTUM)
        x /= torch.linalg.vector_norm(x, dim=(1, 2), keepdim=True).clamp_(min=1e-12)
        a, b, c = self._QUINTIC
        for _ in range(5):  # Newton-Schulz steps, which draw every singular value toward 1
            gram = torch.bmm(x, x.mT)
            x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
        updated = torch.stack(self.weights).mul_(1 - rate * self.decay).add_(x, alpha=-rate)
        torch._foreach_copy_(self.weights, updated.unbind())


class SharedAdam(Optimiser):
    """Adam with one second moment for a whole tensor.

    Plain Adam moves every knot of every feature equally fast, signal or noise. Here they move in
    proportion to their gradients.
    """

    def _first_state(self) -> list[Tensor]:
        (table,) = self.weights
        return [torch.zeros_like(table), table.new_zeros(2)]

    def step(self, gradients: list[Tensor], rate: float) -> None:
        (table,), (gradient,), (mean, moments) = self.weights, gradients, self.state
        square, seen = moments.mul_(self.beta2)
        square.add_(gradient.flatten() @ gradient.flatten(), alpha=1 / gradient.numel())
        table.addcdiv_(
            mean.lerp_(gradient, 1 - _BETA1),
            (square / seen.add_(1)).sqrt_().clamp_(min=1e-12),
            value=-rate,
        )


class AdamW(Optimiser):
    def _first_state(self) -> list[Tensor]:
        return [*map(torch.zeros_like, 2 * self.weights), self.weights[0].new_zeros(())]

    def step(self, gradients: list[Tensor], rate: float) -> None:
        n, n_steps = len(self.weights), self.state[-1].add_(1)
        torch._fused_adamw_(
            self.weights,
            [gradient.contiguous() for gradient in gradients],
            self.state[:n],
            self.state[n:-1],
            [],
            [n_steps] * n,
            lr=rate,
            beta1=_BETA1,
            beta2=self.beta2,
            weight_decay=self.decay,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
        )


def make_optimisers(network: ExcelFormer, recipe: Recipe) -> list[Optimiser]:
    optimisers: list[Optimiser] = []
    named: dict[str, Tensor] = {name: p for name, p in network.named_parameters() if p.numel()}
    rate, decay, beta2 = recipe.learning_rate, recipe.weight_decay, recipe.beta2
    if recipe.muon_rate:
        names = [name for name in named if name.startswith("layers.") and name.endswith(".weight")]
        optimisers.append(Muon(list(map(named.pop, names)), recipe.muon_rate, decay))
    if (increments := named.pop("embedding.increments", None)) is not None:
        optimisers.append(SharedAdam([increments], rate, beta2=beta2))
    matrices = [named.pop(name) for name in list(named) if name.endswith(".weight")]
    return [
        *optimisers,
        AdamW(matrices, rate, decay, beta2),
        AdamW(list(named.values()), rate, beta2=beta2),
    ]


def rate_factor(recipe: Recipe, done: float) -> float:
    """The share of the peak learning rate when so much of the run is done."""
    if done < recipe.warmup:
        return done / recipe.warmup
    left = (1 - done) / (1 - recipe.warmup)
    return left if recipe.schedule == "linear" else math.sin(left * math.pi / 2) ** 2
