"""A linear layer with a random source of its own."""

import torch
from torch import Generator, Tensor, nn
from torch.nn import functional


class Linear(nn.Module):
    """A linear layer with weights of variance `gain` / d_in, drawn from `random` alone."""

    def __init__(self, d_in: int, d_out: int, gain: float, random: Generator, bias: bool = True):
        super().__init__()
        std = (gain / d_in) ** 0.5
        self.weight = nn.Parameter(torch.randn(d_out, d_in, generator=random) * std)
        self.bias = nn.Parameter(torch.zeros(d_out)) if bias else None

    def forward(self, x: Tensor, scale: float = 1.0) -> Tensor:
        if scale == 1:
            return functional.linear(x, self.weight, self.bias)
        bias = None if self.bias is None else self.bias * scale
        # There are fewer weights than outputs, so scaling the weights is cheaper.
        return functional.linear(x, self.weight * scale, bias)
