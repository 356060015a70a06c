"""PostgreSQL: its names, its conversions, and what may hang on a table."""

import re
import zlib
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from xf_runtime._base import Database, InputError, Timeouts, quoted, require_version
from xf_runtime._tables.batch import Batch, Request, Source
from xf_runtime._tables.databases.dialect import Purpose, StoredColumn, StoredTable, identifier
from xf_runtime._tables.databases.postgresql_query import read_query

_LONGEST_NAME = 63  # bytes
_OUR_LOCKS = 0x7866 << 32  # "xf", above the 32 bits of a table's name
_NAME_PART = r'"(?:[^"]|"")+"|[^."]+'
_TIME_ZONE = r":\d\d(\.\d+)?\s*([AP]M\s*)?([+-]\d|(?![AP]M)[A-Z])"  # after a time of day
# Connections, rollbacks, resources, locks, shutdowns, and the server's own faults.
_OUTAGE_STATES = ("08", "40", "53", "55P03", "57", "58", "XX")
_OUTAGE_WORDS = (
    "Connection refused|Connection reset|No route|unreachable|time(?:out|d out)|Temporary failure"
    "|closed the connection|no connection|terminating connection|connection not open|too many"
    "|could not (?:send|receive)|EOF detected|database system is|connection slots"
)
_ENTANGLEMENTS = """
    WITH tables AS (SELECT to_regclass($1) AS id
        UNION SELECT relid FROM pg_partition_tree(to_regclass($1)))
    SELECT CASE WHEN relkind IN ('v', 'm') THEN 'is a view' ELSE 'is not a plain table' END
    FROM pg_class JOIN tables ON oid = id WHERE relkind NOT IN ('r', 'p')
    UNION ALL SELECT 'is referred to by ' || conrelid::regclass::text
    FROM pg_constraint JOIN tables ON confrelid = id
    UNION ALL SELECT 'is inherited by ' || inhrelid::regclass::text
    FROM pg_inherits JOIN tables ON inhparent = id WHERE inhrelid NOT IN (TABLE tables)
    UNION ALL SELECT 'has the trigger ' || tgname
    FROM pg_trigger JOIN tables ON tgrelid = id
    WHERE NOT tgisinternal AND tgenabled <> 'D' AND tgtype & 8 > 0  -- on DELETE
    UNION ALL SELECT 'has the rule ' || rulename
    FROM pg_rewrite JOIN tables ON ev_class = id WHERE ev_type IN ('3', '4')  -- INSERT, DELETE
"""


