"""One GPU, through the CUDA driver. Every call is checked, and `close` frees every resource."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from xf_runtime._base import BackendError, NoDeviceError, gpu_failure, require_extra


class Device:
    def __init__(self, index: int, extra: str) -> None:
        require_extra(extra, "cuda", "cuda.bindings", purpose="Using a GPU")
        from cuda.bindings import driver

        self.driver = driver
        try:
            self.call("cuInit", 0)
        except (RuntimeError, BackendError) as error:  # with no driver, the binding itself raises
            raise NoDeviceError(
                "No NVIDIA GPU was found. Check the driver with nvidia-smi, and that "
                f"CUDA_VISIBLE_DEVICES does not hide it. CUDA said: {error}"
            ) from error
        if not 0 <= index < (count := self.call("cuDeviceGetCount")):
            raise NoDeviceError(f"There is no GPU {index}: this machine has {count}.")
        handle = self.call("cuDeviceGet", index)
        self.name: str = self.call("cuDeviceGetName", 256, handle).split(b"\0")[0].decode()
        attributes = driver.CUdevice_attribute
        major, minor = (
            self.call("cuDeviceGetAttribute", attribute, handle)
            for attribute in (
                attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
            )
        )
        self.arch: int = 10 * major + minor
        self._handle = handle
        self._context = self.call("cuDevicePrimaryCtxRetain", handle)
        self._process = os.getpid()
        self._resources = ExitStack()

    def call(self, function: str, *arguments: Any) -> Any:
        """Call the driver, and return its one result, or a list of several."""
        status, *results = getattr(self.driver, function)(*arguments)
        if status != self.driver.CUresult.CUDA_SUCCESS:
            raise gpu_failure(f"{function} failed with {status.name}.")
        return results[0] if len(results) == 1 else results

    @contextmanager
    def current(self) -> Iterator[None]:
        """Make this GPU the calling thread's current device, and restore the previous one after."""
        if os.getpid() != self._process:
            raise BackendError("CUDA does not survive a fork. Start workers with 'spawn'.")
        self.call("cuCtxPushCurrent", self._context)
        try:
            yield
        finally:
            self.call("cuCtxPopCurrent")

    def create(self, constructor: str, destructor: str, *arguments: Any) -> Any:
        """Create a resource that lasts until `close`."""
        resource = self.call(constructor, *arguments)
        self._resources.callback(self.call, destructor, resource)
        return resource

    def allocate(self, n_bytes: int) -> int:
        """Allocate device memory, aligned to 256 bytes, and return its address."""
        return int(self.create("cuMemAlloc", "cuMemFree", max(n_bytes, 1)))

    def pinned(self, shape: tuple[int, int], dtype: DTypeLike) -> NDArray[Any]:
        """Return a page-locked host array for asynchronous copies. It is invalid after `close`."""
        n_bytes = shape[0] * shape[1] * np.dtype(dtype).itemsize
        address = int(self.create("cuMemHostAlloc", "cuMemFreeHost", n_bytes, 0))
        return np.ndarray(shape, dtype, (ctypes.c_byte * n_bytes).from_address(address))  # type: ignore[arg-type]

    def stream(self) -> Any:
        flags = self.driver.CUstream_flags.CU_STREAM_NON_BLOCKING
        return self.create("cuStreamCreate", "cuStreamDestroy", int(flags))

    def free_bytes(self) -> int:
        return int(self.call("cuMemGetInfo")[0])

    def close(self) -> None:
        if self._context is None or os.getpid() != self._process:
            return
        try:
            with self.current():
                self._resources.close()
        finally:
            self._context = None
            self.call("cuDevicePrimaryCtxRelease", self._handle)
