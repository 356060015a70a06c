"""Score tables with an exported ExcelFormer, on CPU or GPU, without torch."""

from xf_runtime._errors import BackendError, ExcelFormerError, InputError, ModelError
from xf_runtime._predictor import Predictor

__all__ = ["BackendError", "ExcelFormerError", "InputError", "ModelError", "Predictor"]
