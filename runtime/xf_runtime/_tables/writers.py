"""Results written batch by batch, in the format that the output's name says."""

import csv
import ctypes
import io
import json
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, redirect_stdout
from functools import partial
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from xf_runtime._base import (
    STANDARD_STREAM,
    InputError,
    atomic_write,
    quoted,
    temporary_file,
)
from xf_runtime._tables.databases import DatabaseTable
from xf_runtime._tables.durations import durations_as_text
from xf_runtime._tables.finding import FORMATS, TEXT_FORMATS
from xf_runtime._tables.formulas import Formulas
from xf_runtime._tables.streams import compressed, suffixes

Write = Callable[[pa.Table], None]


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
def _ours_alone() -> Iterator[IO[bytes]]:
    """Standard output. Meanwhile, what any library prints goes to standard error."""
    sys.stdout.flush()
    with ExitStack() as stack:
        stream: IO[bytes] = sys.stdout.buffer
        if sys.stdout is sys.__stdout__:
            stream = stack.enter_context(os.fdopen(os.dup(1), "wb"))
            stack.callback(os.dup2, stream.fileno(), 1)
            os.dup2(2, 1)
            if os.name == "posix":  # C's buffer must be emptied while it still leads there
                stack.callback(ctypes.CDLL(None).fflush, None)
        stack.enter_context(redirect_stdout(sys.stderr))
        yield stream
        stream.flush()


