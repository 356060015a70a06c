"""The paper's two modules, DiaM and AiuM, on tokens [n_leading, batch, d].

With the tokens outermost, the heads of all rows are evenly spaced in memory, so attention needs no
copies.
"""

import torch
from torch import Generator, Tensor, nn
from torch.nn import functional

from xf_trainer._model.linear import Linear
from xf_trainer._settings import Recipe

MASKED = -30_000.0
# With more tokens than this, torch's fused kernel is faster, and it keeps no [f, f] scores.
_MAX_PLAIN_ATTENTION_TOKENS = 64


def _attenuated(recipe: Recipe, random: Generator, bias: bool = True) -> Linear:
    """Return a linear layer whose initial variance is He's times `attenuation` (Eq. 8)."""
    return Linear(recipe.d_model, recipe.d_model, 2 * recipe.attenuation, random, bias)


def normalise(z: Tensor) -> Tensor:
    """Apply LayerNorm with no gain or shift, since the linear layer that follows can learn both."""
    return functional.layer_norm(z, z.shape[-1:])


def dropout(x: Tensor, rate: float, random: Generator | None) -> Tensor:
    if random is None or not rate:
        return x
    kept = torch.rand(x.shape, generator=random, device=x.device).ge_(rate)
    return x * kept.div_(1 - rate).to(x.dtype)


class DiaM(nn.Module):
    """The directed inter-feature attention module (Eq. 2).

    A token attends to itself and to the more informative features, which come before it.
    """

    mask: Tensor

    def __init__(self, f: int, recipe: Recipe, random: Generator) -> None:
        super().__init__()
        self.recipe = recipe
        self.query = _attenuated(recipe, random)
        self.key = _attenuated(recipe, random, bias=False)  # a bias would cancel in the softmax
        self.value = _attenuated(recipe, random)
        mask = torch.full((f, f), MASKED * recipe.mask).triu(1)
        self.register_buffer("mask", mask, persistent=False)

    def forward(self, x: Tensor, random: Generator | None = None) -> Tensor:
        f, _, d = x.shape
        d_head = d // self.recipe.n_heads
        rate = self.recipe.attention_dropout
        q, k, v = (
            tokens.view(f, -1, d_head).transpose(0, 1)  # [batch * heads, f, d_head]
            for tokens in (self.query(x, d_head**-0.5), self.key(x), self.value(x))
        )
        if f > _MAX_PLAIN_ATTENTION_TOKENS and (random is None or not rate):
            mixed = functional.scaled_dot_product_attention(
                q[None], k[None], v[None], is_causal=self.recipe.mask, scale=1.0
            )[0]
        else:
            weights = torch.bmm(q, k.mT).add_(self.mask).softmax(-1)
            mixed = torch.bmm(dropout(weights, rate, random), v)
        return mixed.transpose(0, 1).reshape(f, -1, d)


class AiuM(nn.Module):
    """The attentive intra-feature update module (Eq. 1)."""

    def __init__(self, recipe: Recipe, random: Generator) -> None:
        super().__init__()
        self.gate = _attenuated(recipe, random)
        self.update = _attenuated(recipe, random)

    def forward(self, x: Tensor) -> Tensor:
        if x.is_cuda:
            return torch.tanh(self.gate(x)) * self.update(x)  # type: ignore[no-any-return]
        # tanh(a) = 2 sigmoid(2a) - 1, and on many CPUs torch's sigmoid is three times as fast.
        return (self.gate(x, 2.0).sigmoid_() - 0.5) * self.update(x, 2.0)  # type: ignore[no-any-return]


class Layer(nn.Module):
    def __init__(self, f: int, recipe: Recipe, random: Generator) -> None:
        super().__init__()
        self.diam = DiaM(f, recipe, random)
        self.aium = AiuM(recipe, random)
        self.rate = recipe.residual_dropout
        diam, aium = self.diam, self.aium
        self.linears = diam.query, diam.key, diam.value, aium.gate, aium.update

    def forward(self, z: Tensor, random: Generator | None = None) -> Tensor:
        z = z + dropout(self.diam(normalise(z), random), self.rate, random)
        return z + dropout(self.aium(normalise(z)), self.rate, random)
