"""ExcelFormer (Chen, Yan, Chen and Wu, arXiv 2301.02819).

Tokens are [f, batch, d]. With the features outermost, the heads of all rows are evenly spaced in
memory, so attention needs no copies.
"""

from collections.abc import Mapping, Sequence
from typing import Any, cast

import torch
from numpy.typing import NDArray
from torch import Generator, Tensor, nn
from torch.nn import functional

from xf_runtime._base import Floats
from xf_trainer._model.embedding import Embedding, Tables
from xf_trainer._model.inputs import Inputs
from xf_trainer._model.linear import Linear
from xf_trainer._model.mixup import Mix
from xf_trainer._model.native import pooled_natively, suits_kernel
from xf_trainer._model.ramps import Ramps
from xf_trainer._settings import Recipe

MASKED = -30_000.0
N_POOLS = 2
_WIDEST_PLAIN_ATTENTION = 64  # past this, torch's fused kernel wins, and keeps no [f, f] scores


def _attenuated(recipe: Recipe, random: Generator, bias: bool = True) -> Linear:
    """Eq. 8: He's variance, times `attenuation`."""
    return Linear(recipe.d_model, recipe.d_model, 2 * recipe.attenuation, random, bias)


def normalise(z: Tensor) -> Tensor:
    """LayerNorm with no gain or shift: the linear layer that follows can learn both."""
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
        d_head, rate = d // self.recipe.n_heads, self.recipe.attention_dropout
        q, k, v = (
            tokens.view(f, -1, d_head).transpose(0, 1)  # [batch * heads, f, d_head]
            for tokens in (self.query(x, d_head**-0.5), self.key(x), self.value(x))
        )
        if f > _WIDEST_PLAIN_ATTENTION and (random is None or not rate):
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
        self.linears = (
            self.diam.query,
            self.diam.key,
            self.diam.value,
            self.aium.gate,
            self.aium.update,
        )

    def forward(self, z: Tensor, random: Generator | None = None) -> Tensor:
        z = z + dropout(self.diam(normalise(z), random), self.rate, random)
        return z + dropout(self.aium(normalise(z)), self.rate, random)


class PaperHead(nn.Module):
    """Eq. 4: one linear layer compresses the features, and another the embedding."""

    def __init__(self, f: int, d: int, n_logits: int, random: Generator) -> None:
        super().__init__()
        self.hidden = Linear(f, n_logits, 1 / 3, random)
        self.slope = nn.Parameter(torch.tensor([0.25]))
        self.output = Linear(d, 1, 1 / 3, random)

    def forward(self, z: Tensor) -> Tensor:
        """The hidden layer, [batch, n_logits, d]."""
        return functional.prelu(self.hidden(z.permute(1, 2, 0)), self.slope).mT


class PooledHead(nn.Module):
    """Weighted sums of the tokens, with a weight for each feature and dimension, then an MLP."""

    def __init__(self, f: int, d: int, d_hidden: int, n_logits: int, random: Generator) -> None:
        super().__init__()
        # Large and of either sign, so that the MLP tells the features apart from the start.
        self.pools = nn.Parameter(2 * torch.randn(N_POOLS, f, d, generator=random))
        self.hidden = Linear(N_POOLS * d, d_hidden, 1 / 3, random)
        self.slope = nn.Parameter(torch.tensor([0.25]))
        self.output = Linear(d_hidden, n_logits, 1 / 3, random)

    def forward(self, z: Tensor) -> Tensor:
        """The hidden layer, [batch, d_hidden]."""
        return self.from_pooled(torch.cat([(z * pool[:, None]).sum(0) for pool in self.pools], 1))

    def from_pooled(self, pooled: Tensor) -> Tensor:
        return functional.prelu(self.hidden(pooled * self.pools.shape[1] ** -0.5), self.slope)


