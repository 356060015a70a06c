"""A table of results in a database."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from xf_runtime._base import Database, InputError, printable, quoted
from xf_runtime._tables.databases.connection import DIALECTS, connected, translating_errors
from xf_runtime._tables.databases.dialect import (
    DRAFT,
    Dialect,
    StoredColumn,
    StoredTable,
    identifier,
)
from xf_runtime._tables.kept import plain

logger = logging.getLogger(__name__)


@dataclass
class DatabaseTable:
    """A table to write results to. An existing one keeps its types, indexes, grants and views."""

    database: Database
    name: str
    append: bool = False
    may_empty: bool = False
    """Whether an empty result may replace the table's rows."""
    origins: Mapping[str, str] = field(default_factory=dict)
    """The `Source.database_types` of the kept columns."""

    def __str__(self) -> str:
        return f"{self.database}, table {quoted(self.name)}"

    def check(self, example: pa.Table) -> None:
        """Do a dry run with rows like these, so that any refusal comes before the long work."""
        self.storable(example)  # the driver would wrap this refusal in a traceback
        with connected(self.database, "check") as cursor:
            self._write(cursor, example.schema, example.to_batches(), is_dry_run=True)

    def write(self, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
        """Add the rows, or replace the table's with them, in one transaction."""
        with connected(self.database, "write") as cursor:
            self._write(cursor, schema, batches, is_dry_run=False)
            cursor.execute(f"DROP TABLE {DRAFT}")  # a pool may give this session to another
            cursor.execute("COMMIT")

    def has_rows(self) -> bool:
        with connected(self.database, "check") as cursor:
            table = self._dialect.find(cursor, self.name)
            if not table.columns:
                return False
            try:
                with translating_errors(self.database, str(self)):
                    return bool(cursor.execute(f"SELECT 1 FROM {table.sql} LIMIT 1").fetchall())
            except InputError:  # a role may have the right to replace them, and not to read them
                return True

    def storable(self, rows: pa.Table) -> pa.Table:
        """Return the rows as the draft holds them."""
        columns = []
        for name, column in zip(rows.column_names, rows.columns, strict=True):
            try:
                values = column.cast(pa.string()) if column.type == pa.null() else plain(column)
                columns.append(self._dialect.storable(values))
            except (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError) as error:
                raise InputError(
                    f"{self} cannot hold the kept column {quoted(name)}, of {column.type}: "
                    f"{error}. Write .parquet, or make it text."
                ) from None
        return pa.table(columns, [f"c{i}" for i in range(len(columns))])

    @property
    def _dialect(self) -> Dialect:
        return DIALECTS[self.database.kind]

    def _write(
        self, cursor: Any, schema: pa.Schema, batches: Iterable[pa.RecordBatch], is_dry_run: bool
    ) -> None:
        """Load the rows into the draft and copy them to the table, without committing.

        The draft's column names are plain, so that the driver never has to quote the user's.
        """
        dialect = self._dialect
        names = schema.names
        tables = (self.storable(pa.table(batch)) for batch in batches)
        pieces = (piece for table in tables for piece in table.to_batches())
        draft_schema = self.storable(schema.empty_table()).schema
        cursor.execute(f"DROP TABLE IF EXISTS {dialect.temporary_schema}.{DRAFT}")
        with cursor.connection.cursor() as loading:
            rows = pa.RecordBatchReader.from_batches(draft_schema, pieces)
            loading.adbc_ingest(DRAFT, rows, temporary=True)
        ((n_rows,),) = cursor.execute(f"SELECT count(*) FROM {DRAFT}").fetchall()
        source = f"FROM {DRAFT}" + (" WHERE false" if is_dry_run else "")

        dialect.begin(cursor)
        if not is_dry_run and not (self.append and dialect.find(cursor, self.name).columns):
            dialect.lock(cursor, self.name)
        table = dialect.find(cursor, self.name)
        if not table.columns:
            if table.warning and not is_dry_run:
                logger.warning("%s", table.warning)
            dialect.check_new_names(names)
            is_untyped = (
                not n_rows and pa.null() in schema.types and not dialect.has_untyped_columns
            )
            if is_untyped and not is_dry_run:
                logger.warning("%s is not made yet: no row shows the kept columns' types.", self)
                return
            cells = (
                f"{dialect.created(f'c{i}', kind, self.origins.get(name))} AS {identifier(name)}"
                for i, (name, kind) in enumerate(zip(names, schema.types, strict=True))
            )
            cursor.execute(f"CREATE TABLE {table.sql} AS SELECT {', '.join(cells)} {source}")
            return

        columns = self._matching_columns(table, names)
        drafts = dialect.columns(cursor, DRAFT, dialect.temporary_schema)
        values = [self._lossless_sql(cursor, *pair) for pair in zip(drafts, columns, strict=True)]
        replaces = not (is_dry_run or self.append) and (self.may_empty or n_rows > 0)
        if not self.append:  # deleting no rows still takes the right to delete
            cursor.execute(f"DELETE FROM {table.sql}" + ("" if replaces else " WHERE false"))
        listed = ", ".join(identifier(column.name) for column in columns)
        cursor.execute(f"INSERT INTO {table.sql} ({listed}) SELECT {', '.join(values)} {source}")
        if replaces and (n_stored := dialect.count(cursor, table)) not in (None, n_rows):
            raise InputError(
                f"{self} would have {n_stored:,} rows for {n_rows:,} results, so it is left alone. "
                "A trigger, a row-level policy or a conflict clause keeps or drops rows."
            )

    def _matching_columns(self, table: StoredTable, names: list[str]) -> list[StoredColumn]:
        """Return the table's column for each name. Refuse a table that does not fit the results."""
        if table.entanglement and not self.append:
            raise InputError(
                f"{self} {printable(table.entanglement)}, so emptying it could reach other tables. "
                "It is left alone. Name a plain table as --table, or pass --append."
            )
        unmatched = {column.name: column for column in table.columns}
        found = {name: unmatched.pop(name) for name in names if name in unmatched}
        folded = self._dialect.folded
        for name in (name for name in names if name not in found):
            if match := next((other for other in unmatched if folded(other) == folded(name)), None):
                found[name] = unmatched.pop(match)
        differing = [name for name in names if name not in found]
        differing += [c.name for c in unmatched.values() if c.is_required or not self.append]
        if differing:
            raise InputError(
                f"{self.database} has a table {quoted(self.name)} whose columns are not those of "
                f"the results, so it is left alone. They differ in {quoted(differing[0])}. "
                "Name another --table."
            )
        return [found[name] for name in names]

    def _lossless_sql(self, cursor: Any, cell: StoredColumn, column: StoredColumn) -> str:
        """Return the SQL that stores a draft's cell in a column, if that changes no value."""
        stored, is_changed = self._dialect.converted(cell, column)
        failure = f"{self}: column {quoted(column.name)} is {printable(column.type)}, and cannot"
        has_gaps = f"SELECT 1 FROM {DRAFT} WHERE {cell.name} IS NULL LIMIT 1"
        if not column.takes_null and cursor.execute(has_gaps).fetchall():
            raise InputError(f"{failure} hold the empty cells that the results have there.")
        if is_changed:
            with translating_errors(self.database, f"{failure} take the results"):
                cursor.execute(
                    f"SELECT CAST({cell.name} AS text) FROM {DRAFT} WHERE {is_changed} LIMIT 1"
                )
                changed = cursor.fetchall()
            if changed:
                raise InputError(
                    f"{failure} hold a value such as {quoted(changed[0][0])} unchanged. "
                    f"Make it {cell.type.lower()}, or name another --table."
                )
        return stored
