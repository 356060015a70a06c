"""Each link, from logits to outputs, and the decision rule, as ONNX operators."""

import numpy as np

from xf_export._architectures import Checkpoint
from xf_export._onnx.builder import Builder, Value
from xf_runtime._format import LARGEST_LOG
from xf_runtime._tasks import Task


def _rescaled(g: Builder, logits: Value, checkpoint: Checkpoint) -> Value:
    scaled = g.op("Mul", logits, g.constant(checkpoint.output_scale, np.float32))
    return g.op("Add", scaled, g.constant(checkpoint.output_bias, np.float32))


def _softmax(g: Builder, logits: Value, checkpoint: Checkpoint) -> Value:
    return g.op("Softmax", logits, axis=-1)


def _exponential(g: Builder, logits: Value, checkpoint: Checkpoint) -> Value:
    ends = (g.constant(sign * LARGEST_LOG, np.float32) for sign in (-1, 1))
    return g.op("Exp", g.op("Clip", _rescaled(g, logits, checkpoint), *ends))


def _ordered(g: Builder, logits: Value, checkpoint: Checkpoint) -> Value:
    """Put the outputs in order by a running maximum, whose window doubles at each step."""
    values = _rescaled(g, logits, checkpoint)
    width = checkpoint.card.task.width
    for step in range((width - 1).bit_length()):
        earlier = g.constant(np.maximum(np.arange(width) - 2**step, 0), np.int32)
        values = g.op("Max", values, g.op("Gather", values, earlier, axis=1))
    return values


def _ordered_from_zero(g: Builder, logits: Value, checkpoint: Checkpoint) -> Value:
    return g.op("Max", _ordered(g, logits, checkpoint), g.constant(0, np.float32))


def _each(g: Builder, logits: Value, checkpoint: Checkpoint) -> Value:
    """Give each output its target's link. onnxruntime's Sigmoid is too coarse in the tails."""
    links = np.array([part.link for part in checkpoint.card.task.parts])
    values, powers = _rescaled(g, logits, checkpoint), _exponential(g, logits, checkpoint)
    shares = g.op("Div", powers, g.op("Add", powers, g.constant(1, np.float32)))
    for link, linked in (("log", powers), ("softmax", shares)):
        values = g.op("Where", g.constant(links == link, np.bool_), linked, values)
    return values


LINK_LOWERINGS = {
    "identity": _rescaled,
    "softmax": _softmax,
    "log": _exponential,
    "ordered": _ordered,
    "ordered from zero": _ordered_from_zero,
    "each": _each,
}


def decide(g: Builder, probabilities: Value, task: Task) -> Value:
    """Return the index of each row's predicted class, as `Classes.decide` does."""
    if task.threshold is None:
        return g.op("ArgMax", probabilities, axis=1, keepdims=0)
    positive = g.op("Gather", probabilities, g.constant(task.measured_class, np.int64), axis=1)
    sides = g.cast(positive, np.float64), g.constant(task.threshold, np.float64)
    return g.cast(g.op("GreaterOrEqual" if task.measured_class else "Less", *sides), np.int64)
