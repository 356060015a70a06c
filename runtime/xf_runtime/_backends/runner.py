"""Choosing a backend, checking it against the probes, and running it over any number of rows."""

import logging
import os
import queue
import weakref
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, Literal

import numpy as np

from xf_runtime._backends.gpu import query_driver
from xf_runtime._backends.native import Kernel, NativeBackend
from xf_runtime._backends.table import BACKENDS, Backend
from xf_runtime._base import (
    BackendError,
    Encoded,
    ExcelFormerError,
    Floats,
    InputError,
    ModelError,
    for_each,
    opt,
)
from xf_runtime._format import Bundle

logger = logging.getLogger(__name__)

BACKEND_CHOICES = ("auto", *BACKENDS)

Devices = int | tuple[int, ...] | Literal["all"]


class Runner:
    """A started backend, with the chunking, threading and self-check that all backends share."""

    def __init__(self, bundle: Bundle, name: str, n_threads: int, device_index: Devices) -> None:
        if reason := _why_unavailable(bundle, name):
            raise BackendError(f"The {name} backend cannot be used. {reason}")
        self.name, self.device = name, BACKENDS[name].device
        self.precision = bundle.precision_on(name)
        self._n_outputs = bundle.graph.card.task.width
        self._users: list[int] = []  # process ids, since a forked child inherits this list
        self._is_closed = False
        self.backends: dict[int, Backend] = {}
        """The backend on each GPU, by its index. A CPU backend has the index 0."""
        with ExitStack() as stack:
            for index in _indices(device_index) if self.device == "gpu" else [0]:
                self.backends[index] = backend = _start_backend(bundle, name, n_threads, index)
                stack.callback(backend.close)
                bundle.graph.card.probes.replay(
                    partial(self._run, [backend], backend.run),
                    precision=self.precision,
                    task=bundle.graph.card.task,
                    subject=f"{bundle.engines.get(name, bundle.graph).name} on the {name} backend",
                    batch_sizes=[1],
                )
            self._free = weakref.finalize(self, stack.pop_all().close)
        self.hardware = ", ".join(backend.hardware for backend in self.backends.values())
        self.concurrency = sum(backend.concurrency for backend in self.backends.values())
        self._idle = queue.SimpleQueue[int]()
        for _ in range(backend.concurrency if len(self.backends) > 1 else 0):
            for index in self.backends:
                self._idle.put(index)

    def __enter__(self) -> None:
        """Keep the backend until the block ends, even if `close` is called meanwhile."""
        self._users.append(os.getpid())
        if self._is_closed:
            self.__exit__()
            raise ExcelFormerError("This predictor has been closed.")

    def __exit__(self, *exception: object) -> None:
        with suppress(ValueError):
            self._users.remove(os.getpid())
        if self._is_closed:
            self.close()

    def close(self) -> None:
        """Free the backends once no thread is using them.

        This is not left to the garbage collector, since a traceback may keep the runner alive.
        """
        self._is_closed = True
        if os.getpid() not in self._users:
            self._free()
            self.backends = {}

    def run(self, rows: Encoded) -> Floats:
        backends = list(self.backends.values())
        return self._run(
            backends, self._run_on_idle_gpu if len(backends) > 1 else backends[0].run, rows
        )

    @property
    def kernel(self) -> Kernel | None:
        """The native kernel, if that is the backend."""
        backend = self.backends.get(0)
        return backend.kernel if isinstance(backend, NativeBackend) else None

    def checked(self, outputs: Floats) -> Floats:
        if not np.isfinite(outputs).all():
            raise ModelError(
                f"The {self.name} backend, in {self.precision}, gave a prediction that is not a "
                "number. Score the table on the cpu backend in fp32."
            )
        return outputs

    def _run_on_idle_gpu(self, rows: Encoded) -> Floats:
        """Run one chunk on the first GPU that is idle, so that a faster GPU takes more chunks."""
        index = self._idle.get()
        try:
            return self.backends[index].run(rows)
        finally:
            self._idle.put(index)

    def _run(
        self, backends: list[Backend], run: Callable[[Encoded], Floats], rows: Encoded
    ) -> Floats:
        size = min(backend.chunk_rows for backend in backends)
        if 0 < len(rows) <= size:
            return run(rows)
        outputs = np.empty((len(rows), self._n_outputs), np.float32)

        def run_chunk(start: int) -> None:
            outputs[start : start + size] = run(rows[start : start + size])

        n_threads = sum(backend.concurrency for backend in backends)
        for_each(run_chunk, range(0, len(rows), size), n_threads)
        return outputs


