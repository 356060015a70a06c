"""A network's tensors, arranged as runtime/kernel/layout.h describes."""

from collections.abc import Iterator, Mapping
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xf_runtime._backends.native.library import NATIVE_PRECISIONS, aligned_zeros
from xf_runtime._base import Doubles, Floats, Integers
from xf_runtime._format import N_KNOTS, N_RAMPS, Architecture, network_sizes, target_links
from xf_runtime._schema import Schema

Tensors = Mapping[str, NDArray[Any]]
"""The kernel's tensors, as docs/format.md lists them. Each may have any shape of the right size."""

_N_SLOTS = N_KNOTS + 1  # for each number: the last slot is for a missing value
_PANEL = 8
_CACHE_LINE = 16
_LOG2_E = float(np.log2(np.e))
# Past this, the first layer's table would cost more memory than its speed is worth.
MOST_LOOKED_UP_BYTES = 2**25
_INT16_LENGTH = 32_000  # of the longest normalised token: Int16::input_scale in products.h


@dataclass(frozen=True)
class Packed:
    """The fields of an `XfNetwork`."""

    sizes: dict[str, int]
    arrays: dict[str, NDArray[Any]]


@dataclass(frozen=True)
class _Linear:
    weight: Doubles  # [d_in, d_out]
    bias: Doubles  # [d_out]


def pack_network(
    schema: Schema,
    net: Architecture,
    order: tuple[int, ...],
    tensors: Tensors,
    precision: str,
    most_looked_up_bytes: int = MOST_LOOKED_UP_BYTES,
) -> Packed:
    """Arrange a network's tensors for the kernel.

    Raises KeyError or ValueError if the tensors do not fit the schema and the architecture.
    """
    counts = np.array([_N_SLOTS] * schema.n_numbers + schema.code_counts)
    starts = np.cumsum([0, *counts[list(order)]])  # each feature's first slot, in the mask's order
    firsts = counts.cumsum() - counts  # the same, in the order of the inputs
    slots = np.arange(starts[-1]) + np.repeat(firsts[list(order)] - starts[:-1], np.diff(starts))
    leading, trailing = np.split(slots, [starts[net.n_leading]])
    is_looked_up = 0 < 4 * net.n_members * len(leading) * 3 * net.d_model <= most_looked_up_bytes
    packer = _Packer(schema, net, tensors, precision, leading, trailing, is_looked_up)
    knots = [
        tensors[name].reshape(schema.n_numbers, width)
        for name, width in (("knots", _N_SLOTS), ("widths", _N_SLOTS), ("highest", 1))
        if schema.n_numbers
    ]
    sizes = network_sizes(schema, net) | {
        "n_heads": net.n_heads,
        "d_model": net.d_model,
        "n_pools": net.n_pools,
        "d_hidden": packer.d_hidden,
        "precision": NATIVE_PRECISIONS.index(precision),
        "looks_up_first_layer": is_looked_up,
    }
    arrays = {
        "order": np.array(order, np.int32),
        "starts": starts.astype(np.int32),
        "knots": np.hstack(knots or [np.zeros((0, 0))], dtype=np.float32),
        "weights": _joined([part for i in range(net.n_members) for part in packer.member(i)]),
        "linear": np.array(list(schema.linear), np.int32),
        "slopes": np.array(list(schema.linear.values()), np.float32),
        "links": np.array(target_links(schema), np.int32),
    }
    return Packed(sizes, arrays)


