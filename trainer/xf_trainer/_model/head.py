"""The two heads, each of which takes tokens [f, batch, d] to a hidden layer, and that to logits."""

import torch
from torch import Generator, Tensor, nn
from torch.nn import functional

from xf_runtime._format import Architecture
from xf_trainer._model.layers import normalise
from xf_trainer._model.linear import Linear


class PaperHead(nn.Module):
    """The paper's head (Eq. 4): a linear layer over the features, then one over the embedding."""

    def __init__(self, f: int, d: int, n_logits: int, random: Generator) -> None:
        super().__init__()
        self.hidden = Linear(f, n_logits, 1 / 3, random)
        self.slope = nn.Parameter(torch.tensor([0.25]))
        self.output = Linear(d, 1, 1 / 3, random)

    def forward(self, z: Tensor, unit_scales: Tensor | None) -> Tensor:
        """Return the hidden layer, [batch, n_logits, d]."""
        return functional.prelu(self.hidden(z.permute(1, 2, 0)), self.slope).mT


class Block(nn.Module):
    """A residual block: LayerNorm, and two linear layers around a SiLU and its dropout."""

    def __init__(self, width: int, random: Generator) -> None:
        super().__init__()
        self.inner = Linear(width, width, 1, random)
        self.outer = Linear(width, width, 0.01, random)  # so that it starts near the identity

    def forward(self, x: Tensor, unit_scales: Tensor | float) -> Tensor:
        update: Tensor = self.outer(functional.silu(self.inner(normalise(x))) * unit_scales)
        return x + update


class PooledHead(nn.Module):
    """A head that sums the tokens, with a weight per feature and dimension, and applies an MLP."""

    def __init__(
        self, f: int, net: Architecture, d_hidden: int, n_logits: int, random: Generator
    ) -> None:
        super().__init__()
        # The pools start large and of either sign, so that the MLP can tell the features apart.
        self.pools = nn.Parameter(2 * torch.randn(net.n_pools, f, net.d_model, generator=random))
        d_pooled = net.n_pools * net.d_model
        self.hidden = Linear(d_pooled, d_hidden, 1 / 3, random) if net.has_hidden_layer else None
        self.blocks = nn.ModuleList(Block(d_hidden, random) for _ in range(net.n_blocks))
        self.slope = nn.Parameter(torch.tensor([0.25]))
        self.output = Linear(d_hidden, n_logits, 1 / 3, random)

    def forward(self, z: Tensor, unit_scales: Tensor | None) -> Tensor:
        """Return the hidden layer, [batch, d_hidden]."""
        x = torch.cat([(z * pool[:, None]).sum(0) for pool in self.pools.unbind()], 1)
        x = x * len(z) ** -0.5
        x = self.hidden(x) if self.hidden else x
        for i, block in enumerate(self.blocks):
            x = block(x, 1.0 if unit_scales is None else unit_scales[:, i])
        return functional.prelu(x, self.slope)
