"""The whole ONNX graph: preprocessing, each member's network and the output transform."""

import json
from functools import reduce

import numpy as np
import onnx_ir as ir

from xf_export._builder import Builder, Value
from xf_export._checkpoint import Checkpoint
from xf_export._network import Network
from xf_export._preprocessing import locate
from xf_export._verify import verify
from xf_runtime._card import Card
from xf_runtime._graph_file import (
    CARD_KEY,
    CHECKSUM_KEY,
    CHECKSUM_LENGTH,
    PRECISION_KEY,
    GraphFile,
    graph_name,
    seal,
)


def export_graph(checkpoint: Checkpoint, precision: str) -> GraphFile:
    """The graph as a file's content, if it gives the stored predictions."""
    graph = to_file(build_graph(checkpoint, precision), checkpoint.card, precision)
    verify(graph)
    return graph


def build_graph(checkpoint: Checkpoint, precision: str) -> ir.Model:
    g = Builder()
    located = locate(g, checkpoint)
    network = Network(g, checkpoint, np.float16 if precision == "fp16" else np.float32)
    shares = [network.logits(member, located) for member in checkpoint.members]
    logits = reduce(lambda total, share: g.op("Add", total, share), shares)
    target = checkpoint.card.schema.target
    return g.model(_transform(g, checkpoint, logits), target.output_name, target.n_outputs)


def _transform(g: Builder, checkpoint: Checkpoint, logits: Value) -> Value:
    task = checkpoint.card.schema.target.task
    if task == "regression":
        scaled = g.op("Mul", logits, g.constant(checkpoint.output_scale, np.float32))
        return g.op("Add", scaled, g.constant(checkpoint.output_bias, np.float32))
    if task == "binary":
        # The sigmoid, as a softmax: onnxruntime's Sigmoid is a polynomial that is coarse in the
        # tails, where it would tie or misorder confident rows.
        logits = g.op("Mul", logits, g.constant([-0.5, 0.5], np.float32))
    return g.op("Softmax", logits, axis=-1)


def to_file(model: ir.Model, card: Card, precision: str) -> GraphFile:
    """Serialise a graph with its card and, last of all, its checksum."""
    proto = ir.to_proto(model)
    for key, value in (
        (CARD_KEY, json.dumps(card.to_json())),
        (PRECISION_KEY, precision),
        (CHECKSUM_KEY, "0" * CHECKSUM_LENGTH),
    ):
        proto.metadata_props.add(key=key, value=value)
    return GraphFile.parse(seal(proto.SerializeToString()), graph_name(precision))
