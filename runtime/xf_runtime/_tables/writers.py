"""Results written batch by batch, in the format that the output's name says."""

import ctypes
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, redirect_stdout
from functools import partial
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from xf_runtime._base import STANDARD_STREAM, InputError, atomic_write, temporary_file
from xf_runtime._tables.databases import DatabaseTable
from xf_runtime._tables.finding import FORMATS, TEXT_FORMATS
from xf_runtime._tables.formulas import Formulas
from xf_runtime._tables.kept import cast_exactly, widest_type
from xf_runtime._tables.streams import compressed, suffixes
from xf_runtime._tables.text_writers import DelimitedWriter, write_json_lines

Write = Callable[[pa.Table], None]

_TEXT = (pa.string(), pa.large_string())


def output_format(path: Path | DatabaseTable) -> str:
    if isinstance(path, DatabaseTable):
        return "database"
    if path == STANDARD_STREAM or (not path.suffix and path.exists() and not path.is_file()):
        return "csv"
    suffix, compression = suffixes(path)
    found = FORMATS.get(suffix)
    if found in (None, "xlsx") or (compression and found not in TEXT_FORMATS):
        raise InputError(
            f"{path}: the output's name must end in .csv, .tsv, .jsonl (each may add .gz, .bz2, "
            ".xz, .zst or .zip), .parquet or .arrow."
        )
    return str(found)


@contextmanager
def _exclusive_stdout() -> Iterator[IO[bytes]]:
    """Yield standard output. Meanwhile, what any library prints goes to standard error."""
    sys.stdout.flush()
    with ExitStack() as stack:
        stream: IO[bytes] = sys.stdout.buffer
        if sys.stdout is sys.__stdout__:
            stream = stack.enter_context(os.fdopen(os.dup(1), "wb"))
            stack.callback(os.dup2, stream.fileno(), 1)
            os.dup2(2, 1)
            if os.name == "posix":  # flush C's buffer while it still goes to standard error
                stack.callback(ctypes.CDLL(None).fflush, None)
        stack.enter_context(redirect_stdout(sys.stderr))
        yield stream
        stream.flush()


@contextmanager
def _standard_output(hold_back: bool) -> Iterator[IO[bytes]]:
    try:
        with (
            _exclusive_stdout() as stream,
            temporary_file() if hold_back else nullcontext(stream) as spool,
        ):
            yield spool
            if hold_back:
                spool.seek(0)
                shutil.copyfileobj(spool, stream)
    except OSError as error:
        error.filename = error.filename or "standard output"
        raise


@contextmanager
def open_output(
    path: Path | DatabaseTable, *, hold_back: bool = False, formulas: Formulas | None = None
) -> Iterator[Write]:
    """Yield a function that writes tables. A file takes its name only if the block succeeds.

    Standard output cannot be taken back, so with `hold_back` it gets nothing until then.
    """
    if isinstance(path, DatabaseTable):
        with _spooled(path) as write:
            yield write
        return
    file_format = output_format(path)
    target = _standard_output(hold_back) if path == STANDARD_STREAM else atomic_write(path)
    with target as raw, compressed(raw, path, "w") as stream:
        if file_format == "csv":
            delimiter = "\t" if suffixes(path)[0] in (".tsv", ".tab") else ","
            yield DelimitedWriter(stream, delimiter, formulas or Formulas())
        elif file_format == "jsonl":
            yield partial(write_json_lines, stream)
        else:
            with _Columnar(stream, file_format) as write:
                yield write


@contextmanager
def _spooled(table: DatabaseTable) -> Iterator[Write]:
    """Yield a function that spools results to a temporary file, and load that file at the end.

    That keeps the database's transaction short.
    """
    with temporary_file() as spool:
        with _Columnar(spool, "arrow") as columnar:

            def write(rows: pa.Table) -> None:
                table.storable(rows)  # to refuse a value as soon as it shows
                columnar(rows)

            yield write
        file = pa.ipc.open_file(spool)
        table.write(file.schema, map(file.get_batch, range(file.num_record_batches)))


class _Columnar:
    """A writer of Parquet or Arrow IPC, in types that hold all the rows of the first row group."""

    # Row groups are few and large, since each one's metadata stays in memory until the end.
    _GROUP_BYTES = 2**23
    _COLUMN_BYTES = 2**15

    def __init__(self, stream: IO[bytes], file_format: str) -> None:
        self._stream = stream
        self._is_ipc = file_format == "arrow"
        self._writer: Any = None
        self._waiting: list[pa.Table] = []
        self._waiting_bytes = 0

    def __enter__(self) -> Write:
        return self._write

    def __exit__(self, error_type: type[BaseException] | None, *details: object) -> None:
        try:
            if error_type is None:
                self._flush()
        finally:
            if self._writer is not None:
                self._writer.close()

    def _write(self, table: pa.Table) -> None:
        self._waiting.append(table)
        self._waiting_bytes += table.nbytes
        if self._waiting_bytes > max(self._GROUP_BYTES, self._COLUMN_BYTES * table.num_columns):
            self._flush()

    def _flush(self) -> None:
        if not self._waiting:
            return
        if self._writer is None:
            self._open()
        tables = (
            pa.table(list(map(cast_exactly, table.columns, self._schema)), schema=self._schema)
            for table in self._waiting
        )
        self._writer.write_table(pa.concat_tables(tables))
        self._waiting, self._waiting_bytes = [], 0

    def _open(self) -> None:
        import pyarrow.parquet as pq

        names = self._waiting[0].column_names
        types = [widest_type([table[name] for table in self._waiting]) for name in names]
        for i, kind in enumerate(types):
            # An IPC file allows one dictionary for a column, and Parquet keeps only those of text.
            if pa.types.is_dictionary(kind) and (self._is_ipc or kind.value_type not in _TEXT):
                types[i] = kind.value_type
        self._schema = pa.schema(zip(names, types, strict=True))
        if self._is_ipc:
            self._writer = pa.ipc.new_file(self._stream, self._schema)
            return
        # Floats seldom repeat, and looking for repeats takes most of the time.
        repeating = [field.name for field in self._schema if not pa.types.is_floating(field.type)]
        self._writer = pq.ParquetWriter(self._stream, self._schema, use_dictionary=repeating)
