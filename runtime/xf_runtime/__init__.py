"""Score tables with an exported ExcelFormer, on CPU or GPU, without torch."""

from xf_runtime._base import BackendError, ExcelFormerError, InputError, ModelError, ServiceError
from xf_runtime._scoring import Predictor

__all__ = [
    "BackendError",
    "ExcelFormerError",
    "InputError",
    "ModelError",
    "Predictor",
    "ServiceError",
]
