"""SQLite, in which each cell has a type and a column has only a preference: its affinity."""

import os
import re
import sqlite3
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from xf_runtime._base import Database, InputError, Timeouts, opt, quoted
from xf_runtime._tables.batch import Batch, Request, Source, rows_per_batch
from xf_runtime._tables.columnar import as_batches
from xf_runtime._tables.databases.dialect import Purpose, StoredColumn, StoredTable, identifier
from xf_runtime._tables.header import select_stored
from xf_runtime._tables.text_forms import decimals_as_text, durations_as_text, times_as_text

_EXAMPLES = {"blob": "x'00'", "text": "''", "real": "0.5", "integer": "0"}  # widest first
# The rules of https://sqlite.org/datatype3.html, in their order.
_AFFINITIES = {
    "integer": "INT",
    "text": "CHAR|CLOB|TEXT",
    "blob": "BLOB|^$",
    "real": "REAL|FLOA|DOUB",
    "numeric": "",
}
_BLANK = re.compile(r"(?:[\s;\ufeff]|--[^\n]*+|/\*.*?(?:\*/|\Z))*+", re.DOTALL)


class SQLite:
    has_untyped_columns = True
    temporary_schema = "temp"

    def uri(self, database: Database, purpose: Purpose) -> str:
        file = database.file or Path()
        has_parameters = re.search(r"\?\w+=", database.uri)
        if not database.uri.startswith("sqlite:///") or file.is_dir() or has_parameters:
            raise InputError(
                f"{database}: write sqlite:///relative.db or sqlite:////absolute.db, with no "
                "parameters."
            )
        if not (file if purpose == "read" else file.parent).exists():
            raise InputError(
                f"{database}: there is no {file.resolve()}. An absolute path takes four slashes."
            )
        mode = "ro" if purpose == "read" else "rwc"
        if purpose == "check" and not file.exists() and os.access(file.parent, os.W_OK):
            mode = "memory"  # connecting would create the file
        return f"{file.resolve().as_uri()}?mode={mode}"

    def start(self, cursor: Any) -> None:
        cursor.execute(f"PRAGMA busy_timeout = {Timeouts.lock * 1_000:.0f}").fetchall()

    def is_outage(self, error: Exception) -> bool:
        return bool(re.search("is locked|disk is full|disk I/O error|out of memory", str(error)))

    def read(self, cursor: Any, query: str, source: Source, request: Request) -> Iterator[Batch]:
        """Run a query once, and yield its rows.

        ADBC takes a column's type from its first rows, and rounds the rest to fit. So the rows are
        copied to a temporary table, surveyed, and read beneath an example row that has the widest
        type of each column.
        """
        query = _BLANK.sub("", query, count=1)
        _require_one_select(query)
        cursor.execute(f"CREATE TEMP VIEW excelformer_query AS {query}")
        described = self.columns(cursor, "excelformer_query", "temp")
        places = select_stored(_as_selected([c.name for c in described]), request, source)
        chosen = {name: described[i] for name, i in places.items()}
        # A unary plus drops the affinity, which would convert some cells as they are copied.
        copies = ", ".join(f"+{identifier(c.name)} AS c{i}" for i, c in enumerate(chosen.values()))
        cursor.execute(
            f"CREATE TEMP TABLE excelformer_rows AS SELECT {copies} FROM excelformer_query"
        )
        surveys = ", ".join(
            f"group_concat(DISTINCT iif(typeof(c{i}) = 'integer' AND c{i} <> c{i} + 0.0, "
            f"'long', typeof(c{i})))"
            for i in range(len(chosen))
        )
        (found,) = cursor.execute(f"SELECT {surveys} FROM excelformer_rows").fetchall()
        examples, cells, untyped = [], [], set()
        for i, ((name, column), listed) in enumerate(zip(chosen.items(), found, strict=True)):
            kinds = set(str(listed or "null").split(",")) - {"null"} or {column.family} - {"blob"}
            if "long" in kinds:  # an integer that no float holds
                kinds.add("text" if "real" in kinds else "integer")
            if kinds.isdisjoint(_EXAMPLES):
                untyped.add(i)
            examples.append(next((v for kind, v in _EXAMPLES.items() if kind in kinds), "''"))
            has_floats_as_text = "real" in kinds and not kinds.isdisjoint({"text", "blob"})
            if has_floats_as_text:
                source.marks[name] = "."
            cells.append(_exact_text(f"c{i}") if has_floats_as_text else f"c{i}")
        n_rows = rows_per_batch(len(chosen))
        cursor.adbc_statement.set_options(**{"adbc.sqlite.query.batch_rows": str(n_rows)})
        first, others = ", ".join(examples), ", ".join(cells)
        cursor.execute(f"SELECT {first} UNION ALL SELECT {others} FROM excelformer_rows")
        stream = cursor.fetch_record_batch()
        pieces = (
            pa.record_batch(
                [pa.nulls(len(piece)) if i in untyped else c for i, c in enumerate(piece.columns)],
                list(chosen),
            )
            for piece in chain([stream.read_next_batch()[1:]], stream)
        )
        yield from as_batches(pieces, stream.schema, {name: name for name in chosen}, source)

    def storable(self, column: pa.ChunkedArray) -> pa.ChunkedArray:
        kind = column.type
        if pa.types.is_nested(kind) or pa.types.is_interval(kind):
            raise pa.ArrowTypeError("SQLite has no such type")
        if pa.types.is_duration(kind):
            return durations_as_text(column)
        if pa.types.is_timestamp(kind):
            pattern = "%Y-%m-%dT%H:%M:%S" + ("%Ez" if kind.tz else "")
            return times_as_text(column, lambda times: pc.strftime(times, pattern))
        if pa.types.is_decimal(kind):
            return decimals_as_text(column)
        if pa.types.is_temporal(kind):
            return column.cast(pa.string())
        return column.cast(pa.int64()) if pa.types.is_integer(kind) else column

    def begin(self, cursor: Any) -> None:
        # A transaction that has read cannot wait for the right to write, so it asks for it first.
        cursor.execute("BEGIN IMMEDIATE")

    def lock(self, cursor: Any, name: str) -> None:
        """Do nothing, since the transaction already locks the whole file."""

    def columns(self, cursor: Any, table: str, schema: str) -> list[StoredColumn]:
        cursor.execute(
            """SELECT name, type, "notnull" AND dflt_value ISNULL AND NOT pk,
                NOT "notnull" AND NOT (pk AND type LIKE 'INTEGER'),  -- which numbers a NULL
                type LIKE 'ANY' AND (SELECT strict FROM pragma_table_list(?1) WHERE schema = ?2)
            FROM pragma_table_info(?1, ?2)""",
            [table, schema],
        )
        return [
            StoredColumn(
                name, kind, bool(required), bool(takes_null), _affinity("" if is_any else kind)
            )
            for name, kind, required, takes_null, is_any in cursor.fetchall()
        ]

    def find(self, cursor: Any, name: str) -> StoredTable:
        """Look up a table. The name is parsed as SQL, unless a table has that very name."""
        if not self.columns(cursor, name, "main"):
            name = re.sub(r"(?i)^main\.(?=.)", "", name)
            name = name[1:-1].replace('""', '"') if re.fullmatch(r'"(?:[^"]|"")+"', name) else name
        cursor.execute(
            """SELECT CASE
                WHEN type = 'view' THEN 'is a view'
                WHEN type = 'trigger' AND upper(sql) GLOB '*[^A-Z_]DELETE[^A-Z_]*'
                    THEN 'has the trigger ' || name
                WHEN type = 'table' AND rootpage = 0 THEN 'is a virtual table' END AS reason
            FROM main.sqlite_master WHERE tbl_name = ?1 COLLATE NOCASE AND reason NOT NULL
            UNION ALL SELECT 'is referred to by ' || other.name
            FROM main.sqlite_master other, pragma_foreign_key_list(other.name, 'main') link
            WHERE other.type = 'table' AND link."table" = ?1 COLLATE NOCASE""",
            [name],
        )
        reason = next((reason for (reason,) in cursor.fetchall()), None)
        return StoredTable(f"main.{identifier(name)}", self.columns(cursor, name, "main"), reason)

    def count(self, cursor: Any, table: StoredTable) -> int | None:
        return int(cursor.execute(f"SELECT count(*) FROM {table.sql}").fetchall()[0][0])

    def folded(self, name: str) -> str:
        return name.encode().lower().decode()  # only ASCII letters have a case

    def check_new_names(self, names: list[str]) -> None:
        folded = list(map(self.folded, names))
        for i, name in enumerate(folded):
            if name in folded[:i]:
                raise InputError(
                    f"To SQLite, two of the results' columns are {quoted(name)}. Rename one."
                )

    def created(self, cell: str, data_type: pa.DataType, origin: str | None) -> str:
        return "NULL" if pa.types.is_null(data_type) else cell

    def converted(self, cell: StoredColumn, column: StoredColumn) -> tuple[str, str | None]:
        c = cell.name
        if column.family == "text":
            return _exact_text(c), None
        if (cell.family, column.family) == ("integer", "real"):
            return c, f"{c} <> {c} + 0.0"
        if cell.family != "text" or column.family == "blob":
            return c, None
        # Text that reads as a number is stored as one, of which a float keeps 15 digits.
        is_number = f"CAST({c} AS NUMERIC) = {c}"
        if column.family == "numeric" and not re.search("(?i)NUM|DEC|MONEY", column.type):
            # A type such as STRING or UUID is numeric only by default, so its spelling counts.
            return c, f"{is_number} AND CAST(CAST({c} AS NUMERIC) AS TEXT) <> {c}"
        is_padded = f"ltrim({c}, ' -') GLOB '0[0-9]*' OR {c} GLOB '*[+eE]*'"
        is_long = f"length(trim(replace({c}, '.', ''), '-0')) > 15"
        if column.family != "real":
            is_long += f" AND CAST(CAST({c} AS INTEGER) AS TEXT) <> {c}"
        return c, f"{is_number} AND ({is_padded} OR {is_long})"


