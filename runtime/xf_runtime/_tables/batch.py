"""What every reader is asked for, and what it yields."""

import codecs
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from xf_runtime._base import InputError, quoted, require_choice

CELLS_PER_BATCH = 2**19


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """How a file is spelled. What is None is taken from the file."""

    delimiter: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8"
    date_format: str | None = None

    def __post_init__(self) -> None:
        delimiter = self.delimiter
        if delimiter is not None and (len(delimiter.encode()) != 1 or delimiter in '"\r\n'):
            raise InputError(f"--delimiter must be one ASCII character; got {quoted(delimiter)}.")
        if self.decimal is not None:
            require_choice("--decimal", self.decimal, (".", ","))
        if self.date_format is not None and "%" not in self.date_format:
            raise InputError(
                "--date-format takes a strptime pattern such as %d/%m/%Y; "
                f"got {quoted(self.date_format)}."
            )
        try:
            "".encode(codecs.lookup(self.encoding).name)
        except LookupError:
            raise InputError(
                f"--encoding {quoted(self.encoding)} is not known. Try cp1252 or utf-16."
            ) from None


@dataclass(frozen=True)
class Request:
    """The columns to read. Their names also reveal a file's header row and separator."""

    names: Sequence[str]
    with_others: bool = False
    only_kept: Sequence[str] = ()
    """Those of the names that may be another's column, under the file's own spelling."""

    @classmethod
    def keeping(cls, names: Sequence[str], keep: Sequence[str]) -> "Request":
        return cls([*names, *keep], only_kept=[name for name in keep if name not in names])


@dataclass
class Source:
    """One file or dataframe, with the conventions that its batches have shown so far."""

    name: str
    decimal: str | None = None
    date_format: str | None = None
    semicolons: bool = False
    decimal_is_inferred: bool = False
    day_first: dict[str, bool] = field(default_factory=dict)
    empty_rows: int = 0


@dataclass(frozen=True)
class Batch:
    table: pa.Table
    source: Source
    first_row: int = 0
    line_of: Callable[[int], int] | None = None
    """The line on which a row of this batch starts. Slow: for error messages only."""

    def place(self, row: int, column: str) -> str:
        line = f" (line {self.line_of(row)})" if self.line_of else ""
        return f"{self.source.name}, row {self.first_row + row + 1}{line}, column {quoted(column)}"


def rows_per_batch(n_columns: int) -> int:
    return max(CELLS_PER_BATCH // max(n_columns, 8), 256)


def split_table(table: pa.Table, source: Source, first_row: int = 0) -> Iterator[Batch]:
    """`table` in batches of bounded size; at least one, even if it is empty."""
    size = rows_per_batch(table.num_columns)
    if len(table) <= size:
        yield Batch(table, source, first_row)
        return
    for start in range(0, len(table), size):
        yield Batch(table.slice(start, size), source, first_row + start)