class ExcelFormer(nn.Module):
    order: Tensor

    def __init__(
        self, tables: Tables, order: Sequence[int], n_logits: int, recipe: Recipe, seed: int
    ) -> None:
        super().__init__()
        f, d, random = len(order), recipe.d_model, Generator().manual_seed(seed)
        self.recipe, self.may_use_kernel = recipe, suits_kernel(recipe)
        self.register_buffer("order", torch.tensor(order), persistent=False)
        self.embedding = Embedding(tables, d, recipe.lookup, random)
        self.layers = nn.ModuleList(Layer(f, recipe, random) for _ in range(recipe.n_layers))
        self.head = (
            PaperHead(f, d, n_logits, random)
            if recipe.head == "paper"
            else PooledHead(f, d, recipe.d_hidden, n_logits, random)
        )
        has_ramps = tables.directions.any()
        self.ramps = Ramps(tables, recipe.d_hidden, n_logits, random) if has_ramps else None

    def embed(self, inputs: Inputs) -> Tensor:
        """Tokens [f, batch, d], by falling mutual information."""
        tokens: Tensor = self.embedding(inputs)
        return tokens.index_select(0, self.order)

    def forward(
        self,
        inputs: Inputs,
        mix: Mix | None = None,
        random: Generator | None = None,
        feature_dropout: float = 0.0,
    ) -> Tensor:
        """Logits [batch, n_logits]. Dropout is on only if `random` is given."""
        hidden = self._hidden(inputs, mix, random, feature_dropout)
        logits: Tensor = self.head.output(hidden).flatten(1)
        return logits if self.ramps is None else logits + self.ramps(hidden, inputs, mix)

    def _hidden(
        self, inputs: Inputs, mix: Mix | None, random: Generator | None, feature_dropout: float
    ) -> Tensor:
        f, device = len(self.order), self.order.device
        # Whole tokens are dropped, before the head.
        scales = dropout(torch.ones(len(inputs), f, device=device), feature_dropout, random)
        if self.uses_kernel:
            return self._in_kernel(inputs, mix or Mix.none(scales, f, self.recipe.d_model), scales)
        z = self.embed(inputs)
        z = mix.tokens(z) if mix else z
        in_bf16 = random is not None and z.is_cuda and torch.cuda.is_bf16_supported(False)
        with torch.autocast(device.type, torch.bfloat16, enabled=in_bf16):
            for layer in self.layers:
                z = layer(z, random)
        hidden: Tensor = self.head(z * scales.T[:, :, None] if feature_dropout else z)
        return hidden

    @property
    def uses_kernel(self) -> bool:
        return self.may_use_kernel and not self.order.is_cuda

    def _in_kernel(self, inputs: Inputs, mix: Mix, scales: Tensor) -> Tensor:
        table, slots, fractions = self.embedding.as_lookup(inputs)
        head, d = cast(PooledHead, self.head), self.recipe.d_model
        linears = [linear for layer in self.layers for linear in cast(Layer, layer).linears]
        no_bias = table.new_zeros(d)
        matrices = torch.stack([linear.weight for linear in linears]).view(-1, 5, d, d)
        biases = torch.stack(
            [no_bias if linear.bias is None else linear.bias for linear in linears]
        )
        rows = [
            slots[:, self.order],
            fractions[:, self.order],
            mix.dimensions,
            mix.features,
            scales,
        ]
        weights = [table, matrices, biases, head.pools]
        return head.from_pooled(pooled_natively(rows, weights, self.recipe.n_heads))

    @torch.no_grad()
    def predict(self, inputs: Inputs) -> Tensor:
        """`forward` for any number of rows, in chunks that suit the device."""
        f, recipe = len(self.order), self.recipe
        n_values = 2**25 if self.order.is_cuda else 2**19
        size = max(n_values // (f * max(recipe.d_model, recipe.n_heads * min(f, 64))), 16)
        if self.uses_kernel:  # which keeps little of a row, but has its table made for each call
            size = max(2**16 // f, 16)
        return torch.cat([self(inputs[i : i + size]) for i in range(0, len(inputs), size)])

    def stored(self, number_values: Floats) -> dict[str, Tensor]:
        """The tensors of the model format, whose members share their `number_values`."""
        parts: dict[str, Mapping[str, Tensor]] = {
            "embedding": self.embedding.stored(number_values),
            "layers": dict(self.layers.named_parameters()),
            "head": dict(self.head.named_parameters()),
            "ramps": self.ramps.stored() if self.ramps else {},
        }
        return {f"{part}.{k}": v for part, own in parts.items() for k, v in own.items()}

    def inherit(self, stored: dict[str, NDArray[Any]]) -> None:
        """Start as the network that gave those tensors. They must have this one's codes."""
        parts: dict[str, dict[str, Tensor]] = {}
        for name, array in stored.items():
            part, _, key = name.partition(".")
            parts.setdefault(part, {})[key] = torch.tensor(array)
        if isinstance(self.head, PaperHead):  # calibration may have added one for each class
            parts["head"]["output.bias"] = parts["head"]["output.bias"].mean()[None]
        self.embedding.inherit(parts["embedding"])
        self.layers.load_state_dict(parts["layers"])
        self.head.load_state_dict(parts["head"])
        if self.ramps:
            self.ramps.inherit(parts["ramps"])
