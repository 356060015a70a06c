"""Keeps a fork from happening in the middle of another thread's scoring.

A child inherits every lock that is held, in Arrow and onnxruntime too, but not the thread that
would release it.
"""

import os
import threading
from functools import cache

_LONGEST_WAIT = 30  # seconds. A batch takes far less, and a fork must not wait for ever.


class ForkGate:
    """A context manager that a fork waits for other threads to leave. It must not be nested."""

    def __init__(self) -> None:
        self._reset()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(
                before=self._close, after_in_parent=self._open, after_in_child=self._reset
            )

    def _reset(self) -> None:
        self._entry_lock = threading.Lock()
        self._thread_exited = threading.Condition()
        self._inside: set[int] = set()

    def __enter__(self) -> None:
        with self._entry_lock:
            self._inside.add(threading.get_ident())

    def __exit__(self, *exception: object) -> None:
        self._inside.discard(threading.get_ident())
        if self._entry_lock.locked():
            with self._thread_exited:
                self._thread_exited.notify_all()

    def _close(self) -> None:
        self._entry_lock.acquire()
        with self._thread_exited:
            self._thread_exited.wait_for(
                lambda: self._inside <= {threading.get_ident()}, _LONGEST_WAIT
            )

    def _open(self) -> None:
        self._entry_lock.release()


@cache
def fork_gate() -> ForkGate:
    """Return the process's one gate, made on first use so that an import registers nothing."""
    return ForkGate()
