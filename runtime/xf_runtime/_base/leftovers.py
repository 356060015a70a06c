"""What must be undone if the process has to end before it can unwind."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

_cleanups: list[Callable[[], None]] = []


@contextmanager
def registered_cleanup(undo: Callable[[], None]) -> Iterator[None]:
    """Call `undo` after the block, or from `run_cleanups` if that comes first."""
    _cleanups.append(undo)
    try:
        yield
    finally:
        undo()
        _cleanups.remove(undo)


def run_cleanups() -> None:
    for undo in _cleanups[::-1]:
        with suppress(OSError):
            undo()
