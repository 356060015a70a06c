"""The interface of a backend, and the table of all the backends."""

from dataclasses import dataclass
from typing import Literal, Protocol

from xf_runtime._backends.gpu import DeviceMatrix, FusedBackend, TensorRTBackend
from xf_runtime._backends.native import NATIVE_PRECISIONS, NativeBackend
from xf_runtime._backends.onnx_runtime import CpuBackend, CudaBackend
from xf_runtime._base import Encoded, Floats
from xf_runtime._format import Bundle


class Backend(Protocol):
    chunk_rows: int
    """The most rows that one call of `run` may be given."""
    concurrency: int
    """The number of threads that should call `run` at once to keep the hardware busy."""
    hardware: str
    """The name of the GPU, or of the processor's instruction set, for the report."""

    def __init__(self, bundle: Bundle, n_threads: int, device_index: int) -> None: ...

    @staticmethod
    def why_unavailable(bundle: Bundle) -> str | None:
        """Return why the backend cannot run this model, if that shows without using a device."""

    def run(self, rows: Encoded) -> Floats:
        """Return the outputs, [rows, outputs]. Many threads may call this at once."""

    def close(self) -> None: ...


class GpuBackend(Backend, Protocol):
    def run_on_device(self, numbers: DeviceMatrix, out: DeviceMatrix | None) -> Floats | None:
        """Score any number of rows that are on the GPU, for a model with only numeric inputs.

        The outputs are written to `out`, or returned on the host if `out` is None.
        """


@dataclass(frozen=True)
class Entry:
    backend: type[Backend]
    device: Literal["cpu", "gpu"]
    precisions: tuple[str, ...]


BACKENDS = {  # by rank: `auto` takes the first that works
    "fused": Entry(FusedBackend, "gpu", ("fp16",)),
    "tensorrt": Entry(TensorRTBackend, "gpu", ("fp32", "fp16")),
    "cuda": Entry(CudaBackend, "gpu", ("fp32", "fp16")),
    "native": Entry(NativeBackend, "cpu", NATIVE_PRECISIONS),
    "cpu": Entry(CpuBackend, "cpu", ("fp32", "fp16", "int8")),
}
SCORING_PRECISIONS = ("fp32", "fp16", "int8", *NATIVE_PRECISIONS[1:])
