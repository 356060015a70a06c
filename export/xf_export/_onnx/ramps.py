"""The monotone numbers' part of the logits, always in fp32."""

import numpy as np
from numpy.typing import ArrayLike

from xf_export._architectures import Checkpoint, Ramps
from xf_export._onnx.builder import Builder, Value
from xf_export._onnx.preprocessing import SlotPlaces
from xf_runtime._format import N_RAMPS


def ramp_logits(
    g: Builder, checkpoint: Checkpoint, ramps: Ramps, hidden: Value, places: SlotPlaces
) -> Value:
    """Return the monotone numbers' part of the logits, [batch, n_logits].

    Every step is monotone in its inputs, however it rounds.
    """

    def floats(values: ArrayLike) -> Value:
        return g.constant(values, np.float32)

    monotone = checkpoint.card.schema.monotone
    slots = checkpoint.slots
    f = len(checkpoint.card.order)
    tokens = g.constant(range(f - len(monotone), f), np.int32)
    offsets = (slots.knots.shape[1] + 1) * np.arange(len(monotone)) - slots.starts[monotone]
    indices = g.op("Gather", places.slots, tokens, axis=1)
    below, above = (
        g.op("Gather", floats(ramps.table), g.op("Add", indices, g.constant(offsets + i, np.int32)))
        for i in (0, 1)
    )
    fractions = g.reshape(g.op("Gather", places.fractions, tokens, axis=1), -1, len(monotone), 1)
    heights = g.op("Add", below, g.op("Mul", fractions, g.op("Sub", above, below)))
    shift, scale = (
        g.op("Gemm", hidden, floats(linear.weight), floats(linear.bias))
        for linear in (ramps.shift, ramps.scale)
    )
    sums = g.op("Add", shift, g.op("ReduceSum", heights, g.constant([1], np.int64), keepdims=0))
    signs = floats(np.resize([1, -1], N_RAMPS))
    rectified = g.op("Mul", g.op("Relu", g.op("Mul", sums, signs)), signs)
    return g.op("MatMul", g.op("Mul", rectified, g.op("Abs", scale)), floats(ramps.weight))
