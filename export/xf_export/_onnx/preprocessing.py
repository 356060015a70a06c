"""The graph's first part, always in fp32: from its inputs to a slot for each feature."""

from dataclasses import dataclass

import numpy as np

from xf_export._architectures import Checkpoint, Slots, search_tables
from xf_export._onnx.builder import Builder, Value
from xf_runtime._base import UNSEEN_CODE
from xf_runtime._schema import Schema


@dataclass(frozen=True)
class SlotPlaces:
    """Each feature's slot, and how far its value lies toward the next slot.

    The features are in the mask's order, with the most informative first.
    """

    slots: Value  # int32 [batch, f]
    fractions: Value  # float32 [batch, f]


def encoded_inputs(g: Builder, schema: Schema) -> dict[str, Value]:
    """Declare the graph's inputs, `numbers` and `codes`, but for one that would be empty."""
    groups = {"numbers": (np.float32, schema.n_numbers), "codes": (np.int32, schema.n_categories)}
    return {name: g.input(name, dtype, width) for name, (dtype, width) in groups.items() if width}


def locate(g: Builder, checkpoint: Checkpoint, inputs: dict[str, Value]) -> SlotPlaces:
    slots, order = checkpoint.slots, checkpoint.card.order
    groups = []
    if "numbers" in inputs:
        groups.append(_locate_numbers(g, slots, inputs["numbers"]))
    if "codes" in inputs:
        groups.append(_locate_codes(g, slots, inputs["codes"]))
    permutation = g.constant(order, np.int32)
    return SlotPlaces(
        *(
            g.op("Gather", g.join(list(part), 1), permutation, axis=1)
            for part in zip(*groups, strict=True)
        )
    )


def _locate_numbers(g: Builder, slots: Slots, x: Value) -> tuple[Value, Value]:
    n_numbers, n_knots = slots.knots.shape
    knots, widths = (g.constant(table.ravel(), np.float32) for table in search_tables(slots))
    lowest, highest = (g.constant(slots.knots[:, i], np.float32) for i in (0, -1))
    starts = slots.starts[:n_numbers]

    missing = g.op("IsNaN", x)
    x = g.op("Min", g.op("Max", g.op("Where", missing, lowest, x), lowest), highest)

    # A binary search for the last knot at or below x. The number of knots is a power of two.
    slot, step = g.constant(starts, np.int32), n_knots // 2
    while step:
        ahead = g.op("Add", slot, g.constant(step, np.int32))
        slot = g.op("Where", g.op("Less", x, g.op("Gather", knots, ahead)), slot, ahead)
        step //= 2
    fraction = g.op(
        "Div", g.op("Sub", x, g.op("Gather", knots, slot)), g.op("Gather", widths, slot)
    )
    return g.op("Where", missing, g.constant(starts + n_knots, np.int32), slot), fraction


def _locate_codes(g: Builder, slots: Slots, codes: Value) -> tuple[Value, Value]:
    starts = slots.starts[len(slots.knots) :]
    # A caller other than our runtime may send any code, and must not read another column's slot.
    unseen = g.constant(UNSEEN_CODE, np.int32)
    codes = g.op("Where", g.op("Less", codes, g.constant(np.diff(starts), np.int32)), codes, unseen)
    codes = g.op("Where", g.op("Less", codes, g.constant(0, np.int32)), unseen, codes)
    fraction = g.op("Mul", g.cast(codes, np.float32), g.constant(0, np.float32))
    return g.op("Add", codes, g.constant(starts[:-1], np.int32)), fraction
