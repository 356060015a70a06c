"""A trained model's weights, rearranged for inference."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from xf_runtime._base import Doubles, Encoded, Floats, Integers
from xf_runtime._format import Card

Tensors = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Linear:
    weight: Doubles  # [d_in, d_out]
    bias: Doubles  # [d_out]

    def times(self, factor: ArrayLike) -> "Linear":
        return Linear(np.multiply(self.weight, factor), np.multiply(self.bias, factor))


@dataclass(frozen=True)
class Layer:
    """One layer: a DiaM and an AiuM, each of which takes a normalised input."""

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
class Block:
    """A residual block of the head: two linear layers around a SiLU, on a normalised input."""

    inner: Linear
    outer: Linear


@dataclass(frozen=True)
class Head:
    pools: Doubles | None  # [n_pools, f, d], with their 1 / sqrt(f); None for the paper's head
    hidden: Linear | None
    blocks: list[Block]
    slope: float
    output: Linear  # includes the temperature, and the mean over members


@dataclass(frozen=True)
class Ramps:
    """The weights from the monotone numbers to the logits. docs/format.md has the formula."""

    table: Doubles  # [n_monotone * (n_knots + 1) + 1, N_RAMPS], with a spare row
    shift: Linear
    scale: Linear
    weight: Doubles  # [N_RAMPS, n_logits]; includes the temperature, and the mean over members


@dataclass(frozen=True)
class Member:
    gated: Doubles  # [4, f, d]: W1, b1, W2 and b2 of Eq. 3, in the mask's order
    table: Doubles
    """At each slot, the whole embedding if it is looked up, or else Eq. 3's x.

    A spare row at the end gives the last slot a neighbour to interpolate toward.
    """
    layers: list[Layer]
    head: Head
    ramps: Ramps | None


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
    output_bias: Doubles
    output_scale: Doubles
    """The bias and the scale before the link: a scalar each or, with several targets, a vector."""
    background: Encoded | None = None


def search_tables(slots: Slots) -> tuple[Floats, Floats]:
    """Return each numeric slot's knot and its distance to the next, [n_numbers, n_knots + 1].

    A slot that no value can reach has the largest float as its knot, and the last reachable one
    has a width of 1, since a clamped value lies exactly on it.
    """
    knots = np.pad(slots.knots, ((0, 0), (0, 1)), "edge")
    widths = np.diff(knots, append=knots[:, -1:])
    repeated = np.pad(widths[:, :-1] == 0, ((0, 0), (1, 0)))
    return np.where(repeated, np.finfo(np.float32).max, knots), np.where(widths > 0, widths, 1)
