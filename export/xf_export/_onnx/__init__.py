"""The ONNX graphs, written from a checkpoint and checked against its probes."""

from xf_export._onnx.builder import OPSET, Builder, Value
from xf_export._onnx.graph import build_graph, export_graph, to_file, with_background
from xf_export._onnx.int8 import export_int8
from xf_export._onnx.links import decide
from xf_export._onnx.raw_graph import export_raw_graph, predict_raw
from xf_export._onnx.verify import run_in_chunks
