"""The backends that run a model: each takes encoded rows and returns a new array."""

from xf_runtime._backends.gpu import (
    PARAMETER_TYPES,
    Device,
    DeviceMatrix,
    Library,
    installed_library,
    is_on_gpu,
    query_driver,
)
from xf_runtime._backends.native import (
    METHODS,
    WIDTH_STEP,
    BatchPass,
    Kernel,
    NativeBackend,
    Rule,
    Walk,
    WeightUpdate,
    aligned_zeros,
    choose_variant,
    pack_network,
    why_no_kernel,
)
from xf_runtime._backends.onnx_runtime import CpuBackend, cpu_session, cuda_session, has_cuda_build
from xf_runtime._backends.runner import (
    BACKEND_CHOICES,
    Devices,
    Runner,
    choose_runner,
    gpu_backends,
    read_devices,
)
from xf_runtime._backends.table import SCORING_PRECISIONS, GpuBackend
