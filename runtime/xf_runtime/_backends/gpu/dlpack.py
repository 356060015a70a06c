"""Arrays that are on a GPU already, as DLPack describes them."""

import ctypes
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from xf_runtime._base import InputError

_GPU_DEVICE_TYPES = (2, 13)  # kDLCUDA and kDLCUDAManaged
_FLOAT32 = (2, 32, 1)  # code, bits and lanes


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        *((name, ctypes.c_int32) for name in ("device_type", "device_index", "n_dimensions")),
        *(("code", ctypes.c_uint8), ("bits", ctypes.c_uint8), ("lanes", ctypes.c_uint16)),
        *((name, ctypes.POINTER(ctypes.c_int64)) for name in ("shape", "strides")),
        ("byte_offset", ctypes.c_uint64),
    )


_contents = ctypes.PYFUNCTYPE(ctypes.POINTER(_Tensor), ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def is_on_gpu(data: Any) -> bool:
    kind = type(data)
    if hasattr(kind, "to_cupy"):  # cuDF
        return True
    return hasattr(kind, "__dlpack_device__") and data.__dlpack_device__()[0] in _GPU_DEVICE_TYPES


def _capsule(array: Any) -> object:
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(array, torch.Tensor):
        return array.__dlpack__()
    with torch.cuda.device(array.__dlpack_device__()[1]):  # torch exports only from the current GPU
        return array.__dlpack__()


@dataclass(frozen=True)
class DeviceMatrix:
    """A row-major float32 matrix on a GPU."""

    address: int
    n_rows: int
    width: int
    device_index: int
    capsule: object
    """The DLPack capsule, which keeps the memory alive."""

    @classmethod
    def of(cls, array: Any, role: str) -> "DeviceMatrix":
        if not (hasattr(array, "__dlpack__") and is_on_gpu(array)):
            raise InputError(f"{role} must be an array on a GPU; got {type(array).__name__}.")
        try:
            capsule = _capsule(array)
            tensor = _contents(capsule, b"dltensor").contents
        except (BufferError, RuntimeError) as error:
            raise InputError(f"{role} cannot be shared: {error}") from error
        shape = tensor.shape[: tensor.n_dimensions]
        if (tensor.code, tensor.bits, tensor.lanes) != _FLOAT32 or len(shape) not in (1, 2):
            raise InputError(f"On a GPU, {role} must be a matrix of float32. Convert it there.")
        n_rows, width = [*shape, 1][:2]
        strides = tensor.strides[: len(shape)] if tensor.strides and n_rows else []
        if any(
            size > 1 and stride != expected
            for size, stride, expected in zip(shape, strides, (width, 1), strict=False)
        ):
            raise InputError(
                f"On a GPU, {role} must lie row by row. Use contiguous() or ascontiguousarray."
            )
        address = (tensor.data or 0) + tensor.byte_offset
        return cls(address, n_rows, width, tensor.device_index, capsule)

    def chunks(self, most_rows: int) -> Iterator[tuple[int, int]]:
        """Yield the address and the row count of each chunk of at most `most_rows` rows."""
        for start in range(0, self.n_rows, most_rows):
            yield self.address + 4 * self.width * start, min(most_rows, self.n_rows - start)
