"""GPU engines, built from a checkpoint or its graph."""

from xf_export._engines.fused import build_fused_engine, choose_arch, require_supported
from xf_export._engines.tensorrt import batch_limit, build_tensorrt_engine
from xf_export._engines.triton_repository import add_to_repository
