"""Folding the stored tensors, which docs/format.md lists, into a `Checkpoint`.

Folding is done in float64 and is exact in real numbers.
"""

from pathlib import Path

import numpy as np
import safetensors.numpy

from xf_export._architectures.checkpoint import (
    Block,
    Checkpoint,
    Head,
    Layer,
    Linear,
    Member,
    Ramps,
    Slots,
    Tensors,
)
from xf_runtime._base import Doubles, Encoded, Floats
from xf_runtime._format import N_RAMPS, Card


def read_checkpoint(folder: Path) -> Checkpoint:
    card = Card.read(folder)
    return fold(card, card.read_weights(folder))


def fold(card: Card, weights: bytes) -> Checkpoint:
    return fold_tensors(card, safetensors.numpy.load(weights))


def fold_tensors(card: Card, tensors: Tensors) -> Checkpoint:
    knots = tensors["number_knots"]
    n_members = card.architecture.n_members
    sizes = [knots.shape[1] + 1] * len(knots) + card.schema.code_counts
    slots = Slots(knots, np.cumsum([0, *sizes]))
    share = 1 / (n_members * tensors["temperature"].astype(np.float64))
    members = [
        _member(
            card, slots, tensors["number_values"], _with_prefix(f"members.{i}.", tensors), share
        )
        for i in range(n_members)
    ]
    bias = (tensors["target_mean"] - card.task.origins).squeeze()
    stored = _with_prefix("background.", tensors)
    background = Encoded(stored["numbers"].astype(np.float32), stored["codes"]) if stored else None
    return Checkpoint(card, slots, members, bias, card.task.logit_scales.squeeze(), background)


def _with_prefix(prefix: str, tensors: Tensors) -> Tensors:
    """Return the tensors under `prefix`, by the rest of their names, with floats as float64."""
    return {
        name.removeprefix(prefix): tensor.astype(np.float64) if tensor.dtype.kind == "f" else tensor
        for name, tensor in tensors.items()
        if name.startswith(prefix)
    }


def _member(card: Card, slots: Slots, values: Floats, tensors: Tensors, share: Doubles) -> Member:
    net = card.architecture
    embedding = _with_prefix("embedding.", tensors)
    table = np.concatenate([values.ravel(), embedding["category_values"]])[:, None]
    if net.has_lookup:
        w1, b1, w2, b2 = np.repeat(embedding["gated"], np.diff(slots.starts), axis=1)
        offsets = (
            embedding["number_offsets"].reshape(-1, net.d_model),
            embedding["category_offsets"][embedding["category_rows"]],
        )
        table = np.tanh(table * w1 + b1) * (table * w2 + b2) + np.concatenate(offsets)

    table = np.pad(table, ((0, 1), (0, 0)))

    layers = [
        Layer(
            query=_linear(tensors, f"layers.{i}.diam.query").times(net.d_head**-0.5),
            key=tensors[f"layers.{i}.diam.key.weight"].T,
            value=_linear(tensors, f"layers.{i}.diam.value"),
            gate=_linear(tensors, f"layers.{i}.aium.gate"),
            update=_linear(tensors, f"layers.{i}.aium.update"),
        )
        for i in range(net.n_layers)
    ]
    head = Head(
        pools=tensors["head.pools"] * len(card.order) ** -0.5 if net.head == "pooled" else None,
        hidden=_linear(tensors, "head.hidden") if net.has_hidden_layer else None,
        blocks=[
            Block(*(_linear(tensors, f"head.blocks.{i}.{name}") for name in ("inner", "outer")))
            for i in range(net.n_blocks)
        ],
        slope=float(tensors["head.slope"][0]),
        output=_linear(tensors, "head.output").times(share),
    )
    ramps = _ramps(_with_prefix("ramps.", tensors), share) if card.schema.monotone else None
    return Member(embedding["gated"][:, card.order], table, layers, head, ramps)


def _ramps(tensors: Tensors, share: Doubles) -> Ramps:
    # On this grid float32 subtracts exactly, so that interpolation cannot overshoot the next knot.
    step = float(np.spacing(np.float32(2 * abs(tensors["table"]).max() + 1e-9)))
    table = np.round(tensors["table"].reshape(-1, N_RAMPS) / step) * step
    shift, scale = _linear(tensors, "shift"), _linear(tensors, "scale")
    return Ramps(np.pad(table, ((0, 1), (0, 0))), shift, scale, abs(tensors["weight"]) * share)


def _linear(tensors: Tensors, name: str) -> Linear:
    return Linear(tensors[f"{name}.weight"].T, tensors[f"{name}.bias"])