@contextmanager
def _standard_output(hold_back: bool) -> Iterator[IO[bytes]]:
    try:
        with (
            _ours_alone() as stream,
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
    """A function to write tables with. A file takes its name only if the block succeeds.

    Standard output cannot be taken back, so with `hold_back` it gets nothing until then.
    """
    if isinstance(path, DatabaseTable):
        with _spooled(path) as write:
            yield write
        return
    file_format = output_format(path)
    target = _standard_output(hold_back) if path == STANDARD_STREAM else atomic_write(path)
    with target as raw, compressed(raw, path, "w") as stream, ExitStack() as stack:
        if file_format == "csv":
            delimiter = "\t" if suffixes(path)[0] in (".tsv", ".tab") else ","
            yield _Delimited(stream, delimiter, formulas or Formulas())
        elif file_format == "jsonl":
            yield lambda table: _write_json_lines(stream, table)
        else:
            yield _Columnar(stream, file_format, stack)


@contextmanager
def _spooled(table: DatabaseTable) -> Iterator[Write]:
    """Results wait in a temporary file until the last, so that the transaction is short."""
    with temporary_file() as spool:
        with ExitStack() as stack:
            columnar = _Columnar(spool, "arrow", stack)

            def write(rows: pa.Table) -> None:
                table.storable(rows)  # to refuse a value as soon as it shows
                columnar(rows)

            yield write
        file = pa.ipc.open_file(spool)
        table.write(file.schema, map(file.get_batch, range(file.num_record_batches)))


class _Delimited:
    def __init__(self, stream: IO[bytes], delimiter: str, formulas: Formulas) -> None:
        self._stream = stream
        self._delimiter = delimiter
        self._formulas = formulas
        self._has_header = False

    def __call__(self, table: pa.Table) -> None:
        names, guarded = table.column_names, self._formulas.guarded
        if not self._has_header:
            line, header = io.StringIO(), guarded("(the header)", pa.chunked_array([names]))
            csv.writer(line, delimiter=self._delimiter).writerow(header.to_pylist())
            self._stream.write(line.getvalue().removesuffix("\r\n").encode() + b"\n")
            self._has_header = True
        table = pa.table(list(map(guarded, names, map(_printable, _bytes_as_text(table)))), names)
        try:
            self._stream.write(self._format(table, "none"))
        except pa.ArrowInvalid:  # a cell needs quotes, and Arrow can only quote all text or none
            self._stream.write(self._format(table, "needed"))

    def _format(self, table: pa.Table, quoting: str) -> Any:
        sink = pa.BufferOutputStream()
        options = pyarrow.csv.WriteOptions(
            include_header=False, delimiter=self._delimiter, quoting_style=quoting
        )
        pyarrow.csv.write_csv(table, sink, options)
        return sink.getvalue()


def _bytes_as_text(table: pa.Table) -> Iterator[pa.ChunkedArray]:
    kinds = (
        pa.types.is_binary,
        pa.types.is_large_binary,
        pa.types.is_fixed_size_binary,
        pa.types.is_binary_view,
    )
    for name, column in zip(table.column_names, table.columns, strict=True):
        try:
            if column.type in (pa.string(), pa.large_string()):
                column.validate(full=True)  # Parquet's text is not always UTF-8
            yield column.cast(pa.string()) if any(kind(column.type) for kind in kinds) else column
        except pa.ArrowInvalid:
            raise InputError(
                f"Kept column {quoted(name)} holds bytes that are not UTF-8 text. Write .parquet."
            ) from None


def _printable(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """A column in a type that Arrow can write to CSV, with booleans as Python spells them."""
    if pa.types.is_boolean(column.type):
        return pc.if_else(column, "True", "False")
    if pa.types.is_duration(column.type):  # Arrow would write a count, and not its unit
        return durations_as_text(column)
    if pa.types.is_nested(column.type) or isinstance(column.type, pa.BaseExtensionType):
        text = [v if v is None else _json(v).strip('"') for v in column.to_pylist()]
        return pa.chunked_array([text], pa.string())
    return column.cast(pa.string()) if pa.types.is_string_view(column.type) else column


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def _write_json_lines(stream: IO[bytes], table: pa.Table) -> None:
    columns = [  # JSON has no NaN or infinity
        pc.if_else(pc.is_finite(c), c, None) if pa.types.is_floating(c.type) else c
        for c in _bytes_as_text(table)
    ]
    names = table.column_names
    rows = (
        dict(zip(names, row, strict=True))
        for row in zip(*map(_python_values, columns), strict=True)
    )
    stream.write("".join(_json(row) + "\n" for row in rows).encode())


def _python_values(column: pa.ChunkedArray) -> list[Any]:
    try:
        return list(column.to_pylist())
    except (OverflowError, ValueError):  # an instant that Python's datetime cannot hold
        return list(column.cast(pa.string()).to_pylist())


class _Columnar:
    """Parquet or Arrow IPC, with the types of the first table."""

    # Each row group's description stays in memory until the file is closed, so few and large.
    _GROUP_BYTES = 2**23
    _COLUMN_BYTES = 2**15

    def __init__(self, stream: IO[bytes], file_format: str, stack: ExitStack) -> None:
        self._stream = stream
        self._format = file_format
        self._stack = stack
        self._writer: Any = None
        self._waiting: list[pa.Table] = []
        self._waiting_bytes = 0

    def __call__(self, table: pa.Table) -> None:
        if self._writer is None:
            self._open(table.schema)
        self._waiting.append(
            pa.table(list(map(self._cast, table.columns, self._schema)), self._schema.names)
        )
        self._waiting_bytes += table.nbytes
        if self._waiting_bytes > max(self._GROUP_BYTES, self._COLUMN_BYTES * table.num_columns):
            self._flush()

    def _open(self, schema: pa.Schema) -> None:
        import pyarrow.parquet as pq

        # An IPC file allows one dictionary for each column, but each batch may bring its own.
        is_ipc = self._format == "arrow"
        self._schema = pa.schema(
            (f.name, f.type.value_type if is_ipc and pa.types.is_dictionary(f.type) else f.type)
            for f in schema
        )
        # Floats seldom repeat, and looking for repeats takes most of the time.
        repeating = [f.name for f in schema if not pa.types.is_floating(f.type)]
        open_writer = (
            pa.ipc.new_file if is_ipc else partial(pq.ParquetWriter, use_dictionary=repeating)
        )
        self._writer = self._stack.enter_context(open_writer(self._stream, self._schema))
        self._stack.callback(self._flush)

    def _cast(self, column: pa.ChunkedArray, field: pa.Field) -> pa.ChunkedArray:
        if column.type == field.type:
            return column
        try:
            converted = column.cast(field.type)
            if pa.types.is_dictionary(column.type) or converted.cast(column.type).equals(column):
                return converted
        except pa.ArrowException:
            pass
        raise InputError(
            f"Kept column {quoted(field.name)} is {field.type} in the first input and "
            f"{column.type} in a later one. Write CSV, or score the files one by one."
        )

    def _flush(self) -> None:
        if self._waiting:
            self._writer.write_table(pa.concat_tables(self._waiting))
        self._waiting, self._waiting_bytes = [], 0
