"""A linear layer with a random source of its own."""

import torch
from torch import Generator, Tensor, nn
from torch.nn import functional


class Linear(nn.Module):
    """Drawn from `random`, never torch's global state, with a variance of `gain` / d_in."""

    def __init__(self, d_in: int, d_out: int, gain: float, random: Generator, bias: bool = True):
        super().__init__()
        self.weight = nn.Parameter(
            torch.randn(d_out, d_in, generator=random) * (gain / d_in) ** 0.5
        )
        self.bias = nn.Parameter(torch.zeros(d_out)) if bias else None

    def forward(self, x: Tensor, scale: float = 1.0) -> Tensor:
        if scale == 1:
            return functional.linear(x, self.weight, self.bias)
        bias = None if self.bias is None else self.bias * scale
        return functional.linear(x, self.weight * scale, bias)  # the weights are the fewer
