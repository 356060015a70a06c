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

    def times(self, factor: float) -> "Linear":
        return Linear(self.weight * factor, self.bias * factor)


@dataclass(frozen=True)
class Layer:
    """A DiaM and an AiuM. Each takes its input normalised."""

    query: Linear  # includes the 1 / sqrt(d_head) of Eq. 2
    key: Doubles
    value: Linear
    gate: Linear
    update: Linear

    @property
    def projections(self) -> list[tuple[Doubles, Doubles | None]]:
        """The weight and bias of the queries, the keys and the values."""
        query, value = self.query, self.value
        return [(query.weight, query.bias), (self.key, None), (value.weight, value.bias)]


@dataclass(frozen=True)
class Head:
    pools: Doubles | None  # [n_pools, f, d], with their 1 / sqrt(f); None for the paper's head
    hidden: Linear
    slope: float
    output: Linear  # includes the temperature, and the mean over members


@dataclass(frozen=True)
class Member:
    gated: Doubles  # [4, f, d]: W1, b1, W2 and b2 of Eq. 3, in the mask's order
    table: Doubles
    """At each slot, the whole embedding if it is looked up, or else Eq. 3's x.

    A spare row at the end gives the last slot a neighbour to interpolate toward.
    """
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
        slots = Slots(knots, np.cumsum([0, *sizes]))
        n_members = card.architecture.n_members
        share = 1 / (n_members * float(tensors["temperature"][0]))
        members = [
            _member(card, slots, tensors["number_values"], _under(f"members.{i}.", tensors), share)
            for i in range(n_members)
        ]
        bias = float(tensors["target_mean"][0]) - card.schema.target.origin
        return cls(card, slots, members, bias, card.schema.target.scale)


def _under(prefix: str, tensors: Tensors) -> Tensors:
    return {
        name.removeprefix(prefix): tensor.astype(np.float64) if tensor.dtype.kind == "f" else tensor
        for name, tensor in tensors.items()
        if name.startswith(prefix)
    }


def _member(card: Card, slots: Slots, values: Floats, tensors: Tensors, share: float) -> Member:
    net, embedding = card.architecture, _under("embedding.", tensors)
    table = np.concatenate([values.ravel(), embedding["category_values"]])[:, None]
    if net.lookup:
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
        hidden=_linear(tensors, "head.hidden"),
        slope=float(tensors["head.slope"][0]),
        output=_linear(tensors, "head.output").times(share),
    )
    return Member(embedding["gated"][:, card.order], table, layers, head)


def _linear(tensors: Tensors, name: str) -> Linear:
    return Linear(tensors[f"{name}.weight"].T, tensors[f"{name}.bias"])
