"""The `fused` backend: one compiled kernel, launched through the CUDA driver alone."""

import ctypes
from typing import Any

import numpy as np

from xf_runtime._backends.gpu.device import Device
from xf_runtime._backends.gpu.dlpack import DeviceMatrix
from xf_runtime._backends.gpu.lanes import N_LANES, Enqueue, Lanes, rows_that_fit
from xf_runtime._base import Encoded, Floats
from xf_runtime._format import Bundle, EngineFile

_DEFAULT_SHARED_BYTES = 48 * 1024
# Rows in and out, three buffers of weights, the number of rows, and Triton's two scratch buffers.
PARAMETER_TYPES = (*[ctypes.c_void_p] * 6, ctypes.c_int32, *[ctypes.c_void_p] * 2)


class FusedBackend:
    concurrency = N_LANES

    def __init__(self, bundle: Bundle, n_threads: int, device_index: int) -> None:
        engine = bundle.engines["fused"]
        schema = bundle.graph.card.schema
        assert engine.record.launch is not None
        self._launch = engine.record.launch
        self._output = schema.task.output_name
        self._device = device = Device(device_index, extra="cubin")
        self.hardware = device.name
        try:
            engine.require_gpu(device.name, device.arch)
            with device.current():
                self._load(engine)
                self.chunk_rows = rows_that_fit(device, schema, engine.record.max_batch)
                self.lanes = Lanes(device, schema, self.chunk_rows, self._prepare)
        except BaseException:
            self.close()
            raise

    def _load(self, engine: EngineFile) -> None:
        device, launch = self._device, self._launch
        cubin = np.frombuffer(engine.content, np.uint8)
        weights = np.frombuffer(engine.weights, np.uint8)
        module = device.create("cuModuleLoadData", "cuModuleUnload", cubin.ctypes.data)
        self._function = device.call("cuModuleGetFunction", module, launch.function.encode())
        if launch.shared_bytes > _DEFAULT_SHARED_BYTES:
            attributes = device.driver.CUfunction_attribute
            attribute = attributes.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            device.call("cuFuncSetAttribute", self._function, attribute, launch.shared_bytes)
        address = device.allocate(weights.nbytes)
        device.call("cuMemcpyHtoD", address, weights.ctypes.data, weights.nbytes)
        # That copy may return before it is done, and the lanes' streams do not wait for it.
        device.call("cuCtxSynchronize")
        self._weights = [address + offset for offset in launch.weight_offsets]

    def _prepare(self, addresses: dict[str, int], stream: Any) -> Enqueue:
        # No reference to `self`: a cycle would keep GPU memory until the next garbage collection.
        call, function, launch = self._device.call, self._function, self._launch
        rows = [addresses.get(name, 0) for name in ("numbers", "codes", self._output)]
        pointers = (*rows, *self._weights)

        def enqueue(n_rows: int) -> None:
            grid = (-(-n_rows // launch.rows_per_block), 1, 1)
            block = (launch.threads, 1, 1)
            parameters = ((*pointers, n_rows, 0, 0), PARAMETER_TYPES)
            call(
                "cuLaunchKernel",
                function,
                *grid,
                *block,
                launch.shared_bytes,
                stream,
                parameters,
                0,
            )

        return enqueue

    @staticmethod
    def why_unavailable(bundle: Bundle) -> str | None:
        return bundle.why_no_engine("fused")

    def run(self, rows: Encoded) -> Floats:
        return self.lanes.run(rows)

    def run_on_device(self, numbers: DeviceMatrix, out: DeviceMatrix | None) -> Floats | None:
        return self.lanes.run_on_device(numbers, out)

    def close(self) -> None:
        self._device.close()