def _exact_text(cell: str) -> str:
    """Return the SQL for a cell, with a float as text that has every digit.

    SQLite's own conversion of a float to text drops its last digits, and `quote` does not.
    """
    return f"iif(typeof({cell}) = 'real', quote({cell}), {cell})"


def _affinity(declared: str) -> str:
    return next(name for name, rule in _AFFINITIES.items() if re.search(rule, declared.upper()))


def _as_selected(names: list[str]) -> list[str]:
    """Undo a view's renaming of repeated columns, as in price and price:1."""
    taken = {name.lower() for name in names}
    stems = (re.sub(r":\d+$", "", n) for n in names)
    return [stem if stem.lower() in taken else n for n, stem in zip(names, stems, strict=True)]


def _require_one_select(query: str) -> None:
    """Refuse anything but one SELECT. ADBC would silently run only the first of several."""
    ends = (found.end() for found in re.finditer(";", query))
    end = next((end for end in ends if sqlite3.complete_statement(query[:end])), len(query))
    if not _BLANK.fullmatch(query[end:]):
        raise InputError(f"{opt.query} holds several statements. Give one SELECT.")
    if not re.match("(?i)SELECT|WITH|VALUES", query):
        raise InputError(f"{opt.query} must be a SELECT: the database is read-only to it.")
