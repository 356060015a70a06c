"""The whole ONNX graph: preprocessing, each member's network and the output transform."""

import json
from collections.abc import Sequence
from functools import reduce

import numpy as np
import onnx_ir as ir

from xf_export._builder import Builder, Value, as_output
from xf_export._checkpoint import Checkpoint
from xf_export._native import kernel_index
from xf_export._network import Network
from xf_export._preprocessing import encoded_inputs, locate
from xf_export._verify import verify
from xf_runtime._card import Card
from xf_runtime._graph_file import (
    CARD_KEY,
    CHECKSUM_KEY,
    CHECKSUM_LENGTH,
    KERNEL_KEY,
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


def build_graph(
    checkpoint: Checkpoint, precision: str, ranges: Sequence[tuple[float, float]] = ()
) -> ir.Model:
    """int8 needs the `ranges` of the outputs of `activations_graph`."""
    g, schema = Builder(), checkpoint.card.schema
    outputs = predict(g, Network(g, checkpoint, precision, ranges), encoded_inputs(g, schema))
    model = g.model(
        as_output(outputs, schema.target.output_name, np.float32, schema.target.n_outputs)
    )
    if precision == "fp32" and checkpoint.card.architecture.suits_kernels:
        model.meta[KERNEL_KEY] = json.dumps(kernel_index(g, checkpoint))
    return model


def activations_graph(checkpoint: Checkpoint) -> bytes:
    """An fp32 graph whose outputs are the tensors that int8 quantises."""
    g = Builder()
    network = Network(g, checkpoint, "fp32")
    predict(g, network, encoded_inputs(g, checkpoint.card.schema))
    for value in network.normalised:
        value.dtype = ir.DataType.FLOAT
    return bytes(ir.to_proto(g.model(*network.normalised)).SerializeToString())


def predict(g: Builder, network: Network, inputs: dict[str, Value]) -> Value:
    """Probabilities, or values less the target's origin."""
    checkpoint = network.checkpoint
    located = locate(g, checkpoint, inputs)
    shares = [network.logits(member, located) for member in checkpoint.members]
    logits = reduce(lambda total, share: g.op("Add", total, share), shares)
    task = checkpoint.card.schema.target.task
    if task == "regression":
        scaled = g.op("Mul", logits, g.constant(checkpoint.output_scale, np.float32))
        return g.op("Add", scaled, g.constant(checkpoint.output_bias, np.float32))
    if task == "binary":
        # The sigmoid, as a softmax: onnxruntime's Sigmoid is a polynomial that is coarse in the
        # tails, where it would tie or misorder confident rows.
        logits = g.op("Mul", logits, g.constant([-0.5, 0.5], np.float32))
    return g.op("Softmax", logits, axis=-1)


def sealed(model: ir.Model, metadata: dict[str, str]) -> bytes:
    """Serialise a graph with its metadata and, last of all, its checksum."""
    proto = ir.to_proto(model)
    for key, value in (metadata | {CHECKSUM_KEY: "0" * CHECKSUM_LENGTH}).items():
        proto.metadata_props.add(key=key, value=value)
    return seal(proto.SerializeToString())


def to_file(model: ir.Model, card: Card, precision: str) -> GraphFile:
    metadata = {CARD_KEY: json.dumps(card.to_json()), PRECISION_KEY: precision, **model.meta}
    return GraphFile.parse(sealed(model, metadata), graph_name(precision))