class PostgreSQL:
    has_untyped_columns = False
    temporary_schema = "pg_temp"

    def uri(self, database: Database, purpose: Purpose) -> str:
        if re.search("@.*@|:.*/.*@", database.uri.partition("//")[2].partition("?")[0]):
            # libpq would take a piece of the password for the host, and look it up.
            raise InputError(f"{database}: in a user or password, write @ as %40 and / as %2F.")
        if purpose != "read":
            require_version("adbc-driver-postgresql", "1.11", fault="stores 19.99 as 1999.00")
        return database.uri

    def start(self, cursor: Any) -> None:
        cursor.execute("SET extra_float_digits = 3")  # so that a float's text has every digit
        if cursor.execute("SELECT current_setting('lock_timeout')").fetchall() == [("0",)]:
            cursor.execute(f"SET lock_timeout = {Timeouts.lock * 1_000:.0f}")

    def is_outage(self, error: Exception) -> bool:
        if state := getattr(error, "sqlstate", None):
            return bool(state.startswith(_OUTAGE_STATES))
        return bool(re.search(_OUTAGE_WORDS, str(error)))

    def read(self, cursor: Any, query: str, source: Source, request: Request) -> Iterator[Batch]:
        return read_query(cursor, query, source, request)

    def storable(self, column: pa.ChunkedArray) -> pa.ChunkedArray:
        kind = column.type
        if pa.types.is_list(kind) or pa.types.is_large_list(kind):
            if pa.types.is_nested(kind.value_type):
                raise pa.ArrowTypeError("PostgreSQL has no such type")
            if pc.list_flatten(column).null_count:  # some versions of the driver write nulls as 0
                raise pa.ArrowInvalid("a list has a gap")
            items = self.storable(pa.chunked_array([], kind.value_type))
            return column.cast(pa.list_(items.type))
        if pa.types.is_nested(kind):
            raise pa.ArrowTypeError("PostgreSQL has no such type")
        if pa.types.is_unsigned_integer(kind):  # the driver would overflow on large values
            return column.cast(pa.decimal128(20) if kind == pa.uint64() else pa.int64())
        if pa.types.is_decimal(kind) and kind.bit_width < 128:
            return column.cast(pa.decimal128(kind.precision, kind.scale))
        # PostgreSQL counts in microseconds. These casts fail where they would drop a digit.
        if pa.types.is_timestamp(kind):
            return column.cast(pa.timestamp("us", kind.tz))
        if pa.types.is_duration(kind):
            return column.cast(pa.duration("us"))
        if pa.types.is_time(kind):
            return column.cast(pa.time64("us")).cast(pa.string())
        return column.cast(pa.date32()) if pa.types.is_date(kind) else column

    def begin(self, cursor: Any) -> None:
        cursor.execute("BEGIN ISOLATION LEVEL READ COMMITTED")

    def lock(self, cursor: Any, name: str) -> None:
        # Unlike a lock on the table, this one needs no rights, and also covers making the table.
        key = zlib.crc32(self.folded(name).rpartition(".")[2].strip('"').encode())
        cursor.execute(f"SELECT pg_advisory_xact_lock({_OUR_LOCKS + key})::text").fetchall()

    def columns(self, cursor: Any, table: str, schema: str) -> list[StoredColumn]:
        return _columns(cursor, f"{schema}.{identifier(table)}")

    def find(self, cursor: Any, name: str) -> StoredTable:
        """Look up a table. The name keeps its case, unless only its folded form exists."""
        name = self._without_database(cursor, name)
        spellings = self._spellings(cursor, name)
        for sql in spellings or [identifier(name)]:
            if columns := _columns(cursor, sql):
                reasons = cursor.execute(_ENTANGLEMENTS, [sql]).fetchall()
                return StoredTable(sql, columns, next((reason for (reason,) in reasons), None))
        if spellings:
            return StoredTable(spellings[0])
        schema = quoted(name.partition(".")[0])
        warning = f"There is no schema {schema}, so it is part of the table's name."
        return StoredTable(identifier(name), warning=warning)

    def _without_database(self, cursor: Any, name: str) -> str:
        """Return database.schema.table as schema.table, if it names the connected database."""
        if found := re.fullmatch(rf"({_NAME_PART})\.((?:{_NAME_PART})\.(?:{_NAME_PART}))", name):
            ((database,),) = cursor.execute("SELECT current_database()::text").fetchall()
            if found[1] == identifier(database) or database in (found[1], self.folded(found[1])):
                return found[2]
        return name

    def _spellings(self, cursor: Any, name: str) -> list[str]:
        """Return what a name may mean in SQL, in schemas that exist. A new table gets the first."""
        found = re.fullmatch(rf"(?:({_NAME_PART})\.)?({_NAME_PART})", name)
        parts = list(filter(None, found.groups())) if found else name.split(".", 1)
        readings = [
            [p[1:-1].replace('""', '"') if found and p[0] == '"' else read(p) for p in parts]
            for read in (str, self.folded)
        ]
        if len(parts) > 1:
            cursor.execute("SELECT nspname::text FROM pg_namespace")
            schemas = {schema for (schema,) in cursor.fetchall()}
            readings = [reading for reading in readings if reading[0] in schemas]
        self.check_new_names(readings[0] if readings else [name])
        return [".".join(map(identifier, reading)) for reading in readings]

    def count(self, cursor: Any, table: StoredTable) -> int | None:
        cursor.execute("SELECT has_any_column_privilege($1::text, 'SELECT')", [table.sql])
        if not cursor.fetchall()[0][0]:
            return None
        return int(cursor.execute(f"SELECT count(*) FROM {table.sql}").fetchall()[0][0])

    def folded(self, name: str) -> str:
        return name.encode().lower().decode()  # only ASCII letters are folded

    def check_new_names(self, names: list[str]) -> None:
        for name in names:
            if len(name.encode()) > _LONGEST_NAME:
                raise InputError(
                    f"PostgreSQL would cut the name {quoted(name)} short. Write to a file."
                    " Or shorten it, by training again if it is a column's."
                )

    def created(self, cell: str, data_type: pa.DataType, origin: str | None) -> str:
        kind = "time" if pa.types.is_time(data_type) else origin
        return f"CAST({cell} AS {kind})" if kind else cell

    def converted(self, cell: StoredColumn, column: StoredColumn) -> tuple[str, str | None]:
        c, kind = cell.name, column.type
        if kind == cell.type:
            return c, None
        stored = f"CAST({c} AS {kind})"
        if cell.type in ("real", "double precision") and kind.startswith("numeric"):
            stored = f"CAST({c}::text AS {kind})"  # the direct cast drops the last digits
        if cell.family == "N" and column.family == "B":
            return f"{c} = 1", f"{c} NOT IN (0, 1)"
        is_zoned = "with time zone" in kind
        # The session's time zone would be assumed, or the value's own would be dropped.
        if cell.family == column.family == "D" and is_zoned != ("with time zone" in cell.type):
            return stored, f"{c} IS NOT NULL"
        if cell.family != "S":
            return stored, f"CAST({stored} AS {cell.type}) <> {c}"
        # Text may spell one value in several ways, so values are compared and not spellings.
        if column.family == "N":
            changed = rf"{c} ~ '^\s*[+-]?0\d' OR {stored}::text::numeric <> {c}::numeric"
        elif kind.startswith(("date", "timestamp")):  # in 01/02/2024, either may be the month
            changed = rf"{c} !~ '^\s*\d{{4}}' OR {stored}::timestamptz <> {c}::timestamptz"
        elif column.family == "S":
            changed = f"rtrim({stored}::text) <> rtrim({c})"
        else:
            unbounded = re.sub(r"\([\d,]+\)", "", kind)
            changed = f"{stored}::text <> CAST({c} AS {unbounded})::text"
        if column.family == "D":
            changed += rf" OR {c} ~ '\.\d{{6,}}[1-9]' OR ({c} ~* '{_TIME_ZONE}') <> {is_zoned}"
        return stored, changed


def _columns(cursor: Any, table: str) -> list[StoredColumn]:
    """Return the columns that an INSERT may fill. A domain is given as its base type."""
    cursor.execute(
        """SELECT attname::text,
            format_type(coalesce(nullif(typbasetype, 0), atttypid), greatest(atttypmod, typtypmod)),
            attnotnull AND NOT atthasdef AND attidentity = '', NOT attnotnull, typcategory::text
        FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid
        WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
        ORDER BY attnum""",
        [table],
    )
    return [StoredColumn(*row) for row in cursor.fetchall()]
