"""Reading a query's rows from PostgreSQL, each value exactly or not at all."""

import re
import uuid
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from xf_runtime._base import InputError, opt, quoted
from xf_runtime._tables.batch import Batch, Request, Source
from xf_runtime._tables.columnar import as_batches
from xf_runtime._tables.header import select_stored

# Whatever may hold a semicolon that ends nothing, and the words after which $ and ' are plain.
_TOKEN = re.compile(
    r"""--[^\n\r]*|/\*|[eE]'(?:[^'\\]|\\.|'')*+'|'[^']*'|"[^"]*"|(\$\w*\$).*?\1|\w[\w$]*|;""",
    re.DOTALL,
)
_COMMENT_EDGE = re.compile(r"/\*|\*/")
_READ_AS_TEXT = ("numeric", "uuid")
_MISREAD = ("money", "money[]", "oid", "oid[]", "interval[]", "numeric[]", "uuid[]")
_INTERVAL = np.dtype([("months", "<i4"), ("days", "<i4"), ("nanoseconds", "<i8")])


def read_query(cursor: Any, query: str, source: Source, request: Request) -> Iterator[Batch]:
    cursor.execute("BEGIN READ ONLY")
    described = cursor.adbc_execute_schema(query)  # this refuses several statements, and runs none
    query = f"{without_terminator(query)}\n"  # the driver puts it in COPY (...)
    places = select_stored(described.names, request, source)
    types = dict(zip(places, _type_names(cursor, query, described, places.values()), strict=True))
    cursor.adbc_statement.set_options(**{"adbc.postgresql.batch_size_hint_bytes": str(2**22)})
    arrays = [f"array_ndims(c{i})" for name, i in places.items() if types[name].endswith("[]")]
    if arrays:  # the driver flattens those of several dimensions, so a last column counts them
        query = f"SELECT *, greatest({', '.join(arrays)}) FROM ({query}) AS {_rows(described)}"
    cursor.execute(query)
    stream = cursor.fetch_record_batch()
    fields = {name: stream.schema.field(i) for name, i in places.items()}
    source.database_types = {name: kind for name, kind in types.items() if kind in _READ_AS_TEXT}
    source.marks |= {name: "." for name, kind in types.items() if kind == "numeric"}

    def plain(columns: Iterable[pa.Array]) -> pa.RecordBatch:
        cells = map(partial(_plain, source), fields, types.values(), columns)
        return pa.record_batch(list(cells), list(fields))

    def chosen(piece: pa.RecordBatch) -> pa.RecordBatch:
        if arrays and (pc.max(piece.columns[-1]).as_py() or 0) > 1:
            raise InputError(
                f"{source.name} gives an array of several dimensions. CAST it to text in "
                f"{opt.query}."
            )
        return plain(piece.select(list(places.values())).columns)

    empty = plain(pa.nulls(0, field.type) for field in fields.values())
    yield from as_batches(
        map(chosen, stream), empty.schema, {name: name for name in fields}, source
    )


def without_terminator(statement: str) -> str:
    """Return one valid statement without its semicolons, and without what follows them."""
    position, start = 0, 0
    has_begun = False
    while token := _TOKEN.search(statement, position):
        position = token.end()
        depth = int(token[0] == "/*")
        if token[0] == ";":
            if has_begun:
                return statement[start : token.start()]
            start = position
        has_begun |= not token[0].startswith(("--", "/*", ";"))
        while depth and (edge := _COMMENT_EDGE.search(statement, position)):  # comments nest
            position = edge.end()
            depth += 1 if edge[0] == "/*" else -1
    return statement[start:]


def _rows(schema: pa.Schema) -> str:
    """Return an alias for a query that calls its columns c0, c1 and so on."""
    return f"rows({', '.join(f'c{i}' for i in range(len(schema)))})"


def _type_names(cursor: Any, query: str, schema: pa.Schema, places: Iterable[int]) -> list[str]:
    """Return PostgreSQL's types of some columns, without running the query.

    Arrow's types do not tell a numeric from text, nor money from a count of cents.
    """
    types = ", ".join(f"pg_typeof(coalesce(c{i}, NULL))::text" for i in places)  # not a domain's
    no_rows = f"SELECT * FROM excelformer_query AS {_rows(schema)} LIMIT 0"
    cursor.execute(
        f"WITH excelformer_query AS ({query}) "
        f"SELECT {types} FROM (SELECT) AS one LEFT JOIN ({no_rows}) AS rows ON true"
    )
    return list(cursor.fetchall()[0])


def _plain(source: Source, column_name: str, type_name: str, column: pa.Array) -> pa.Array:
    """Return a numeric as its text, with every digit. Refuse what ADBC would pass on wrongly."""
    cells = getattr(column, "storage", column)
    where = f"{source.name}, column {quoted(column_name)}"
    if type_name == "uuid":
        texts = [cell and str(uuid.UUID(bytes=cell)) for cell in cells.to_pylist()]
        return pa.array(texts, pa.string())
    is_unknown = cells is not column and pa.types.is_binary(cells.type)
    has_unknown_items = isinstance(getattr(cells.type, "value_type", None), pa.BaseExtensionType)
    if type_name in _MISREAD or is_unknown or has_unknown_items:
        raise InputError(
            f"{where}: the type {type_name} cannot be read. CAST it to text or numeric in "
            f"{opt.query}."
        )
    if pa.types.is_interval(cells.type):
        return _durations(cells, where)
    if pa.types.is_time(cells.type) and (pc.max(cells.view("int64")).as_py() or 0) >= 86_400e6:
        raise InputError(f"{where} holds 24:00, which is no time of day. CAST it in {opt.query}.")
    if pa.types.is_date32(cells.type) or pa.types.is_timestamp(cells.type):
        ticks = cells.view(pa.int32() if cells.type == pa.date32() else pa.int64()).fill_null(0)
        if (abs(ticks.to_numpy().astype(float)) > 2 ** (cells.type.bit_width - 2)).any():
            raise InputError(
                f"{where} holds 'infinity', which is no date. Use NULLIF in {opt.query}."
            )
    return cells


def _durations(intervals: pa.Array, where: str) -> pa.Array:
    is_null = intervals.is_null().to_numpy(zero_copy_only=False)
    content = intervals.buffers()[1] or b""
    parts = np.frombuffer(content, _INTERVAL, len(intervals), 16 * intervals.offset)
    if parts["months"][~is_null].any():
        raise InputError(
            f"{where} holds months, which have no fixed length. Use EXTRACT(epoch ...) in "
            f"{opt.query}."
        )
    microseconds = parts["days"] * np.int64(86_400 * 10**6) + parts["nanoseconds"] // 1_000
    return pa.array(microseconds, pa.duration("us"), mask=is_null)