@dataclass(frozen=True)
class _Packer:
    schema: Schema
    net: Architecture
    tensors: Tensors
    precision: str
    leading: Integers
    trailing: Integers
    """The slots of the leading tokens and of the others, in the mask's order."""
    looks_up_first_layer: bool

    @property
    def d_hidden(self) -> int:
        return self.net.d_block or self.tensors["members.0.hidden.bias"].size

    def member(self, index: int) -> Iterator[NDArray[Any]]:
        name, net, tensors = f"members.{index}", self.net, self.tensors
        d, width = net.d_model, self.d_hidden
        layers = [f"{name}.layers.{i}" for i in range(net.n_layers)]
        table = tensors[f"{name}.table"].reshape(len(self.leading) + len(self.trailing) + 1, d)
        yield self._leading_table(table[np.append(self.leading, -1)], f"{name}.layers.0")
        yield _padded(table[np.append(self.trailing, -1)], _CACHE_LINE)
        for layer in layers:
            yield _panels(self._diam(layer), self.precision)
            yield _panels(self._aium(layer), self.precision)
        pools = tensors[f"{name}.pools"].reshape(net.n_pools, len(self.schema.features), d)
        yield _padded(pools.swapaxes(0, 1), _CACHE_LINE)
        if net.has_hidden_layer:
            yield _panels(self._linear(f"{name}.hidden", net.n_pools * d, width), "fp32")
        for block in (f"{name}.blocks.{i}" for i in range(net.n_blocks)):
            yield _panels(self._linear(f"{block}.inner", width, width), self.precision)
            yield _panels(self._linear(f"{block}.outer", width, width), "fp32")
        yield tensors[f"{name}.slope"].reshape(1)
        linears = [self._output(f"{name}.output")]
        if self.schema.monotone:
            for part in ("shift", "scale"):
                linears.append(self._linear(f"{name}.ramps.{part}", self.d_hidden, N_RAMPS))
        yield _panels(_Linear(*map(np.hstack, zip(*map(astuple, linears), strict=True))), "fp32")
        if self.schema.monotone:
            yield tensors[f"{name}.ramps.table"]
            weights = tensors[f"{name}.ramps.weight"].reshape(N_RAMPS, -1)
            yield (weights * tensors["output_scale"].ravel() * self.schema.task.spread).T

    def _leading_table(self, embeddings: NDArray[Any], first_layer: str) -> NDArray[Any]:
        parts = [np.pad(embeddings, ((0, 1), (0, 0)))]
        if self.looks_up_first_layer:
            first = self._diam(first_layer)
            centred = embeddings - embeddings.mean(1, np.float64, keepdims=True)
            # Not `@`, which would start the BLAS library's threads, whatever the user's limit.
            parts.append(np.vstack([np.einsum("sd,dp->sp", centred, first.weight), first.bias]))
        return np.hstack([_padded(part, _CACHE_LINE) for part in parts], dtype=np.float32)

    def _linear(self, name: str, d_in: int, d_out: int, factor: float = 1.0) -> _Linear:
        weight = self.tensors[f"{name}.weight"].reshape(d_in, d_out)
        bias = np.zeros(d_out) if name.endswith(".key") else self.tensors[f"{name}.bias"]
        return _Linear(weight * np.float64(factor), bias.reshape(d_out) * np.float64(factor))

    def _diam(self, layer: str) -> _Linear:
        d, n_heads = self.net.d_model, self.net.n_heads
        key, value, query = (
            np.vstack(astuple(self._linear(f"{layer}.{name}", d, d, factor)))
            for name, factor in (("key", 1), ("value", 1), ("query", _LOG2_E))
        )
        if n_heads > 1:
            parts = [key, value, query]
        else:  # a lone head is as wide as the token, which can then serve as its key
            parts = [value, np.einsum("qi,ki->qk", query, key[:-1])]
        heads = np.hstack(parts).reshape(d + 1, -1, d // n_heads)
        joined = _padded(heads, _PANEL).reshape(d + 1, -1)
        return _Linear(joined[:-1], joined[-1])

    def _aium(self, layer: str) -> _Linear:
        d = self.net.d_model
        gate = self._linear(f"{layer}.gate", d, d)
        update = self._linear(f"{layer}.update", d, d)
        return _Linear(
            np.stack([gate.weight, update.weight], -1).reshape(d, -1),
            np.stack([gate.bias, update.bias], -1).ravel(),
        )

    def _output(self, name: str) -> _Linear:
        task = self.schema.task
        scale, bias = (self.tensors[f"output_{part}"].ravel() for part in ("scale", "bias"))
        logits = self._linear(name, self.d_hidden, task.n_logits)
        factors = scale * np.array(task.spread)
        return _Linear(logits.weight * factors, logits.bias * factors + bias / self.net.n_members)


def _padded(array: NDArray[Any], step: int) -> NDArray[Any]:
    """Pad an array with zeros until its last axis is a multiple of `step`."""
    extra = -array.shape[-1] % step
    return np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, extra)]) if extra else array


def _panels(linear: _Linear, precision: str) -> Floats:
    weight, scales = linear.weight.T, np.ones(len(linear.bias))  # [d_out, d_in]
    words: NDArray[Any] = weight.astype(np.float32, order="C")
    if precision == "bf16":
        words = ((words.view(np.uint32) + 0x8000) >> 16).astype(np.uint16)
    elif precision == "int16":
        # By Cauchy-Schwarz, a dot product is at most the product of the two norms.
        norms = np.linalg.norm(weight, axis=1) / (0.99 * 2**31 / _INT16_LENGTH)
        steps = np.maximum(np.maximum(norms, abs(weight).max(axis=1) / (2**15 - 1)), 1e-30)
        words = np.round(weight / steps[:, None]).astype(np.int16)
        scales = steps * np.sqrt(weight.shape[1]) / _INT16_LENGTH
    words = np.ascontiguousarray(_padded(words, 4 // words.itemsize)).view(np.uint32)
    header = np.array([linear.bias, scales], np.float32).view(np.uint32)
    rows = _padded(np.vstack([header, words.T]), _PANEL)
    return rows.reshape(len(rows), -1, _PANEL).swapaxes(0, 1).ravel().view(np.float32)


def _joined(parts: list[NDArray[Any]]) -> Floats:
    """Concatenate arrays so that each starts on a cache line."""
    ends = np.cumsum([0, *(part.size + -part.size % _CACHE_LINE for part in parts)])
    joined = aligned_zeros(ends[-1])
    for start, part in zip(ends, parts, strict=False):
        joined[start : start + part.size].reshape(part.shape)[...] = part
    return joined
