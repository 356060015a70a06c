"""The one way in for files: each is read to batches of the requested columns."""

import importlib
import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from xf_runtime._base import (
    MAX_CELL_BYTES,
    STANDARD_STREAM,
    Database,
    InputError,
    Place,
    StorePath,
    fingerprint,
    opt,
)
from xf_runtime._tables.batch import Batch, ReadOptions, Request
from xf_runtime._tables.finding import format_of, partitions
from xf_runtime._tables.objects import as_shown
from xf_runtime._tables.streams import READ_ERRORS

logger = logging.getLogger(__name__)

# Imported on first use: a job that reads CSV should not wait for Parquet's libraries to load.
_READERS = {
    "csv": ("delimited", "read"),
    "parquet": ("columnar", "read_parquet"),
    "arrow": ("columnar", "read_ipc"),
    "jsonl": ("json_lines", "read"),
    "xlsx": ("workbook", "read"),
    "delta": ("delta", "read"),
    "database": ("databases", "read"),
}


def read_files(files: Iterable[Place], request: Request, options: ReadOptions) -> Iterator[Batch]:
    """Yield at least one batch for each file, with the columns under their requested names."""
    for path in files:
        name = "standard input" if path == STANDARD_STREAM else str(path)
        if (options.query is None) == isinstance(path, Database):
            raise InputError(
                f"{opt.query} goes with a database, and a database with {opt.query}; got {name}."
            )
        source = options.source(name, is_whole=True, partitions=partitions(path))
        with _translating_errors(path, name):
            module, function = _READERS[format_of(path)]
            read = getattr(importlib.import_module(f"{__package__}.{module}"), function)
            for batch in read(path, source, request, options):
                _check_cell_sizes(batch)
                yield _with_partitions(batch) if source.from_partitions else batch
        if source.empty_rows:
            logger.warning("%s: passed over %d empty rows.", source.name, source.empty_rows)


@contextmanager
def _translating_errors(path: Place, name: str) -> Iterator[None]:
    if isinstance(path, Database) or format_of(path) == "delta":
        yield  # these readers translate their own errors
        return
    before = fingerprint(path, as_listed=True)
    changed = InputError(f"{name} changed while it was read. Run again once it is complete.")
    try:
        with path.reaching() if isinstance(path, StorePath) else nullcontext():
            yield
    except MemoryError:  # Arrow's is also among the READ_ERRORS
        raise
    except PermissionError as error:
        raise InputError(f"{name} cannot be read: permission denied.") from error
    except (InputError, *READ_ERRORS) as error:
        if fingerprint(path) != before:
            raise changed from error
        if isinstance(error, InputError):
            raise
        raise InputError(
            f"{name} is damaged, truncated, or not in the format that its name says: "
            f"{str(error).splitlines()[0] if str(error) else type(error).__name__}"
        ) from error
    if fingerprint(path) != before:
        raise changed


def _with_partitions(batch: Batch) -> Batch:
    table = batch.table
    for name, value in batch.source.from_partitions.items():
        table = table.append_column(name, pa.repeat(pa.scalar(value, pa.string()), len(table)))
    return replace(batch, table=table.select([name for name in table.column_names if name]))


def _check_cell_sizes(batch: Batch) -> None:
    columns = map(as_shown, batch.table.columns)
    for name, column in zip(batch.table.column_names, columns, strict=True):
        is_text = pa.types.is_string(column.type) or pa.types.is_large_string(column.type)
        if is_text and column.nbytes > MAX_CELL_BYTES:
            row = pc.index(pc.greater(pc.binary_length(column), MAX_CELL_BYTES), True).as_py()
            if row >= 0:
                raise InputError(
                    f"{batch.place(row, name)}: the cell is past the limit of "
                    f"{MAX_CELL_BYTES // 2**20} MiB. Shorten it, or remove the column."
                )
