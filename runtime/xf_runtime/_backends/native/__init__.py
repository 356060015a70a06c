"""The whole network in one CPU kernel, whose source is runtime/kernel."""

from xf_runtime._backends.native.backend import Kernel, NativeBackend, Walk, why_no_kernel
from xf_runtime._backends.native.library import (
    METHODS,
    NATIVE_PRECISIONS,
    Rule,
    aligned_zeros,
    choose_variant,
)
from xf_runtime._backends.native.packing import pack_network
from xf_runtime._backends.native.training import WIDTH_STEP, BatchPass, WeightUpdate
