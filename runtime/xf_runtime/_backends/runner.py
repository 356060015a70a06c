"""A backend chosen, checked against the probes, and run over any number of rows."""

import logging
import os
import weakref
from contextlib import suppress

import numpy as np

from xf_runtime._backends.table import BACKENDS
from xf_runtime._base import BackendError, Encoded, ExcelFormerError, Floats, for_each
from xf_runtime._format import Bundle

logger = logging.getLogger(__name__)

BACKEND_CHOICES = ("auto", *BACKENDS)


class Runner:
    """Chunking, threading and the self-check, the same above every backend."""

    def __init__(self, bundle: Bundle, name: str, n_threads: int, device_index: int) -> None:
        if reason := _why_unavailable(bundle, name):
            raise BackendError(f"The {name} backend cannot be used. {reason}")
        card = bundle.graph.card
        self.name, self.device = name, BACKENDS[name].device
        self.precision = bundle.precision_on(name)
        self.backend = BACKENDS[name].backend(bundle, n_threads, device_index)
        self._n_outputs = card.outputs.width
        self._users: list[int] = []  # a process's id for each, as a child inherits its parent's
        self._is_closed = False
        self._free = weakref.finalize(self, self.backend.close)
        card.probes.replay(
            self.run,
            precision=self.precision,
            kind=card.outputs,
            subject=f"{bundle.engines.get(name, bundle.graph).name} on the {name} backend",
            batch_sizes=[1],
        )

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
            vars(self).pop("backend", None)

    def run(self, rows: Encoded) -> Floats:
        backend = self.backend
        if 0 < len(rows) <= backend.chunk_rows:
            return backend.run(rows)
        outputs = np.empty((len(rows), self._n_outputs), np.float32)

        def run_chunk(start: int) -> None:
            chunk = slice(start, start + backend.chunk_rows)
            outputs[chunk] = backend.run(rows[chunk])

        for_each(run_chunk, range(0, len(rows), backend.chunk_rows), backend.concurrency)
        return outputs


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
    bundle: Bundle, backend: str, n_threads: int, device_index: int, *, gpu: bool = True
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
