"""Results written as CSV or as JSON Lines."""

import csv
import io
import json
import math
from collections.abc import Iterator
from datetime import timedelta
from decimal import Decimal
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from xf_runtime._base import InputError, quoted
from xf_runtime._tables.formulas import Formulas
from xf_runtime._tables.kept import plain
from xf_runtime._tables.text_forms import decimals_as_text, durations_as_text, times_as_text


class DelimitedWriter:
    def __init__(self, stream: IO[bytes], delimiter: str, formulas: Formulas) -> None:
        self._stream = stream
        self._delimiter = delimiter
        self._formulas = formulas
        self._has_header = False

    def __call__(self, table: pa.Table) -> None:
        names = table.column_names
        guarded = self._formulas.guarded
        if not self._has_header:
            line = io.StringIO()
            header = guarded("(the header)", pa.chunked_array([names]))
            csv.writer(line, delimiter=self._delimiter).writerow(header.to_pylist())
            self._stream.write(line.getvalue().removesuffix("\r\n").encode() + b"\n")
            self._has_header = True
        table = pa.table(list(map(guarded, names, map(_for_csv, _text_columns(table)))), names)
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


def write_json_lines(stream: IO[bytes], table: pa.Table) -> None:
    columns = map(_python_values, _text_columns(table))
    rows = (dict(zip(table.column_names, row, strict=True)) for row in zip(*columns, strict=True))
    stream.write("".join(_json(row) + "\n" for row in rows).encode())


def _text_columns(table: pa.Table) -> Iterator[pa.ChunkedArray]:
    """Yield each column, with bytes, durations and decimals as text."""
    for name, column in zip(table.column_names, map(plain, table.columns), strict=True):
        try:
            if column.type in (pa.string(), pa.large_string()):
                column.validate(full=True)  # Parquet's text is not always UTF-8
            is_bytes = column.type in (pa.binary(), pa.large_binary())
            text = column.cast(pa.string()) if is_bytes else column
        except pa.ArrowInvalid:
            raise InputError(
                f"Kept column {quoted(name)} holds bytes that are not UTF-8 text. Write .parquet."
            ) from None
        if pa.types.is_duration(column.type):  # Arrow would write a bare count
            yield durations_as_text(column)
        else:
            yield decimals_as_text(column) if pa.types.is_decimal(column.type) else text


def _for_csv(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return a column in a type that Arrow can write, with booleans as Python spells them."""
    if pa.types.is_boolean(column.type):
        return pc.if_else(column, "True", "False")
    if pa.types.is_timestamp(column.type):
        return times_as_text(column, lambda times: times.cast(pa.string()))
    if pa.types.is_nested(column.type):
        texts = [None if cell is None else _json(cell) for cell in _python_values(column)]
        return pa.chunked_array([texts], pa.string())
    return column


def _python_values(column: pa.ChunkedArray) -> list[Any]:
    if pa.types.is_nested(column.type):
        return list(map(_for_json, column.to_pylist()))
    if pa.types.is_floating(column.type):  # JSON has no NaN or infinity
        column = pc.if_else(pc.is_finite(column), column, None)
    if column.type == pa.time64("ns"):  # Python's times end at microseconds
        column = column.cast(pa.string())
    try:
        return list(column.to_pylist())
    except (OverflowError, ValueError):  # an instant that Python's datetime cannot hold
        return list(column.cast(pa.string()).to_pylist())


def _for_json(value: Any) -> Any:
    """Return a list or a record with each value spelled as it would be in a column."""
    if isinstance(value, dict):
        return {key: _for_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_for_json, value))
    if isinstance(value, bytes | timedelta | Decimal):
        return next(_text_columns(pa.table({"(a list or record)": [value]})))[0].as_py()
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)
