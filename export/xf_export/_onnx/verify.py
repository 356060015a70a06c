"""Replaying the probes on a graph before it is written."""

import importlib.util
import logging
from collections.abc import Callable
from typing import Any

import numpy as np

from xf_runtime._backends import NativeBackend, Runner, cpu_session
from xf_runtime._base import Encoded, Floats, ModelError
from xf_runtime._format import Bundle, GraphFile

logger = logging.getLogger(__name__)

_BATCH_SIZES = (1, 7, 129)


def evaluator(content: bytes) -> Callable[[dict[str, Any]], Floats]:
    """Return a function from a graph's inputs to its first output.

    It runs on onnxruntime if that is installed, or else on onnx's far slower reference evaluator.
    """
    if importlib.util.find_spec("onnxruntime") is not None:
        session = cpu_session(content)
    else:
        import onnx
        from onnx.reference import ReferenceEvaluator

        session = ReferenceEvaluator(onnx.load_from_string(content))
    return lambda feeds: np.asarray(session.run(None, feeds)[0])


def run_in_chunks(graph: GraphFile) -> Callable[[Encoded], Floats]:
    run = evaluator(graph.content)
    most_rows = max(2**26 // graph.card.bytes_per_row, 1)
    return lambda rows: np.concatenate(
        [run(rows[i : i + most_rows].inputs()) for i in range(0, len(rows), most_rows)]
    )


def verify(graph: GraphFile) -> None:
    card = graph.card
    error = card.probes.replay(
        run_in_chunks(graph),
        precision=graph.precision,
        task=card.task,
        subject=f"Nothing was written: the {graph.precision} graph",
        batch_sizes=_BATCH_SIZES,
    )
    logger.info("%s matches the trained network to %.1e.", graph.name, error)
    bundle = Bundle(graph)
    if not NativeBackend.why_unavailable(bundle):
        try:
            Runner(bundle, "native", n_threads=1, device_index=0)
        except ModelError as failure:  # the graph is right, and the kernel will refuse to load it
            logger.warning("%s It can be scored on the other backends.", failure)
