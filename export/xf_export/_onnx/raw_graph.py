"""`model.raw.onnx`: the whole model, for plain onnxruntime in any language."""

import json
from collections.abc import Callable
from typing import Any, cast

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from xf_export._architectures import Checkpoint
from xf_export._onnx.builder import Builder, Value, as_output
from xf_export._onnx.graph import predict, sealed
from xf_export._onnx.network import Network
from xf_export._onnx.raw_inputs import encode_raw, raw_rows
from xf_export._onnx.verify import evaluator
from xf_runtime._base import ModelError
from xf_runtime._cells import Column
from xf_runtime._format import RAW_GRAPH_FILE, RAW_SAMPLE_FILE, SOURCE_KEY, TOLERANCES, GraphFile


def predict_raw(g: Builder, checkpoint: Checkpoint, source: Callable[[Column], Value]) -> Value:
    """Return float32 probabilities or float64 values, from each column's raw input."""
    schema = checkpoint.card.schema
    outputs = predict(g, Network(g, checkpoint, "fp32"), encode_raw(g, schema, source))
    if schema.task.dtype is np.float32:
        return outputs
    return g.op("Add", g.cast(outputs, np.float64), g.constant(schema.task.origins, np.float64))


def build_raw_graph(checkpoint: Checkpoint) -> ir.Model:
    schema = checkpoint.card.schema
    task = schema.task
    g = Builder(reserved=tuple(schema.names))
    outputs = predict_raw(
        g, checkpoint, lambda c: g.input(c.name, np.str_ if c.levels else np.float64, c.length or 1)
    )
    name = task.output_name
    while name in schema.names:
        name += "_"
    return g.model(as_output(outputs, name, task.dtype, task.width))


def export_raw_graph(checkpoint: Checkpoint, fp32_graph: GraphFile) -> dict[str, bytes]:
    """Return the graph's file and its sample's, if it agrees with `model.onnx` on the probes."""
    card, task = checkpoint.card, checkpoint.card.task
    metadata = {key: json.dumps(value) for key, value in task.output_facts().items()}
    metadata[SOURCE_KEY] = card.weights_sha256
    content = sealed(build_raw_graph(checkpoint), metadata)
    feeds, rows = raw_rows(card.schema, card.probes.rows)
    outputs = evaluator(content)(feeds)
    expected = evaluator(fp32_graph.content)(rows.inputs())
    error = task.error(outputs - task.origins, expected)
    if not error <= TOLERANCES["fp32"]:
        raise ModelError(
            f"Nothing was written: {RAW_GRAPH_FILE} is off by {error:.2g} on the probes."
        )
    sample = {
        "inputs": {
            name: _plain(cells if cells.shape[1] > 1 else cells[:, 0])
            for name, cells in feeds.items()
        },
        "outputs": outputs.tolist(),
        "tolerance": TOLERANCES["fp32"] * max(task.scale, float(abs(expected).max())),
    }
    return {RAW_GRAPH_FILE: content, RAW_SAMPLE_FILE: json.dumps(sample, allow_nan=False).encode()}


def _plain(cells: NDArray[Any]) -> list[Any]:
    """Return cells as a list for JSON, which has no NaN, so that a missing number is null."""
    return list(np.where(cells != cells, cast(Any, None), cells).tolist())
