"""The `cpu` and `cuda` backends, both on onnxruntime."""

import importlib.util
import io
import logging
import os
import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

import numpy as np

from xf_runtime._backends.gpu import DeviceMatrix
from xf_runtime._base import BackendError, Encoded, Floats, gpu_failure
from xf_runtime._format import Bundle

logger = logging.getLogger(__name__)

_printing = threading.Lock()
_CPU_CHUNK_BYTES = 2**20  # about one core's level-2 cache
_FEWEST_TOKENS = 512  # in a chunk: with fewer, a wide network mostly waits for its weights
_CUDA_CHUNK_BYTES = 2**29
_CUDA = "CUDAExecutionProvider"


def _import_onnxruntime() -> Any:
    """Import onnxruntime with its telemetry off, or it would report each use to its makers."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    return importlib.import_module("onnxruntime")


def has_cuda_build() -> bool:
    try:
        onnxruntime = _import_onnxruntime()
    except ImportError:  # absent or broken, which must not stop the native backend
        return False
    return _CUDA in onnxruntime.get_available_providers()


def _options() -> Any:
    onnxruntime = _import_onnxruntime()
    options = onnxruntime.SessionOptions()
    # Each thread runs whole chunks. That scales better than splitting every small operator, and
    # a session with no threads of its own survives a fork.
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 3
    return options


def cpu_session(content: bytes) -> Any:
    onnxruntime = _import_onnxruntime()
    return onnxruntime.InferenceSession(content, _options(), ["CPUExecutionProvider"])


class CpuBackend:
    hardware = platform.machine()

    def __init__(self, bundle: Bundle, n_threads: int, device_index: int) -> None:
        card = bundle.graph.card
        self.chunk_rows = max(
            _CPU_CHUNK_BYTES // card.bytes_per_row, _FEWEST_TOKENS // len(card.order), 1
        )
        self.concurrency = n_threads
        self.session = cpu_session(bundle.graph.content)

    @staticmethod
    def why_unavailable(bundle: Bundle) -> str | None:
        if importlib.util.find_spec("onnxruntime") is None:
            return 'onnxruntime is not installed. Install excelformer with the extra "[cpu]".'
        return None

    def run(self, rows: Encoded) -> Floats:
        outputs: list[Floats] = self.session.run(None, rows.inputs())
        return outputs[0]

    def close(self) -> None:
        """The session is freed with this object."""


def cuda_session(content: bytes, device_index: int) -> Any:
    onnxruntime = _import_onnxruntime()
    options = _options()
    # By default, onnxruntime falls back to the CPU when the GPU is missing.
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    provider = (_CUDA, {"device_id": device_index, "use_tf32": 0})
    problem = f"The cuda backend cannot use GPU {device_index}. Run xf-inspect --doctor."
    try:
        with _printing, redirect_stdout(io.StringIO()) as printed:  # onnxruntime prints failures
            onnxruntime.preload_dlls()
            session = onnxruntime.InferenceSession(content, options, [provider], enable_fallback=0)
    except Exception as error:  # onnxruntime's errors share no narrower base
        raise gpu_failure(f"{problem} onnxruntime said: {error}") from error
    finally:
        logger.debug("onnxruntime printed: %s", printed.getvalue())
    if session.get_providers()[0] != _CUDA:
        raise BackendError(problem)
    session.disable_fallback()  # older versions ignore the argument, and would fall back in a run
    return session


class CudaBackend:
    concurrency = 2

    def __init__(self, bundle: Bundle, n_threads: int, device_index: int) -> None:
        graph = bundle.graph
        self.hardware = f"GPU {device_index}"
        self.session = cuda_session(graph.content, device_index)
        self._width = graph.card.task.width
        self.chunk_rows = max(min(_CUDA_CHUNK_BYTES // graph.card.bytes_per_row, 2**15), 1)
        self._device_index = device_index
        self._output = graph.card.task.output_name

    @staticmethod
    def why_unavailable(bundle: Bundle) -> str | None:
        if has_cuda_build():
            return None
        return (
            "onnxruntime-gpu is not installed. For an NVIDIA GPU, install excelformer with the "
            'extra "[gpu]" in place of "[cpu]".'
        )

    def run(self, rows: Encoded) -> Floats:
        inputs = rows.inputs()
        with self._io_binding() as binding:
            for name, array in inputs.items():
                binding.bind_cpu_input(name, array)
            return self._to_host(binding)

    def run_on_device(self, numbers: DeviceMatrix, out: DeviceMatrix | None) -> Floats | None:
        chunks = [np.zeros((0, self._width), np.float32)]
        destination = out.address if out else 0
        where = ("cuda", self._device_index, np.float32)
        for address, n_rows in numbers.chunks(self.chunk_rows):
            with self._io_binding() as binding:
                binding.bind_input("numbers", *where, (n_rows, numbers.width), address)
                binding.synchronize_inputs()
                if out is None:
                    chunks.append(self._to_host(binding))
                    continue
                binding.bind_output(self._output, *where, (n_rows, self._width), destination)
                self.session.run_with_iobinding(binding)
                binding.synchronize_outputs()
            destination += 4 * n_rows * self._width
        return None if out else np.concatenate(chunks)

    @contextmanager
    def _io_binding(self) -> Iterator[Any]:
        try:
            yield self.session.io_binding()
        except Exception as error:
            raise gpu_failure(f"The cuda backend failed: {error}") from error

    def _to_host(self, binding: Any) -> Floats:
        binding.bind_output(self._output, "cuda", self._device_index)
        self.session.run_with_iobinding(binding)
        outputs: list[Floats] = binding.copy_outputs_to_cpu()
        return outputs[0]

    def close(self) -> None:
        """The session and its GPU memory are freed with this object."""
