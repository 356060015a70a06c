"""A table of results in a database."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from xf_runtime._base import Database, InputError, quoted
from xf_runtime._tables.database import connected, identifier

logger = logging.getLogger(__name__)

_DRAFT = "excelformer_draft"
_LONGEST_POSTGRESQL_NAME = 63  # bytes


@dataclass(frozen=True)
class DatabaseTable:
    """Where results go. A table that is there keeps its types, indexes, grants and views."""

    database: Database
    name: str
    append: bool = False

    def check(self, columns: Sequence[str]) -> None:
        with connected(self.database, to_write=True) as cursor:
            self._find(cursor, columns)

    def write(self, rows: pa.RecordBatchReader) -> None:
        """In one transaction. The draft's names are plain, so that only we quote the user's."""
        names, plain = rows.schema.names, [f"c{i}" for i in range(len(rows.schema))]
        types = pa.schema(zip(plain, map(self._storable, rows.schema.types), strict=True))
        pieces = (piece.rename_columns(plain).cast(types) for piece in rows)
        with connected(self.database, to_write=True) as cursor:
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
        if pa.types.is_unsigned_integer(data_type):  # which the drivers would wrap round
            is_wide = data_type == pa.uint64() and self.database.kind == "postgresql"
            return pa.decimal128(20) if is_wide else pa.int64()
        is_text = pa.types.is_null(data_type) or pa.types.is_string_view(data_type)
        if self.database.kind == "sqlite":
            is_text |= pa.types.is_decimal(data_type) or pa.types.is_time(data_type)
        return pa.string() if is_text else data_type

    def _find(self, cursor: Any, columns: Sequence[str]) -> tuple[str, dict[str, str]]:
        """The table as SQL names it and, if it is there, any type to cast each column to."""
        table = identifier(self.name)
        if self.database.kind == "sqlite":
            for name, count in Counter(name.lower() for name in columns).items():
                if count > 1:
                    raise InputError(
                        f"To SQLite, two of the results' columns are {quoted(name)}. Rename one."
                    )
            cursor.execute("SELECT name, '' FROM pragma_table_info(?)", [self.name])
        else:
            for name in (*columns, *self.name.split(".", 1)):
                if len(name.encode()) > _LONGEST_POSTGRESQL_NAME:
                    raise InputError(
                        f"PostgreSQL would cut the name {quoted(name)} short. Write to a file."
                        " Or shorten it, by training again if it is a column's."
                    )
            schema, _, rest = self.name.partition(".")
            cursor.execute("SELECT 1 FROM pg_namespace WHERE nspname = $1", [schema])
            if cursor.fetchall() and rest:
                table = f"{identifier(schema)}.{identifier(rest)}"
            elif rest:
                logger.warning(
                    "There is no schema %s, so it is part of the table's name.", quoted(schema)
                )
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
