"""The `tensorrt` backend: a built engine, called directly."""

from typing import Any

from xf_runtime._backends.gpu.device import Device
from xf_runtime._backends.gpu.dlpack import DeviceMatrix
from xf_runtime._backends.gpu.lanes import N_LANES, Enqueue, Lanes, rows_that_fit
from xf_runtime._backends.gpu.tensorrt_library import EXTRAS, load_library
from xf_runtime._base import BackendError, Encoded, Floats
from xf_runtime._format import Bundle


class TensorRTBackend:
    concurrency = N_LANES

    def __init__(self, bundle: Bundle, n_threads: int, device_index: int) -> None:
        engine = bundle.engines["tensorrt"]
        schema = bundle.graph.card.schema
        record = engine.record
        self._library = library = load_library(record.library)
        if library.version != record.library_version:
            raise BackendError(
                f"{engine.name} was built with {record.library} version {record.library_version}, "
                f"but {library.version} is installed. {engine.remedy}"
            )
        # The device comes first, since deserialising with no driver crashes the process.
        self._device = device = Device(device_index, extra=EXTRAS[record.library])
        self._schema = schema
        self._objects: list[Any] = []  # in the order made, to be destroyed in reverse
        self.hardware = device.name
        try:
            engine.require_gpu(device.name, device.arch)
            with device.current():
                runtime = self._keep(library.start("Runtime"), "start")
                self._keep(runtime.deserialize_cuda_engine(engine.content), f"load {engine.name}")
                del runtime
                self.chunk_rows = rows_that_fit(device, schema, record.max_batch)
                self.lanes = Lanes(device, schema, self.chunk_rows, self._prepare)
        except BaseException:
            self.close()
            raise

    def _keep(self, resource: Any, action: str) -> Any:
        self._objects.append(self._library.check(resource, action))
        return resource

    def _prepare(self, addresses: dict[str, int], stream: Any) -> Enqueue:
        """Give a lane its own execution context, since a context serves one stream at a time."""
        check, objects, index = self._library.check, self._objects, len(self._objects)
        self._keep(objects[1].create_execution_context(), "make an execution context")
        for name, address in addresses.items():
            check(objects[index].set_tensor_address(name, address), f"bind {name}")
        widths = {"numbers": self._schema.n_numbers, "codes": self._schema.n_categories}

        def enqueue(n_rows: int) -> None:
            context = objects[index]
            for name in widths.keys() & addresses.keys():
                check(context.set_input_shape(name, (n_rows, widths[name])), f"take {n_rows} rows")
            check(context.execute_async_v3(int(stream)), "run the engine")

        return enqueue

    @staticmethod
    def why_unavailable(bundle: Bundle) -> str | None:
        return bundle.why_no_engine("tensorrt")

    def run(self, rows: Encoded) -> Floats:
        return self.lanes.run(rows)

    def run_on_device(self, numbers: DeviceMatrix, out: DeviceMatrix | None) -> Floats | None:
        return self.lanes.run_on_device(numbers, out)

    def close(self) -> None:
        try:
            if self._objects:
                with self._device.current():
                    while self._objects:
                        self._objects.pop()
        finally:
            self._device.close()
