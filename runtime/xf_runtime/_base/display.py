"""Tables and progress bars for people to read."""

import logging
import multiprocessing
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from xf_runtime._base.errors import printable

_SECONDS_BETWEEN_BARS_IN_A_LOG = 5
_shows_progress = ContextVar[bool]("shows_progress")


def format_table(rows: Sequence[Sequence[object]]) -> str:
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


@contextmanager
def showing_progress(verbose: bool | None) -> Iterator[None]:
    """Show or hide the block's progress bars. With None, show them where a person is watching."""
    token = _shows_progress.set(_is_watched() if verbose is None else bool(verbose))
    try:
        yield
    finally:
        _shows_progress.reset(token)


def _is_watched() -> bool:
    """Return whether this is the main thread of a terminal or a notebook, and not a worker."""
    is_worker = multiprocessing.parent_process() or threading.current_thread().name != "MainThread"
    is_notebook = type(sys.stderr).__module__.startswith("ipykernel")
    return not is_worker and (is_notebook or _is_terminal())


def _is_terminal() -> bool:
    return sys.stderr is not None and sys.stderr.isatty()


@contextmanager
def progress_bar(logger: logging.Logger, **style: Any) -> Iterator[Any]:
    """Yield a tqdm bar on standard error, or None if none is wanted.

    Outside `showing_progress`, one is wanted on a terminal if `logger` is not quiet.
    """
    if not _shows_progress.get(logger.isEnabledFor(logging.INFO) and _is_terminal()):
        yield None
        return
    from tqdm import tqdm

    seconds = 0.1 if _is_watched() else _SECONDS_BETWEEN_BARS_IN_A_LOG
    with tqdm(leave=False, dynamic_ncols=True, mininterval=seconds, **style) as bar:
        yield bar
