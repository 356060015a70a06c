"""A backend chosen, checked against the probes, and run over any number of rows."""

import logging
import weakref

import numpy as np

from xf_runtime._arrays import Encoded, Floats
from xf_runtime._backends import Backend
from xf_runtime._backends.fused import FusedBackend
from xf_runtime._backends.onnx_runtime import CpuBackend, CudaBackend, has_cuda_build
from xf_runtime._backends.tensorrt import TensorRTBackend
from xf_runtime._bundle import Bundle
from xf_runtime._errors import BackendError, ExcelFormerError
from xf_runtime._threads import for_each

logger = logging.getLogger(__name__)

BACKENDS = ("auto", "cpu", "cuda", "tensorrt", "fused")
_FASTEST_FIRST = ("fused", "tensorrt", "cuda", "cpu")


class Runner:
    """Chunking, threading and the self-check, the same above every backend."""

    def __init__(self, bundle: Bundle, name: str, n_threads: int, device_index: int) -> None:
        card, engine = bundle.graph.card, bundle.engines.get(name)
        self.name = name
        self.precision = engine.record.precision if engine else bundle.graph.precision
        if self.precision == "int8" and name != "cpu":
            raise BackendError(f"int8 is for the cpu backend only, not {name}.")
        self._n_outputs = card.schema.target.n_outputs
        self.backend: Backend
        if name == "cpu":
            self.backend = CpuBackend(bundle.graph, n_threads)
        elif name == "cuda":
            self.backend = CudaBackend(bundle.graph, device_index)
        elif name == "fused":
            self.backend = FusedBackend(bundle.engines[name], card.schema, device_index)
        else:
            self.backend = TensorRTBackend(bundle.engines[name], card.schema, device_index)
        # Calls in progress keep this object alive, so the backend is never freed under one.
        weakref.finalize(self, self.backend.close)
        card.probes.replay(
            self.run,
            precision=self.precision,
            scale=card.schema.target.scale,
            subject=f"{(engine or bundle.graph).name} on the {name} backend",
            batch_sizes=[1],
        )

    def run(self, rows: Encoded) -> Floats:
        backend = self.backend
        outputs = np.empty((len(rows), self._n_outputs), np.float32)

        def run_chunk(start: int) -> None:
            chunk = slice(start, start + backend.chunk_rows)
            outputs[chunk] = backend.run(rows[chunk])

        for_each(run_chunk, range(0, len(rows), backend.chunk_rows), backend.concurrency)
        return outputs


def choose_runner(
    bundle: Bundle, backend: str, n_threads: int, device_index: int
) -> tuple[Runner, dict[str, str]]:
    """The runner, and the reason why `auto` passed over each faster backend."""
    if backend != "auto":
        return Runner(bundle, backend, n_threads, device_index), {}
    passed_over = {}
    for name in _FASTEST_FIRST[:-1]:
        if name in bundle.unusable:
            passed_over[name] = bundle.unusable[name]
        elif name == "cuda" and not has_cuda_build():
            passed_over[name] = "onnxruntime-gpu is not installed."
            continue
        elif name != "cuda" and name not in bundle.engines:
            passed_over[name] = "not built."
            continue
        else:
            try:
                return Runner(bundle, name, n_threads, device_index), passed_over
            except ExcelFormerError as error:
                passed_over[name] = str(error)
        logger.warning("Passed over the %s backend: %s", name, passed_over[name])
    return Runner(bundle, "cpu", n_threads, device_index), passed_over
