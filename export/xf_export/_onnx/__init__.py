"""The ONNX graphs, written from a checkpoint and checked against its probes."""

from xf_export._onnx.builder import OPSET, Builder, Value
from xf_export._onnx.graph import export_graph
from xf_export._onnx.int8 import export_int8
from xf_export._onnx.raw_graph import export_raw_graph, predict_raw
