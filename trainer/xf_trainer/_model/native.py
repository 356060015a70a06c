"""The CPU kernel as autograd functions: the embedding table, and all from there to the head."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from xf_runtime._backends import HEAD_STEP, LayersPass, TablePass, why_no_kernel
from xf_trainer._settings import Recipe


def suits_kernel(recipe: Recipe) -> bool:
    net = recipe.architecture(n_features=1)
    has_dropout = recipe.attention_dropout or recipe.residual_dropout
    return net.suits_kernels and not (net.d_head % HEAD_STEP or has_dropout or why_no_kernel())


class _InKernel(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, start: Callable[..., Any], given: Sequence[Tensor], *weights: Tensor
    ) -> Tensor:
        ctx.run = start(*([t.detach().numpy() for t in group] for group in (given, weights)))
        return torch.from_numpy(ctx.run.result)

    @staticmethod
    def backward(ctx: Any, change: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *map(torch.from_numpy, ctx.run.backward(change.numpy()))


def table_natively(given: Sequence[Tensor], weights: Sequence[Tensor]) -> Tensor:
    """[f, n, d], from the tensors of the kernel's XfTable, in its order."""
    return _InKernel.apply(TablePass, given, *weights)  # type: ignore[no-untyped-call, no-any-return]


def pooled_natively(given: Sequence[Tensor], weights: Sequence[Tensor], n_heads: int) -> Tensor:
    """[batch, 2 d], from the tensors of its XfBatch."""
    start = partial(LayersPass, n_heads, torch.is_grad_enabled())
    return _InKernel.apply(start, given, *weights)  # type: ignore[no-untyped-call, no-any-return]
