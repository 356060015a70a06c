"""Which optimiser trains which weights, and the learning rate over time.

They are not torch.optim's, whose bookkeeping takes longer than the arithmetic for so few weights.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar, Self

import torch
from torch import Tensor

from xf_runtime._backends import METHODS
from xf_trainer._model import ExcelFormer
from xf_trainer._settings import Recipe

_BETA1 = 0.9
MUON_STRIP = 32


class Optimiser(ABC):
    method: ClassVar[int]
    """The number of the same update rule in the CPU kernel."""

    def __init__(
        self, weights: list[Tensor], rate: float, decay: float = 0.0, beta2: float = 0.0
    ) -> None:
        self.weights, self.rate, self.decay, self.beta2 = weights, rate, decay, beta2

    @cached_property
    def state(self) -> list[Tensor]:
        """The optimiser's tensors, changed only in place so that a snapshot can be copied in."""
        return self._initial_state()

    @abstractmethod
    def _initial_state(self) -> list[Tensor]: ...

    @abstractmethod
    def step(self, gradients: list[Tensor], rate: float) -> None:
        """Update the weights. The caller must have turned autograd off."""

    @classmethod
    def step_all(
        cls, optimisers: Sequence[Self], gradients: Sequence[list[Tensor]], factors: Sequence[float]
    ) -> None:
        """Step several networks' optimisers of this kind, each at a factor of its own rate."""
        for optimiser, grads, factor in zip(optimisers, gradients, factors, strict=True):
            optimiser.step(grads, optimiser.rate * factor)

    @staticmethod
    def strips(weight: Tensor) -> tuple[int, int]:
        """Return how many columns the tensor has for this optimiser, and how many go together."""
        return 1, 0


class Muon(Optimiser):
    """Momentum whose step is orthogonalised (Jordan et al., 2024), for matrices of one shape.

    A wide matrix is taken in strips of columns. Whole, it would take longer than its gradient does.
    """

    method = METHODS.index("muon")
    _MOMENTUM = 0.95
    _QUINTIC = (3.4445, -4.775, 2.0315)

    def _initial_state(self) -> list[Tensor]:
        return [torch.zeros_like(torch.stack(self.weights))]

    @staticmethod
    def strips(weight: Tensor) -> tuple[int, int]:
        width = weight.shape[1]
        return width, width if width % MUON_STRIP else MUON_STRIP

    def step(self, gradients: list[Tensor], rate: float) -> None:
        self.step_all([self], [gradients], [rate / self.rate])

    @classmethod
    def step_all(
        cls, optimisers: Sequence[Self], gradients: Sequence[list[Tensor]], factors: Sequence[float]
    ) -> None:
        directions = []
        for optimiser, grads in zip(optimisers, gradients, strict=True):
            x = torch.stack(grads)
            (momentum,) = optimiser.state
            directions.append(x.lerp_(momentum.lerp_(x, 1 - cls._MOMENTUM), cls._MOMENTUM))
        changes = cls._orthogonalised(torch.cat(directions)).chunk(len(optimisers))
        for optimiser, change, factor in zip(optimisers, changes, factors, strict=True):
            rate = optimiser.rate * factor
            torch._foreach_mul_(optimiser.weights, 1 - rate * optimiser.decay)
            torch._foreach_add_(optimiser.weights, change.unbind(), alpha=-rate)

    @classmethod
    def _orthogonalised(cls, matrices: Tensor) -> Tensor:
        n, height, width = matrices.shape
        _, strip = cls.strips(matrices[0])
        x = matrices.mT.reshape(-1, strip, height)
        x = x / torch.linalg.vector_norm(x, dim=(1, 2), keepdim=True).clamp_(min=1e-12)
        a, b, c = cls._QUINTIC
        for _ in range(5):  # Newton-Schulz steps, which draw every singular value toward 1
            gram = torch.bmm(x, x.mT)
            x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
        return x.view(n, width, height).mT.contiguous()


class SharedAdam(Optimiser):
    """Adam with one second moment for a whole tensor.

    Plain Adam moves every knot of every feature equally fast, signal or noise. Here they move in
    proportion to their gradients.
    """

    method = METHODS.index("shared adam")

    def _initial_state(self) -> list[Tensor]:
        (table,) = self.weights
        return [torch.zeros_like(table), table.new_zeros(2)]

    def step(self, gradients: list[Tensor], rate: float) -> None:
        (table,), (gradient,) = self.weights, gradients
        mean, moments = self.state
        square, seen = moments.mul_(self.beta2)
        square.add_(gradient.flatten() @ gradient.flatten(), alpha=1 / gradient.numel())
        mean.lerp_(gradient, 1 - _BETA1)
        rms = (square / seen.add_(1)).sqrt_().clamp_(min=1e-12)
        table.addcdiv_(mean, rms, value=-rate)


class AdamW(Optimiser):
    method = METHODS.index("adamw")

    def _initial_state(self) -> list[Tensor]:
        return [*map(torch.zeros_like, 2 * self.weights), self.weights[0].new_zeros(())]

    def step(self, gradients: list[Tensor], rate: float) -> None:
        n = len(self.weights)
        n_steps = self.state[-1].add_(1)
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
    for part in ("layers.", "head.blocks."):
        names = [name for name in named if name.startswith(part) and name.endswith(".weight")]
        if names and recipe.muon_rate:
            optimisers.append(Muon(list(map(named.pop, names)), recipe.muon_rate, decay))
    if (increments := named.pop("embedding.increments", None)) is not None:
        optimisers.append(SharedAdam([increments], rate, beta2=beta2))
    matrices = [named.pop(name) for name in list(named) if name.endswith(".weight")]
    optimisers.append(AdamW(matrices, rate, decay, beta2))
    optimisers.append(AdamW(list(named.values()), rate, beta2=beta2))
    return optimisers


def rate_factor(recipe: Recipe, done: float) -> float:
    """Return the share of the peak learning rate to use when `done` of the run has passed."""
    if done < recipe.warmup:
        return done / recipe.warmup
    left = (1 - done) / (1 - recipe.warmup)
    return left if recipe.schedule == "linear" else math.sin(left * math.pi / 2) ** 2
