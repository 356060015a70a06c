"""A query's rows in, and a table of results out, through ADBC."""

import importlib
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from xf_runtime._base import Database, InputError, quoted, require_extra
from xf_runtime._tables.batch import Batch, ReadOptions, Request, Source
from xf_runtime._tables.columnar import as_batches
from xf_runtime._tables.header import select_stored

_DRAFT = "excelformer_draft"
_LONGEST_POSTGRESQL_NAME = 63  # bytes
_SQLITE_BATCH_ROWS = 2**15
_ADVICE = {"Type mismatch in column": " SQLite's first rows set its type: CAST it in --query."}


def identifier(name: str) -> str:
    if "\0" in name or not name:
        raise InputError(f"{quoted(name)} cannot be a name in a database.")
    return '"' + name.replace('"', '""') + '"'


@contextmanager
def _connected(database: Database, *, to_write: bool) -> Iterator[Any]:
    """A cursor in a transaction, which is committed only if a block that writes succeeds."""
    driver = f"adbc_driver_{database.kind}"
    require_extra(database.kind, driver, purpose=f"Using {database}")
    from adbc_driver_manager import Error

    uri = database.uri
    if database.kind == "sqlite":
        if (
            not uri.startswith("sqlite:///")
            or (file := Path(uri.removeprefix("sqlite:///"))).is_dir()
        ):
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
        advice = "".join(text for sign, text in _ADVICE.items() if sign in said)
        raise InputError(
            f"{database} cannot be {'written' if to_write else 'read'}: {said}{advice}"
        ) from None


def read(
    database: Database, source: Source, request: Request, options: ReadOptions
) -> Iterator[Batch]:
    with _connected(database, to_write=False) as cursor:
        if database.kind == "sqlite":
            cursor.adbc_statement.set_options(
                **{"adbc.sqlite.query.batch_rows": str(_SQLITE_BATCH_ROWS)}
            )
        else:
            cursor.execute("SET TRANSACTION READ ONLY")
            cursor.adbc_statement.set_options(
                **{"adbc.postgresql.batch_size_hint_bytes": str(2**22)}
            )
        cursor.execute(str(options.query).strip().rstrip(";"))
        stream = cursor.fetch_record_batch()
        columns = select_stored(stream.schema.names, request, source)
        types = {name: _type_name(stream.schema.field(i)) for name, i in columns.items()}
        source.marks |= {name: "." for name, own in types.items() if own == "numeric"}
        for name in (name for name, own in types.items() if own == "money"):
            raise InputError(
                f"{database} gives {quoted(name)} in cents. CAST it to numeric in --query."
            )
        empty = _plain(pa.RecordBatch.from_pylist([], stream.schema))
        yield from as_batches(map(_plain, stream), empty.schema, columns, source)


def _type_name(field: pa.Field) -> str:
    names = field.metadata or {}
    return str(names.get(b"POSTGRESQL:type", names.get(b"ADBC:postgresql:typname", b"")).decode())


def _plain(piece: pa.RecordBatch) -> pa.RecordBatch:
    """PostgreSQL's own types as its text: a numeric keeps every digit."""
    columns = [getattr(column, "storage", column) for column in piece.columns]
    for i, field in enumerate(piece.schema):
        if _type_name(field) == "uuid":
            cells = (cell and str(uuid.UUID(bytes=cell)) for cell in columns[i].to_pylist())
            columns[i] = pa.array(cells, pa.string())
    return pa.RecordBatch.from_arrays(columns, piece.schema.names)


@dataclass(frozen=True)
class DatabaseTable:
    """Where results go. A table that is there keeps its types, indexes, grants and views."""

    database: Database
    name: str
    append: bool = False

    def check(self, columns: Sequence[str]) -> None:
        with _connected(self.database, to_write=True) as cursor:
            self._find(cursor, columns)

    def write(self, rows: pa.RecordBatchReader) -> None:
        """In one transaction. The draft's names are plain, so that only we quote the user's."""
        names, plain = rows.schema.names, [f"c{i}" for i in range(len(rows.schema))]
        types = pa.schema(zip(plain, map(self._storable, rows.schema.types), strict=True))
        pieces = (piece.rename_columns(plain).cast(types) for piece in rows)
        with _connected(self.database, to_write=True) as cursor:
            table, existing = self._find(cursor, names)
            with cursor.connection.cursor() as own:
                own.adbc_ingest(
                    _DRAFT, pa.RecordBatchReader.from_batches(types, pieces), temporary=True
                )
            pairs = list(zip(plain, names, strict=True))
            if not existing:
                listed = ", ".join(f"{c} AS {identifier(name)}" for c, name in pairs)
                cursor.execute(f"CREATE TABLE {table} AS SELECT {listed} FROM {_DRAFT}")
                return
            if not self.append:
                if self.database.kind == "postgresql":  # or two jobs could mix their rows
                    cursor.execute(f"LOCK TABLE {table} IN SHARE ROW EXCLUSIVE MODE")
                cursor.execute(f"DELETE FROM {table}")
            cells = ", ".join(
                f"CAST({c} AS {existing[name]})" if existing[name] else c for c, name in pairs
            )
            listed = ", ".join(map(identifier, names))
            cursor.execute(f"INSERT INTO {table} ({listed}) SELECT {cells} FROM {_DRAFT}")

    def _storable(self, data_type: pa.DataType) -> pa.DataType:
        if pa.types.is_dictionary(data_type):
            return self._storable(data_type.value_type)
        is_text = pa.types.is_null(data_type) or pa.types.is_string_view(data_type)
        if self.database.kind == "sqlite":
            is_text |= pa.types.is_decimal(data_type) or pa.types.is_time(data_type)
        return pa.string() if is_text else data_type

    def _find(self, cursor: Any, columns: Sequence[str]) -> tuple[str, dict[str, str]]:
        """The table as SQL names it and, if it is there, any type to cast each column to."""
        table = identifier(self.name)
        if self.database.kind == "sqlite":
            cursor.execute("SELECT name, '' FROM pragma_table_info(?)", [self.name])
        else:
            for name in (*columns, *self.name.split(".", 1)):
                if len(name.encode()) > _LONGEST_POSTGRESQL_NAME:
                    raise InputError(
                        f"PostgreSQL would cut the name {quoted(name)} short. Use a shorter one."
                    )
            schema, _, rest = self.name.partition(".")
            cursor.execute("SELECT 1 FROM pg_namespace WHERE nspname = $1", [schema])
            if cursor.fetchall() and rest:
                table = f"{identifier(schema)}.{identifier(rest)}"
            # With no length in a type, text that is too long is an error, and is not cut short.
            cursor.execute(
                "SELECT attname::text, format_type(atttypid, -1) FROM pg_attribute "
                "WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped",
                [table],
            )
        existing = dict(cursor.fetchall())
        if existing and not (
            existing.keys() >= set(columns) if self.append else existing.keys() == set(columns)
        ):
            raise InputError(
                f"{self.database} has a table {quoted(self.name)} whose columns are not those of "
                "the results, so it is left alone. They differ in "
                f"{quoted(min(existing.keys() ^ set(columns)))}. Name another --table."
            )
        return table, existing
