"""Ways to run a model: encoded rows in, a fresh array out."""

from xf_runtime._backends.gpu import PARAMETER_TYPES, Device, Library, installed_library
from xf_runtime._backends.native import (
    HEAD_STEP,
    Kernel,
    LayersPass,
    NativeBackend,
    TablePass,
    free_tape,
    pack_network,
    why_no_kernel,
)
from xf_runtime._backends.onnx_runtime import CpuBackend, cpu_session
from xf_runtime._backends.runner import BACKEND_CHOICES, Runner, choose_runner, gpu_backends
from xf_runtime._backends.table import SCORING_PRECISIONS