def read_devices(given: Any) -> Devices:
    """Parse a choice of GPUs: an index, several in a list or between commas, or "all"."""
    words = given if isinstance(given, list | tuple) else str(given).split(",")
    names = [str(word).strip() for word in words]
    if names == ["all"]:
        return "all"
    if not names or not all(map(str.isdecimal, names)) or len(set(map(int, names))) < len(names):
        raise InputError(
            f"{opt.device_index} takes 0, different ones such as 0,1, or all; got {given!r}."
        )
    return tuple(map(int, names)) if len(names) > 1 else int(names[0])


def _indices(devices: Devices) -> Sequence[int]:
    if isinstance(devices, str):
        return range(max(len(query_driver().devices), 1))
    return [devices] if isinstance(devices, int) else devices


def _start_backend(bundle: Bundle, name: str, n_threads: int, index: int) -> Backend:
    try:
        return BACKENDS[name].backend(bundle, n_threads, index)
    except Exception as error:  # a half-installed library may raise anything
        if isinstance(error, ExcelFormerError) or BACKENDS[name].device == "cpu":
            raise
        raise BackendError(
            f"The {name} backend could not start: {error!r}. Run xf-inspect --doctor."
        ) from error


def _why_unavailable(bundle: Bundle, name: str) -> str | None:
    entry, precision = BACKENDS[name], bundle.precision_on(name)
    if reason := entry.backend.why_unavailable(bundle):
        return reason
    if precision not in entry.precisions:
        others = " or ".join(other for other, e in BACKENDS.items() if precision in e.precisions)
        return f"{precision} is for the {others} backend only, not {name}."
    return None


def gpu_backends(bundle: Bundle) -> list[str]:
    """Return the GPU backends that are set up for this model on this machine, the best first."""
    return [
        name
        for name, entry in BACKENDS.items()
        if entry.device == "gpu" and not _why_unavailable(bundle, name)
    ]


def choose_runner(
    bundle: Bundle, backend: str, n_threads: int, device_index: Devices, *, gpu: bool = True
) -> tuple[Runner, dict[str, str]]:
    """Return a runner, and the reason why `auto` passed over each faster backend."""
    if backend != "auto":
        return Runner(bundle, backend, n_threads, device_index), {}
    names = [name for name, entry in BACKENDS.items() if gpu or entry.device == "cpu"]
    unavailable = {name: _why_unavailable(bundle, name) for name in names}
    last = next((name for name in reversed(names) if not unavailable[name]), None)
    passed_over: dict[str, str] = {}
    for name in names:
        if reason := unavailable[name]:
            # Falling back to a slower CPU backend is worth a message. An unused GPU backend is not.
            level = logging.INFO if BACKENDS[name].device == "cpu" and last else logging.DEBUG
            level = logging.WARNING if name in bundle.unusable else level
        else:
            try:
                return Runner(bundle, name, n_threads, device_index), passed_over
            except ExcelFormerError as error:
                if name == last:
                    raise
                reason, level = str(error), logging.WARNING
        passed_over[name] = reason
        logger.log(level, "Passed over the %s backend: %s", name, reason)
    reasons = (
        f"\n  {name}: {passed_over[name]}" for name in names if BACKENDS[name].device == "cpu"
    )
    raise BackendError(f"No backend can score {bundle.graph.name}.{''.join(reasons)}")
