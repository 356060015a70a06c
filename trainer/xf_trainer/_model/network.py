"""ExcelFormer (Chen, Yan, Chen and Wu, arXiv 2301.02819), with layers for its leading tokens alone.

Under the paper's mask a token never sees those behind it, so the leading ones come out the same
whether or not the rest go through the layers. The paper's network is the case in which all lead.
"""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Generator, Tensor, nn

from xf_runtime._base import Floats
from xf_trainer._model.embedding import Embedding, Tables
from xf_trainer._model.head import PaperHead, PooledHead
from xf_trainer._model.inputs import Inputs
from xf_trainer._model.layers import Layer
from xf_trainer._model.noise import Noise
from xf_trainer._model.ramps import Ramps
from xf_trainer._settings import Recipe


class ExcelFormer(nn.Module):
    order: Tensor

    def __init__(
        self, tables: Tables, order: Sequence[int], n_logits: int, recipe: Recipe, seed: int
    ) -> None:
        super().__init__()
        f, d = len(order), recipe.d_model
        random = Generator().manual_seed(seed)
        self.recipe = recipe
        self.shape = net = recipe.architecture(f)
        self.register_buffer("order", torch.tensor(order), persistent=False)
        self.embedding = Embedding(tables, d, recipe.lookup, random)
        self.layers = nn.ModuleList(
            Layer(net.n_leading, recipe, random) for _ in range(net.n_layers)
        )
        self.head = (
            PaperHead(f, d, n_logits, random)
            if recipe.head == "paper"
            else PooledHead(f, net, recipe.d_hidden, n_logits, random)
        )
        has_ramps = tables.directions.any()
        self.ramps = Ramps(tables, recipe.d_hidden, n_logits, random) if has_ramps else None

    def forward(
        self, inputs: Inputs, noise: Noise | None = None, random: Generator | None = None
    ) -> Tensor:
        """Return the logits, [batch, n_logits].

        Args:
            noise: in training, the mixup and the dropout.
            random: in training, for the dropout inside the layers, which only some recipes have.
        """
        if noise:
            inputs = self.embedding.hide_levels(inputs, noise.known_levels)
        z = self.embedding(inputs).index_select(0, self.order)  # [f, batch, d]
        z = noise.mix.tokens(z) if noise else z
        leading, trailing = z[: self.shape.n_leading], z[self.shape.n_leading :]
        in_bf16 = noise is not None and z.is_cuda and torch.cuda.is_bf16_supported(False)
        # Disabling autocast would override the caller's, hence the null context.
        with torch.autocast("cuda", torch.bfloat16) if in_bf16 else nullcontext():
            for layer in self.layers:
                leading = layer(leading, random)
        z = torch.cat([leading, trailing]) if len(trailing) else leading
        z = z * noise.token_scales.T[:, :, None] if noise else z
        hidden = self.head(z, noise and noise.unit_scales)
        logits: Tensor = self.head.output(hidden).flatten(1) + inputs.offsets
        if self.ramps:
            logits = logits + self.ramps(hidden, inputs.positions, noise and noise.mix)
        return logits

    @torch.no_grad()
    def predict(self, inputs: Inputs) -> Tensor:
        """Return `forward` of any number of rows, taken in chunks that suit the device."""
        n_values = 2**28 if self.order.is_cuda else 2**22
        size = max(n_values // self.shape.activations(len(self.order)), 16)
        return torch.cat([self(inputs[i : i + size]) for i in range(0, len(inputs), size)])

    def stored(self, number_values: Floats) -> dict[str, Tensor]:
        """Return the tensors that the model format stores, given the shared `number_values`."""
        parts: dict[str, Mapping[str, Tensor]] = {
            "embedding": self.embedding.stored(number_values),
            "layers": dict(self.layers.named_parameters()),
            "head": dict(self.head.named_parameters()),
            "ramps": self.ramps.stored() if self.ramps else {},
        }
        return {f"{part}.{k}": v for part, tensors in parts.items() for k, v in tensors.items()}

    def inherit(self, stored: dict[str, NDArray[Any]]) -> None:
        """Initialise from an earlier network's `stored` tensors, which must use the same codes."""
        parts: dict[str, dict[str, Tensor]] = {}
        for name, array in stored.items():
            part, _, key = name.partition(".")
            parts.setdefault(part, {})[key] = torch.tensor(array)
        if isinstance(self.head, PaperHead):  # calibration may have made a bias for each class
            parts["head"]["output.bias"] = parts["head"]["output.bias"].mean()[None]
        self.embedding.inherit(parts["embedding"])
        self.layers.load_state_dict(parts.get("layers", {}))
        self.head.load_state_dict(parts["head"])
        if self.ramps:
            self.ramps.inherit(parts["ramps"])
