"""Tables and progress bars for people to read."""

import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from xf_runtime._base.errors import printable


def format_table(rows: Sequence[Sequence[object]]) -> str:
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


@contextmanager
def progress_bar(logger: logging.Logger, **style: Any) -> Iterator[Any]:
    """Yield a tqdm bar on standard error, or None if that is no terminal or `logger` is quiet."""
    if not (logger.isEnabledFor(logging.INFO) and sys.stderr.isatty()):
        yield None
        return
    from tqdm import tqdm

    with tqdm(leave=False, dynamic_ncols=True, **style) as bar:
        yield bar
