"""What differs from one database to another."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

import pyarrow as pa

from xf_runtime._base import Database, InputError, quoted
from xf_runtime._tables.batch import Batch, Request, Source

DRAFT = "excelformer_draft"
"""The temporary table in which results wait. Its columns are c0, c1 and so on."""
Purpose = Literal["read", "check", "write"]
"""What a connection is for. To check is to try a write, and leave nothing behind."""


def identifier(name: str) -> str:
    """Return a name as SQL quotes it."""
    if "\0" in name or not name:
        raise InputError(f"{quoted(name)} cannot be a name in a database.")
    return '"' + name.replace('"', '""') + '"'


@dataclass(frozen=True)
class StoredColumn:
    name: str
    type: str
    is_required: bool
    """Whether an INSERT must give the column a value."""
    takes_null: bool
    """Whether a NULL is stored as it is, and neither refused nor replaced."""
    family: str
    """How the column's type stores values: SQLite's affinity, or PostgreSQL's category."""


@dataclass(frozen=True)
class StoredTable:
    sql: str
    """The table's name, quoted and qualified."""
    columns: list[StoredColumn] = field(default_factory=list)
    """The table's columns, or none if there is no such table yet."""
    entanglement: str | None = None
    """Why deleting the table's rows could reach other tables, as in "is a view"."""
    warning: str | None = None
    """The warning to log if the table is created."""


class Dialect(Protocol):
    has_untyped_columns: bool
    temporary_schema: str

    def uri(self, database: Database, purpose: Purpose) -> str:
        """Return the address to give the driver."""

    def start(self, cursor: Any) -> None:
        """Set up a new connection, which is in autocommit mode."""

    def is_outage(self, error: Exception) -> bool:
        """Return whether the database failed or stayed busy, as opposed to refusing."""

    def read(self, cursor: Any, query: str, source: Source, request: Request) -> Iterator[Batch]:
        """Run a query once, and yield its rows."""

    def storable(self, column: pa.ChunkedArray) -> pa.ChunkedArray:
        """Return a column in a type that the driver writes exactly, or raise an Arrow error."""

    def begin(self, cursor: Any) -> None:
        """Start a transaction that will write."""

    def lock(self, cursor: Any, name: str) -> None:
        """Keep other runs from making or replacing the named table until the transaction ends."""

    def columns(self, cursor: Any, table: str, schema: str) -> list[StoredColumn]:
        """Return the columns of a table in a schema."""

    def find(self, cursor: Any, name: str) -> StoredTable:
        """Look a table up by the name that the user gave."""

    def count(self, cursor: Any, table: StoredTable) -> int | None:
        """Return a table's number of rows, or None if there is no right to read them."""

    def folded(self, name: str) -> str:
        """Return the form in which the database compares names that are not quoted."""

    def check_new_names(self, names: list[str]) -> None:
        """Refuse names that a new table's columns cannot have."""

    def created(self, cell: str, data_type: pa.DataType, origin: str | None) -> str:
        """Return the SQL that gives a new table's column its type and values.

        Args:
            cell: the column's name in the draft.
            origin: its type in the database that it was read from, where Arrow has no such type.
        """

    def converted(self, cell: StoredColumn, column: StoredColumn) -> tuple[str, str | None]:
        """Return the SQL that stores a draft's cell in a column, and a condition to check first.

        The condition is true where storing would change the value, and None if it never would.
        """
