"""The backends that call the CUDA driver themselves."""

from xf_runtime._backends.gpu.device import Device
from xf_runtime._backends.gpu.dlpack import DeviceMatrix, is_on_gpu
from xf_runtime._backends.gpu.driver import query_driver
from xf_runtime._backends.gpu.fused import PARAMETER_TYPES, FusedBackend
from xf_runtime._backends.gpu.tensorrt import TensorRTBackend
from xf_runtime._backends.gpu.tensorrt_library import Library, installed_library
