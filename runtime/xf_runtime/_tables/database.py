"""Connecting to a database through ADBC, and reading a query's rows."""

import importlib
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from typing import Any

import pyarrow as pa

from xf_runtime._base import Database, InputError, quoted, require_extra
from xf_runtime._tables.batch import Batch, ReadOptions, Request, Source, rows_per_batch
from xf_runtime._tables.columnar import as_batches
from xf_runtime._tables.header import select_stored

_SQLITE_BATCH_ROWS = "adbc.sqlite.query.batch_rows"
_SQLITE_EXAMPLES = {"blob": "x'00'", "text": "''", "real": "0.5", "integer": "0"}  # widest first


def identifier(name: str) -> str:
    if "\0" in name or not name:
        raise InputError(f"{quoted(name)} cannot be a name in a database.")
    return '"' + name.replace('"', '""') + '"'


@contextmanager
def connected(database: Database, *, to_write: bool) -> Iterator[Any]:
    """A cursor in a transaction, which is committed only if a block that writes succeeds."""
    driver = f"adbc_driver_{database.kind}"
    require_extra(database.kind, driver, purpose=f"Using {database}")
    from adbc_driver_manager import Error

    uri = database.uri
    if file := database.file:
        if not uri.startswith("sqlite:///") or file.is_dir():
            raise InputError(f"{database}: write sqlite:///relative.db, or sqlite:////absolute.db.")
        if not (file.parent if to_write else file).exists():
            raise InputError(
                f"{database}: there is no {file.resolve()}. An absolute path takes four slashes."
            )
        uri = f"{file.resolve().as_uri()}?mode={'rwc' if to_write else 'ro'}"
    try:
        with (
            importlib.import_module(f"{driver}.dbapi").connect(uri) as connection,
            connection.cursor() as cursor,
        ):
            yield cursor
            if to_write:
                connection.commit()
    except (Error, OSError, pa.ArrowException) as error:
        said = database.redacted(" ".join(str(error).split()))
        raise InputError(
            f"{database} cannot be {'written' if to_write else 'read'}: {said}"
        ) from None


def read(
    database: Database, source: Source, request: Request, options: ReadOptions
) -> Iterator[Batch]:
    query = f"{str(options.query).strip().rstrip(';')}\n"  # it may end in a comment
    with connected(database, to_write=False) as cursor:
        yield from (_from_sqlite if database.file else _from_postgresql)(
            cursor, query, source, request
        )


def _from_sqlite(cursor: Any, query: str, source: Source, request: Request) -> Iterator[Batch]:
    """A column may hold any types, and ADBC would guess from the first rows, and round the rest.

    So the query is run once to learn them, and then again beneath a row that has those types.
    """
    cursor.adbc_statement.set_options(**{_SQLITE_BATCH_ROWS: "1"})
    cursor.execute(query)
    header = [column[0] for column in cursor.description]
    columns = select_stored(header, request, source)
    rows = f"WITH excelformer_rows({', '.join(f'c{i}' for i in range(len(header)))}) AS ({query})"
    surveys = ", ".join(f"group_concat(DISTINCT typeof(c{i}))" for i in columns.values())
    cursor.execute(f"{rows} SELECT {surveys} FROM excelformer_rows")
    examples, cells = [], []
    for (name, i), found in zip(columns.items(), cursor.fetchall()[0], strict=True):
        kinds = set(str(found).split(","))
        examples.append(next((v for kind, v in _SQLITE_EXAMPLES.items() if kind in kinds), "''"))
        is_mixed = kinds >= {"text", "real"}
        cells.append(f"iif(typeof(c{i}) = 'real', quote(c{i}), c{i})" if is_mixed else f"c{i}")
        source.marks |= {name: "."} if is_mixed else {}
    cursor.adbc_statement.set_options(**{_SQLITE_BATCH_ROWS: str(rows_per_batch(len(columns)))})
    first, others = ", ".join(examples), ", ".join(cells)
    cursor.execute(f"{rows} SELECT {first} UNION ALL SELECT {others} FROM excelformer_rows")
    stream = cursor.fetch_record_batch()
    pieces = chain([stream.read_next_batch()[1:]], stream)
    yield from as_batches(
        pieces, stream.schema, {name: i for i, name in enumerate(columns)}, source
    )


def _from_postgresql(cursor: Any, query: str, source: Source, request: Request) -> Iterator[Batch]:
    cursor.execute("SET TRANSACTION READ ONLY")
    cursor.adbc_statement.set_options(**{"adbc.postgresql.batch_size_hint_bytes": str(2**22)})
    cursor.execute(query)
    stream = cursor.fetch_record_batch()
    fields = {
        name: stream.schema.field(i)
        for name, i in select_stored(stream.schema.names, request, source).items()
    }
    source.marks |= {name: "." for name, own in fields.items() if _type_name(own) == "numeric"}
    places = [stream.schema.names.index(own.name) for own in fields.values()]

    def plain(columns: Iterable[pa.Array]) -> pa.RecordBatch:
        return pa.record_batch(
            list(map(partial(_plain, source), fields.values(), columns)), list(fields)
        )

    empty = plain(pa.nulls(0, own.type) for own in fields.values())
    pieces = (plain(piece.select(places).columns) for piece in stream)
    yield from as_batches(pieces, empty.schema, {name: name for name in fields}, source)


def _type_name(field: pa.Field) -> str:
    names = field.metadata or {}
    return str(names.get(b"POSTGRESQL:type", names.get(b"ADBC:postgresql:typname", b"")).decode())


def _plain(source: Source, field: pa.Field, column: pa.Array) -> pa.Array:
    """A numeric is its text, with every digit. What ADBC would pass on wrongly is refused."""
    cells, name, where = (
        getattr(column, "storage", column),
        _type_name(field),
        f"{source.name}, column {quoted(field.name)}",
    )
    if name == "uuid":
        return pa.array(
            [own and str(uuid.UUID(bytes=own)) for own in cells.to_pylist()], pa.string()
        )
    is_raw = cells is not column and pa.types.is_binary(cells.type)
    if is_raw or name == "money" or pa.types.is_interval(cells.type):
        raise InputError(
            f"{where}: the type {name} cannot be read. CAST it to text or numeric in --query."
        )
    if pa.types.is_date32(cells.type) or pa.types.is_timestamp(cells.type):
        ticks = (
            cells.view(pa.int32() if cells.type == pa.date32() else pa.int64())
            .fill_null(0)
            .to_numpy()
        )
        if (abs(ticks.astype(float)) > 2 ** (cells.type.bit_width - 2)).any():
            raise InputError(f"{where} holds 'infinity', which is no date. Use NULLIF in --query.")
    return cells
