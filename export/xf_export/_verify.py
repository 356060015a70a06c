"""Replaying the probes on a graph before it is written."""

import importlib.util
from collections.abc import Callable

import numpy as np

from xf_runtime._arrays import Encoded, Floats
from xf_runtime._backends.onnx_runtime import CpuBackend
from xf_runtime._graph_file import GraphFile

_BATCH_SIZES = (1, 7, 129)


def evaluator(graph: GraphFile) -> Callable[[Encoded], Floats]:
    """onnxruntime if it is installed, or else the far slower evaluator that comes with onnx."""
    if importlib.util.find_spec("onnxruntime") is not None:
        return CpuBackend(graph, n_threads=1).run
    import onnx
    from onnx.reference import ReferenceEvaluator

    reference = ReferenceEvaluator(onnx.load_from_string(graph.content))
    return lambda rows: np.asarray(next(iter(reference.run(None, rows.inputs()))))


def verify(graph: GraphFile) -> float:
    """The graph's largest error on the probes. Past the tolerance, this raises instead."""
    card, run = graph.card, evaluator(graph)
    most_rows = max(2**28 // card.bytes_per_row, 1)

    def run_in_chunks(rows: Encoded) -> Floats:
        return np.concatenate(
            [run(rows[i : i + most_rows]) for i in range(0, len(rows), most_rows)]
        )

    return card.probes.replay(
        run_in_chunks,
        precision=graph.precision,
        scale=card.schema.target.scale,
        subject=f"Nothing was written: the {graph.precision} graph",
        batch_sizes=_BATCH_SIZES,
    )
