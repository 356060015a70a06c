"""A backend chosen, checked against the probes, and run over any number of rows."""

import logging
import os
import queue
import weakref
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, Literal

import numpy as np

from xf_runtime._backends.gpu import ask_driver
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
    """Chunking, threading and the self-check, the same above every backend."""

    def __init__(self, bundle: Bundle, name: str, n_threads: int, device_index: Devices) -> None:
        if reason := _why_unavailable(bundle, name):
            raise BackendError(f"The {name} backend cannot be used. {reason}")
        self.name, self.device = name, BACKENDS[name].device
        self.precision = bundle.precision_on(name)
        self._n_outputs = bundle.graph.card.task.width
        self._users: list[int] = []  # a process's id for each, as a child inherits its parent's
        self._is_closed = False
        self.backends: dict[int, Backend] = {}
        """By the index of the GPU. A processor has one."""
        with ExitStack() as stack:
            for index in _indices(device_index) if self.device == "gpu" else [0]:
                self.backends[index] = backend = _started(bundle, name, n_threads, index)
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
        """Not left to the collector, since a traceback may keep this object for long."""
        self._is_closed = True
        if os.getpid() not in self._users:
            self._free()
            self.backends = {}

    def run(self, rows: Encoded) -> Floats:
        backends = list(self.backends.values())
        return self._run(backends, self._on_any if len(backends) > 1 else backends[0].run, rows)

    def checked(self, outputs: Floats) -> Floats:
        if not np.isfinite(outputs).all():
            raise ModelError(
                f"The {self.name} backend, in {self.precision}, gave a prediction that is not a "
                "number. Score the table on the cpu backend in fp32."
            )
        return outputs

    def _on_any(self, rows: Encoded) -> Floats:
        """On whichever GPU first has room, so that a faster one takes more."""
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

        for_each(run_chunk, range(0, len(rows), size), sum(own.concurrency for own in backends))
        return outputs


def read_devices(given: Any) -> Devices:
    """From an index, several in a list or with commas between them, or "all"."""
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
        return range(max(len(ask_driver().devices), 1))
    return [devices] if isinstance(devices, int) else devices


def _started(bundle: Bundle, name: str, n_threads: int, index: int) -> Backend:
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
    """Those that have been set up for this model here, by rank."""
    return [
        name
        for name, e in BACKENDS.items()
        if e.device == "gpu" and not _why_unavailable(bundle, name)
    ]


def choose_runner(
    bundle: Bundle, backend: str, n_threads: int, device_index: Devices, *, gpu: bool = True
) -> tuple[Runner, dict[str, str]]:
    """The runner, and the reason why `auto` passed over each faster backend."""
    if backend != "auto":
        return Runner(bundle, backend, n_threads, device_index), {}
    names = [name for name, entry in BACKENDS.items() if gpu or entry.device == "cpu"]
    unavailable = {name: _why_unavailable(bundle, name) for name in names}
    last = next((name for name in reversed(names) if not unavailable[name]), None)
    passed_over: dict[str, str] = {}
    for name in names:
        if reason := unavailable[name]:
            # A GPU that nobody set up is no news, but a slower way to use the processor is.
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
