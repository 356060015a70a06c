"""A stand-in for the CUDA driver, whose device memory is the host's.

It proves only that our calls are well-formed, in order, and undone. Each call goes first to the
real binding, which checks its arguments and then finds no driver. onnxruntime does the sums.
"""

import ctypes
import threading
from collections import Counter
from contextlib import suppress
from functools import partial
from itertools import count

import numpy as np
from cuda.bindings import driver

from xf_export._onnx.verify import evaluator

PAIRS = {
    "cuMemAlloc": "cuMemFree",
    "cuMemHostAlloc": "cuMemFreeHost",
    "cuStreamCreate": "cuStreamDestroy",
    "cuModuleLoadData": "cuModuleUnload",
    "cuDevicePrimaryCtxRetain": "cuDevicePrimaryCtxRelease",
    "cuCtxPushCurrent": "cuCtxPopCurrent",
}
NEED_A_CONTEXT = ("cuMem", "cuStream", "cuModule", "cuFunc", "cuLaunch", "cuCtxSynchronize")


class FakeGpu:
    def __init__(self, monkeypatch, graph, arch=90):
        self.calls, self.failing, self.launches = Counter(), None, []
        self._schema, self._run = graph.card.schema, evaluator(graph.content)
        self._memory, self._queued, self._handles = {}, {}, count(1)
        self._thread, self._lock = threading.local(), threading.Lock()
        major = driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR
        answers = {
            "cuInit": None,
            "cuDeviceGetCount": lambda: 1,
            "cuDeviceGet": driver.CUdevice,
            "cuDeviceGetName": lambda *_: b"Fake GPU\0\0",
            "cuDeviceGetAttribute": lambda name, _: arch // 10 if name == major else arch % 10,
            "cuDevicePrimaryCtxRetain": lambda _: driver.CUcontext(1),
            "cuCtxPushCurrent": lambda _: setattr(self._thread, "is_current", True),
            "cuCtxPopCurrent": lambda: setattr(self._thread, "is_current", False),
            "cuMemGetInfo": lambda: [2**30, 2**31],
            "cuMemAlloc": lambda size: driver.CUdeviceptr(self._allocate(size)),
            "cuMemHostAlloc": lambda size, _: self._allocate(size),
            "cuStreamCreate": lambda _: driver.CUstream(next(self._handles)),
            "cuModuleLoadData": lambda _: driver.CUmodule(1),
            "cuModuleGetFunction": lambda *_: driver.CUfunction(1),
            "cuMemcpyHtoD": self._copy,
            "cuMemcpyHtoDAsync": lambda *given: self.queue(given[3], self._copy, *given[:3]),
            "cuMemcpyDtoHAsync": lambda *given: self.queue(given[3], self._copy, *given[:3]),
            "cuLaunchKernel": self._launch,
            "cuStreamSynchronize": self._synchronise,
            "cuFuncSetAttribute": None,
            "cuCtxSynchronize": None,
        }
        for name, answer in (dict.fromkeys(PAIRS.values()) | answers).items():
            monkeypatch.setattr(
                driver, name, partial(self._call, name, getattr(driver, name), answer)
            )

    @property
    def leaks(self):
        return [made for made, freed in PAIRS.items() if self.calls[made] != self.calls[freed]]

    def queue(self, stream, work, *arguments):
        """As on a GPU, nothing has happened until the stream is waited for."""
        self._queued.setdefault(int(stream), []).append(partial(work, *arguments))

    def compute(self, n_rows, numbers, codes, outputs):
        schema = self._schema
        feeds = {
            "numbers": self._array(numbers, (n_rows, schema.n_numbers), np.float32),
            "codes": self._array(codes, (n_rows, len(schema.categorical)), np.int32),
        }
        self._array(outputs, (n_rows, schema.task.width), np.float32)[:] = self._run(feeds)

    def read(self, address, size):
        start = max(start for start in self._memory if start <= address)
        return self._memory[start][address - start :][:size].tobytes()

    def _call(self, name, real, answer, *arguments):
        with suppress(RuntimeError):
            real(*arguments)
        assert not name.startswith(NEED_A_CONTEXT) or getattr(self._thread, "is_current", False)
        if name == self.failing:
            return (driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY, None)
        with self._lock:
            self.calls[name] += 1
        result = answer(*arguments) if answer else None
        return (driver.CUresult.CUDA_SUCCESS, *(result if isinstance(result, list) else [result]))

    def _allocate(self, size):
        memory = np.zeros(size, np.uint8)
        self._memory[memory.ctypes.data] = memory
        return memory.ctypes.data

    def _array(self, address, shape, dtype):
        return np.ndarray(shape, dtype, self._memory[address])  # which refuses to overrun

    def _copy(self, destination, source, size):
        ctypes.memmove(self._array(destination, size, np.uint8).ctypes.data, source, size)

    def _launch(self, function, *arguments):
        *shape, stream, (values, types), _ = arguments
        assert len(values) == len(types) == 9
        self.weight_addresses = values[3:6]
        self.launches.append((values[6], *shape))
        self.queue(stream, self.compute, values[6], *values[:3])

    def _synchronise(self, stream):
        for work in self._queued.pop(int(stream), []):
            work()
