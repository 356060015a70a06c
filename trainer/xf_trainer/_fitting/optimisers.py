"""Which optimiser trains which weights, and the learning rate over time."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim import AdamW, Optimizer

from xf_trainer._model import ExcelFormer
from xf_trainer._settings import Recipe


class Muon(Optimizer):
    """Momentum whose step is orthogonalised (Jordan et al., 2024), for matrices of one shape.

    torch's own works in bf16, one matrix at a time, which on a CPU costs more than our whole step.
    """

    _MOMENTUM = 0.95
    _QUINTIC = (3.4445, -4.775, 2.0315)

    def __init__(self, matrices: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        super().__init__(matrices, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        matrices, state = group["params"], self.state[group["params"][0]]
        gradients = torch.stack([matrix.grad for matrix in matrices])
        momentum = state.setdefault("momentum", torch.zeros_like(gradients))
        momentum.lerp_(gradients, 1 - self._MOMENTUM)
        x = gradients.lerp_(momentum, self._MOMENTUM)
        x /= x.norm(dim=(1, 2), keepdim=True) + 1e-12
        a, b, c = self._QUINTIC
        for _ in range(5):  # Newton-Schulz steps, which draw every singular value toward 1
            gram = x @ x.mT
            x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
        torch._foreach_mul_(matrices, 1 - group["lr"] * group["weight_decay"])
        torch._foreach_add_(matrices, x.unbind(), alpha=-group["lr"])


class SharedAdam(Optimizer):
    """Adam with one second moment for a whole tensor.

    Plain Adam moves every knot of every feature equally fast, signal or noise. Here they move in
    proportion to their gradients.
    """

    def __init__(self, table: Tensor, lr: float, beta2: float) -> None:
        super().__init__([table], {"lr": lr, "beta2": beta2})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        (table,), rate = group["params"], 1 - group["beta2"]
        state = self.state[table]
        if not state:
            state |= {"mean": torch.zeros_like(table), "square": table.new_zeros(())}
            state["seen"] = table.new_zeros(())
        state["mean"].lerp_(table.grad, 0.1)
        state["square"].lerp_(table.grad.square().mean(), rate)
        state["seen"].mul_(1 - rate).add_(rate)
        table.addcdiv_(
            state["mean"], (state["square"] / state["seen"]).sqrt() + 1e-12, value=-group["lr"]
        )


def make_optimisers(network: ExcelFormer, recipe: Recipe) -> list[Optimizer]:
    optimisers: list[Optimizer] = []
    named = {name: p for name, p in network.named_parameters() if p.numel()}
    if recipe.muon_rate:
        names = [name for name in named if name.startswith("layers.") and name.endswith(".weight")]
        optimisers.append(Muon(map(named.pop, names), recipe.muon_rate, recipe.weight_decay))
    if (increments := named.pop("embedding.increments", None)) is not None:
        optimisers.append(SharedAdam(increments, recipe.learning_rate, recipe.beta2))
    groups: list[dict[str, Any]] = [
        {"params": [named.pop(name) for name in list(named) if name.endswith(".weight")]},
        {"params": list(named.values()), "weight_decay": 0.0},
    ]
    betas = (0.9, recipe.beta2)
    optimisers.append(
        AdamW(groups, recipe.learning_rate, betas, weight_decay=recipe.weight_decay, fused=True)
    )
    return optimisers


def rate_factor(recipe: Recipe, done: float) -> float:
    """The share of the peak learning rate when so much of the run is done."""
    if done < recipe.warmup:
        return done / recipe.warmup
    left = (1 - done) / (1 - recipe.warmup)
    return left if recipe.schedule == "linear" else math.sin(left * math.pi / 2) ** 2
