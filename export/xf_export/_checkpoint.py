"""A trained model's weights, rearranged into the form that inference wants.

docs/format.md lists the stored tensors. Folding is done in float64 and is exact in real numbers.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from xf_runtime._arrays import FIRST_LEVEL_CODE, Doubles, Floats, Integers
from xf_runtime._card import Card

Tensors = dict[str, NDArray[Any]]

LAYER_NORM_EPSILON = 1e-5


@dataclass(frozen=True)
class Linear:
    weight: Doubles  # [d_in, d_out]
    bias: Doubles  # [d_out]


@dataclass(frozen=True)
class Layer:
    """A DiaM and an AiuM. Each takes its input normalised, with no gain or shift."""

    query: Linear  # includes the 1 / sqrt(d_head) of Eq. 2
    key: Doubles  # a key's bias moves all of a query's scores alike, so it is dropped
    value: Linear
    gate: Linear
    update: Linear


@dataclass(frozen=True)
class Head:
    hidden: Linear
    slope: float
    output: Linear  # includes the temperature, and the mean over members


@dataclass(frozen=True)
class Member:
    gated: Doubles  # [4, f, d]: W1, b1, W2 and b2 of Eq. 3, in the mask's order
    table: Doubles | None  # [n_slots, d]: the whole embedding at each slot, if it is looked up
    layers: list[Layer]
    head: Head


@dataclass(frozen=True)
class Slots:
    """Every feature's embedding inputs in one list, so that one lookup serves all kinds.

    A number has a slot for each knot, then one for missing. A category has a slot for each code.
    A value between two knots lies a fraction of the way from its slot to the next.
    """

    knots: Floats  # [n_numbers, n_knots], the last repeated where a column has fewer
    starts: Integers  # [f + 1]: each feature's first slot, in the order of the graph's inputs
    values: Doubles  # [n_slots]: the scaled number, or the category's target statistic


@dataclass(frozen=True)
class Checkpoint:
    card: Card
    slots: Slots
    members: list[Member]
    output_bias: float
    output_scale: float

    @classmethod
    def read(cls, folder: Path) -> "Checkpoint":
        card = Card.read(folder)
        return cls.fold(card, safetensors.numpy.load(card.read_weights(folder)))

    @classmethod
    def fold(cls, card: Card, tensors: Tensors) -> "Checkpoint":
        knots = tensors["number_knots"]
        sizes = [knots.shape[1] + 1] * len(knots)
        sizes += [FIRST_LEVEL_CODE + len(column.levels) for column in card.schema.categorical]
        values = np.concatenate([tensors["number_values"].ravel(), tensors["category_values"]])
        slots = Slots(knots, np.cumsum([0, *sizes]), values.astype(np.float64))
        n_members = card.architecture.n_members
        share = 1 / (n_members * float(tensors["temperature"][0]))
        members = [
            _member(card, slots, tensors["category_rows"], _under(f"members.{i}.", tensors), share)
            for i in range(n_members)
        ]
        bias = float(tensors["target_mean"][0]) - card.schema.target.origin
        return cls(card, slots, members, bias, card.schema.target.scale)


def _under(prefix: str, tensors: Tensors) -> Tensors:
    return {
        name.removeprefix(prefix): tensor.astype(np.float64)
        for name, tensor in tensors.items()
        if name.startswith(prefix)
    }


def _member(card: Card, slots: Slots, rows: Integers, tensors: Tensors, share: float) -> Member:
    net = card.architecture
    gated, table = tensors["embedding.gated"], None
    if net.lookup:
        w1, b1, w2, b2 = np.repeat(gated, np.diff(slots.starts), axis=1)
        x = slots.values[:, None]
        offsets = (
            tensors["embedding.number_offsets"].reshape(-1, net.d_model),
            tensors["embedding.category_offsets"][rows],
        )
        table = np.tanh(x * w1 + b1) * (x * w2 + b2) + np.concatenate(offsets)

    scale = (net.d_model // net.n_heads) ** -0.5
    layers = []
    for i in range(net.n_layers):
        diam, aium = (_under(f"layers.{i}.{name}.", tensors) for name in ("diam", "aium"))
        query, key, value = (_after_norm(diam, name) for name in ("query", "key", "value"))
        query = Linear(query.weight * scale, query.bias * scale)
        layers.append(
            Layer(query, key.weight, value, _after_norm(aium, "gate"), _after_norm(aium, "update"))
        )

    head = _under("head.", tensors)
    hidden, output = _linear(head, "hidden"), _linear(head, "output")
    output = Linear(output.weight * share, output.bias * share)
    return Member(
        gated[:, card.order], table, layers, Head(hidden, float(head["slope"][0]), output)
    )


def _linear(tensors: Tensors, name: str) -> Linear:
    weight = tensors[f"{name}.weight"].T
    return Linear(weight, tensors.get(f"{name}.bias", np.zeros(weight.shape[1])))


def _after_norm(tensors: Tensors, name: str) -> Linear:
    """A linear layer with the gain and shift of the LayerNorm before it folded in."""
    linear = _linear(tensors, name)
    return Linear(
        tensors["norm.weight"][:, None] * linear.weight,
        tensors["norm.bias"] @ linear.weight + linear.bias,
    )
