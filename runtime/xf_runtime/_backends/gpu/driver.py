"""Facts about NVIDIA's driver, read through ctypes since no CUDA binding may be installed."""

import ctypes
import sys
from dataclasses import dataclass

from xf_runtime._base import NoDeviceError

_CAPABILITY = (75, 76)  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR and _MINOR


@dataclass(frozen=True)
class Driver:
    cuda: int
    """The latest CUDA version that the driver supports, such as 12080 for 12.8."""
    devices: list[str]


def query_driver() -> Driver:
    try:
        library = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        raise NoDeviceError("No NVIDIA GPU was found: there is no driver.") from None

    def read_int(function: str, *arguments: int) -> int:
        result = ctypes.c_int()
        check(getattr(library, function)(ctypes.byref(result), *arguments))
        return result.value

    def check(status: int) -> None:
        if status:
            raise NoDeviceError(f"No NVIDIA GPU was found: the driver gave error {status}.")

    def describe(index: int) -> str:
        device, name = read_int("cuDeviceGet", index), ctypes.create_string_buffer(256)
        check(library.cuDeviceGetName(name, len(name), device))
        major, minor = (
            read_int("cuDeviceGetAttribute", attribute, device) for attribute in _CAPABILITY
        )
        return f"{name.value.decode()} (sm_{major}{minor})"

    check(library.cuInit(0))
    return Driver(
        read_int("cuDriverGetVersion"), list(map(describe, range(read_int("cuDeviceGetCount"))))
    )
