"""The whole ONNX graph: preprocessing, each member's network and the output transform."""

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np
import onnx
import onnx_ir as ir

from xf_export._architectures import Checkpoint, kernel_tensors
from xf_export._onnx.builder import Builder, Value, as_output
from xf_export._onnx.links import LINK_LOWERINGS
from xf_export._onnx.network import Network
from xf_export._onnx.preprocessing import encoded_inputs, locate
from xf_export._onnx.verify import verify
from xf_runtime._base import LARGEST_TERM, Encoded
from xf_runtime._format import (
    BACKGROUND_KEY,
    CARD_KEY,
    CHECKSUM_KEY,
    CHECKSUM_LENGTH,
    KERNEL_KEY,
    PRECISION_KEY,
    Card,
    GraphFile,
    graph_name,
    seal,
)


def export_graph(checkpoint: Checkpoint, precision: str) -> GraphFile:
    """Return the graph's file, after checking that it gives the stored predictions."""
    graph = to_file(build_graph(checkpoint, precision), checkpoint.card, precision)
    verify(graph)
    return graph


def build_graph(
    checkpoint: Checkpoint, precision: str, ranges: Sequence[tuple[float, float]] = ()
) -> ir.Model:
    """Build the graph. For int8, `ranges` has the range of each output of `activations_graph`."""
    g = Builder()
    schema = checkpoint.card.schema
    outputs = predict(g, Network(g, checkpoint, precision, ranges), encoded_inputs(g, schema))
    model = g.model(as_output(outputs, schema.task.output_name, np.float32, schema.task.width))
    if precision == "fp32" and checkpoint.card.architecture.suits_kernels:
        model.meta[KERNEL_KEY] = json.dumps(_kernel_index(g, checkpoint))
    if checkpoint.background is not None:
        model.meta[BACKGROUND_KEY] = json.dumps(checkpoint.background.to_json())
    return model


def activations_graph(checkpoint: Checkpoint) -> bytes:
    """Return an fp32 graph whose outputs are the tensors that int8 quantises."""
    g = Builder()
    network = Network(g, checkpoint, "fp32")
    predict(g, network, encoded_inputs(g, checkpoint.card.schema))
    for value in network.normalised:
        value.dtype = ir.DataType.FLOAT
    return bytes(ir.to_proto(g.model(*network.normalised)).SerializeToString())


def predict(g: Builder, network: Network, inputs: dict[str, Value]) -> Value:
    """Return the probabilities, or the values less the target's origin, [batch, outputs]."""
    checkpoint = network.checkpoint
    places = locate(g, checkpoint, inputs)
    shares = [network.logits(member, places) for member in checkpoint.members]
    if checkpoint.card.schema.linear:
        shares.append(_linear_path(g, checkpoint, inputs["numbers"]))
    logits = reduce(lambda total, share: g.op("Add", total, share), shares)
    task = checkpoint.card.task
    if len(task.spread) > 1:
        logits = g.op("Mul", logits, g.constant(task.spread, np.float32))
    linked = LINK_LOWERINGS[task.link](g, logits, checkpoint)
    if (exposure := checkpoint.card.schema.exposure) is None:
        return linked
    exposures = g.op("Gather", inputs["numbers"], g.constant([exposure], np.int32), axis=1)
    return g.op("Mul", linked, exposures)


def _linear_path(g: Builder, checkpoint: Checkpoint, numbers: Value) -> Value:
    """Lower `Schema.linear_path`, in the unit of the logits."""
    linear = checkpoint.card.schema.linear
    x = g.op("Gather", numbers, g.constant(list(linear), np.int32), axis=1)
    x = g.op("Where", g.op("IsNaN", x), g.constant(0, np.float32), x)
    x = g.op("Clip", x, *(g.constant(sign * LARGEST_TERM, np.float32) for sign in (-1, 1)))
    slopes = np.array(list(linear.values())) / checkpoint.output_scale
    terms = g.op("Mul", x, g.constant(slopes, np.float32))
    return g.op("ReduceSum", terms, g.constant([1], np.int64), keepdims=1)


def sealed(model: ir.Model, metadata: dict[str, str]) -> bytes:
    """Serialise a graph with its metadata and, last of all, its checksum."""
    return _sealed(ir.to_proto(model), metadata)


def with_background(graph: GraphFile, background: Encoded) -> GraphFile:
    """Return a graph with another background for explanations, and no other change."""
    proto = onnx.load_from_string(graph.content)
    metadata = {entry.key: entry.value for entry in proto.metadata_props[:-1]}
    del proto.metadata_props[:]
    metadata[BACKGROUND_KEY] = json.dumps(background.to_json())
    return replace(graph, content=_sealed(proto, metadata))


def _sealed(proto: onnx.ModelProto, metadata: dict[str, str]) -> bytes:
    for key, value in (metadata | {CHECKSUM_KEY: "0" * CHECKSUM_LENGTH}).items():
        proto.metadata_props.add(key=key, value=value)
    return seal(proto.SerializeToString())


def to_file(model: ir.Model, card: Card, precision: str) -> GraphFile:
    metadata = {CARD_KEY: json.dumps(card.to_json()), PRECISION_KEY: precision, **model.meta}
    return GraphFile.parse(sealed(model, metadata), graph_name(precision))


def _kernel_index(g: Builder, checkpoint: Checkpoint) -> dict[str, str | float]:
    """Map each of the native kernel's tensors to its constant's name, or a scalar to its value."""
    return {
        name: g.name_of(tensor, np.float32) if tensor.ndim else float(tensor)
        for name, tensor in kernel_tensors(checkpoint).items()
    }
