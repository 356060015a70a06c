"""Keeping a GPU busy: several chunks are in flight at once, each in its own lane.

A lane has a stream, pinned host buffers and device buffers, all allocated once. While one lane
computes, the others copy in or out, and their threads fill or empty the pinned buffers.
"""

import queue
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xf_runtime._backends.gpu.device import Device
from xf_runtime._backends.gpu.dlpack import DeviceMatrix
from xf_runtime._base import Encoded, Floats
from xf_runtime._schema import Schema

N_LANES = 3

Enqueue = Callable[[int], None]
"""A function that queues the computation of a given number of rows on a lane's stream."""
Prepare = Callable[[dict[str, int], Any], Enqueue]
"""A function that makes a lane's `Enqueue` from its buffers' addresses, by name, and its stream."""


@dataclass(frozen=True)
class Lane:
    stream: Any
    host: dict[str, NDArray[Any]]
    addresses: dict[str, int]
    enqueue: Enqueue


def _buffers(schema: Schema) -> dict[str, tuple[int, type]]:
    widths = {
        "numbers": (schema.n_numbers, np.float32),
        "codes": (schema.n_categories, np.int32),
        schema.task.output_name: (schema.task.width, np.float32),
    }
    return {name: (width, dtype) for name, (width, dtype) in widths.items() if width}


def rows_that_fit(device: Device, schema: Schema, most: int) -> int:
    """Return the chunk size at which the lanes' buffers take at most a quarter of free memory."""
    row_bytes = 4 * N_LANES * sum(width for width, _ in _buffers(schema).values())
    return max(min(most, device.free_bytes() // 4 // row_bytes), 1)


class Lanes:
    """The lanes of one GPU, which must be the current device while they are created."""

    def __init__(self, device: Device, schema: Schema, chunk_rows: int, prepare: Prepare) -> None:
        self._device = device
        self._output = schema.task.output_name
        self._output_shape = chunk_rows, schema.task.width
        self._idle: queue.SimpleQueue[Lane] = queue.SimpleQueue()
        for _ in range(N_LANES):
            host = {
                name: device.pinned((chunk_rows, width), dtype)
                for name, (width, dtype) in _buffers(schema).items()
            }
            addresses = {name: device.allocate(array.nbytes) for name, array in host.items()}
            stream = device.stream()
            self._idle.put(Lane(stream, host, addresses, prepare(addresses, stream)))

    @contextmanager
    def borrow(self) -> Iterator[Lane]:
        """Lend an idle lane. Work that the block queues on it has finished when the block ends."""
        with self._device.current():
            lane = self._idle.get()
            try:
                yield lane
            finally:  # even after a failure, nothing may still be using the lane's buffers
                try:
                    self.wait(lane)
                finally:
                    self._idle.put(lane)

    def wait(self, lane: Lane) -> None:
        self._device.call("cuStreamSynchronize", lane.stream)

    def run(self, rows: Encoded) -> Floats:
        with self.borrow() as lane:
            self._enqueue(lane, rows)
            self.wait(lane)
            return lane.host[self._output][: len(rows)].copy()

    def run_on_device(self, numbers: DeviceMatrix, out: DeviceMatrix | None) -> Floats | None:
        """Score rows on the GPU into `out`, or return the outputs on the host if `out` is None.

        The rows are copied through a lane's buffers, which are aligned and bound to the engine.
        """
        call = self._device.call
        most_rows, width = self._output_shape
        outputs = np.empty((0 if out else numbers.n_rows, width), np.float32)
        destination = out.address if out else outputs.ctypes.data
        copy_out = "cuMemcpyDtoDAsync" if out else "cuMemcpyDtoHAsync"
        with self.borrow() as lane:
            call("cuCtxSynchronize")  # the caller's own streams may still be using the arrays
            for address, n_rows in numbers.chunks(most_rows):
                n_bytes = 4 * n_rows * numbers.width
                call("cuMemcpyDtoDAsync", lane.addresses["numbers"], address, n_bytes, lane.stream)
                lane.enqueue(n_rows)
                n_bytes = 4 * n_rows * width
                call(copy_out, destination, lane.addresses[self._output], n_bytes, lane.stream)
                destination += n_bytes
        return None if out else outputs

    def _enqueue(self, lane: Lane, rows: Encoded) -> None:
        call, n_rows = self._device.call, len(rows)
        for name, array in (("numbers", rows.numbers), ("codes", rows.codes)):
            if name in lane.host:
                staged = lane.host[name][:n_rows]
                staged[:] = array
                source = staged.ctypes.data
                call("cuMemcpyHtoDAsync", lane.addresses[name], source, staged.nbytes, lane.stream)
        lane.enqueue(n_rows)
        result = lane.host[self._output][:n_rows]
        address = lane.addresses[self._output]
        call("cuMemcpyDtoHAsync", result.ctypes.data, address, result.nbytes, lane.stream)
