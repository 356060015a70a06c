"""A network as the CPU kernel takes it in training: all its weights in one array."""

from collections.abc import Iterator
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from xf_runtime._backends import WIDTH_STEP, BatchPass, aligned_zeros, why_no_kernel
from xf_trainer._model.embedding import GAIN_RATE, MISSING_RATE
from xf_trainer._model.head import PooledHead
from xf_trainer._model.inputs import Inputs
from xf_trainer._model.layers import Layer
from xf_trainer._model.network import ExcelFormer
from xf_trainer._settings import Recipe

# The limits on one call to the kernel in `predict`.
_MAX_CELLS = 2**17
_MAX_ROWS = 2**11


def suits_kernel(recipe: Recipe) -> bool:
    """Return whether the CPU kernel can train such a network on this machine."""
    net = recipe.architecture(n_features=1)
    is_ragged = net.d_head % WIDTH_STEP or recipe.d_hidden % WIDTH_STEP
    has_dropout = recipe.attention_dropout or recipe.residual_dropout
    return net.suits_kernels and not (is_ragged or has_dropout or why_no_kernel())


def uses_kernel(network: ExcelFormer) -> bool:
    return network.order.is_cpu and suits_kernel(network.recipe)


class PackedNetwork:
    """A copy of a network's weights, in the order of runtime/kernel/training/layout.h."""

    def __init__(self, network: ExcelFormer) -> None:
        self.network = network
        self._tensors = list(_tensors(network))
        padded_sizes = [t.numel() + -t.numel() % WIDTH_STEP for t in self._tensors]
        ends = np.cumsum([0, *padded_sizes]).tolist()
        self.spans = {t: slice(*ends[i : i + 2]) for i, t in enumerate(self._tensors)}
        """Each tensor's part of the `weights`, with the zeros that pad it."""
        self.weights = aligned_zeros(ends[-1])
        for tensor in self._tensors:
            self.part_of(self.weights, tensor)[...] = tensor.detach().numpy()

    def part_of(self, array: NDArray[Any], tensor: Tensor) -> NDArray[Any]:
        """Return a view of a tensor's part of an array that is laid out as the `weights` are."""
        return array[self.spans[tensor]][: tensor.numel()].reshape(tensor.shape)

    def shared(self) -> "PackedNetwork":
        """Make the network's parameters views of the `weights`, so that each follows the other."""
        for tensor in self._tensors:
            tensor.data = torch.from_numpy(self.part_of(self.weights, tensor))
        return self

    def batch_pass(self, n_rows: int, noise_width: int = 0) -> BatchPass:
        net, embedding = self.network.shape, self.network.embedding
        tables = embedding.tables
        d_output, d_hidden = self.network.head.output.weight.shape
        sizes = {
            "n_numbers": embedding.n_numbers,
            "n_categories": len(tables.code_starts),
            "d_hidden": d_hidden,
            "n_logits": d_output,
            "n_profiled": len(tables.profiled),
            "d_profile": tables.category_profiles.shape[1],
        }
        shape = "n_leading", "n_layers", "n_heads", "d_model", "n_pools", "n_blocks"
        sizes |= {name: getattr(net, name) for name in (*shape, "has_hidden_layer")}
        profiled = np.full(len(tables.code_starts), -1)
        profiled[tables.profiled] = np.arange(len(tables.profiled))
        integers = {
            "order": self.network.order,
            "middles": tables.scaling.middles,
            "code_starts": np.append(tables.code_starts, len(tables.category_rows)),
            "level_rows": tables.category_rows,
            "profiled": profiled,
        }
        floats = {
            "values": tables.scaling.values,
            "presences": ~tables.bypassed,
            "rates": [self.network.recipe.lookup, GAIN_RATE, MISSING_RATE],
            "level_rates": embedding.level_rates,
            "inherited_numbers": embedding.inherited_numbers,
            "inherited_codes": embedding.inherited_codes,
        }
        arrays = {
            name: np.ascontiguousarray(np.asarray([] if values is None else values), dtype)
            for group, dtype in ((integers, np.int32), (floats, np.float32))
            for name, values in group.items()
        }
        return BatchPass(sizes, arrays | {"weights": self.weights}, n_rows, noise_width)


@torch.no_grad()
def predict(network: ExcelFormer, inputs: Inputs) -> Tensor:
    """Return the logits of any number of rows, from the kernel if it takes the network."""
    if not uses_kernel(network):
        return network.predict(inputs)
    n_calls = -(-len(inputs) // min(_MAX_CELLS // len(network.order), _MAX_ROWS))
    size = -(-len(inputs) // n_calls)
    run = PackedNetwork(network).batch_pass(size)
    parts = []
    for start in range(0, len(inputs), size):
        chunk = inputs[start : start + size]
        for buffer, tensor in zip(run.inputs, chunk.embedded(), strict=True):
            buffer[: len(chunk)] = tensor.numpy()
        run.forward()
        logits, hidden = (torch.from_numpy(a[: len(chunk)]) for a in (run.logits, run.hidden))
        ramps = network.ramps(hidden, chunk.positions, None) if network.ramps else 0
        parts.append(logits + chunk.offsets + ramps)
    return torch.cat(parts)


def _tensors(network: ExcelFormer) -> Iterator[Tensor]:
    embedding, head = network.embedding, cast(PooledHead, network.head)
    yield from (embedding.gated, embedding.increments, embedding.log_gains, embedding.missing)
    yield from (embedding.levels, embedding.projections)
    linears = [linear for layer in network.layers for linear in cast(Layer, layer).linears]
    yield from (linear.weight for linear in linears)
    for linear in linears:
        yield torch.zeros(len(linear.weight)) if linear.bias is None else linear.bias
    yield head.pools
    if head.hidden:
        yield from head.hidden.parameters()
    for block in head.blocks:
        yield from block.parameters()  # the inner layer's, then the outer layer's
    yield from head.output.parameters()
    yield head.slope
    if network.ramps:
        yield from network.ramps.parameters()
