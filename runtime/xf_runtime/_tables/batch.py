"""What every reader is asked for, and what it yields."""

import codecs
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from xf_runtime._base import Flags, InputError, Integers, opt, quoted

CELLS_PER_BATCH = 2**19


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """The settings for parsing a file. Any that is None is inferred from the file."""

    delimiter: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8"
    date_format: str | None = None
    time_zone: str | None = None
    sheet: str | None = None
    query: str | None = None
    is_parallel: bool = False
    """Whether columns may be decoded side by side, on Arrow's threads."""

    def __post_init__(self) -> None:
        delimiter = self.delimiter
        if delimiter is not None and (len(delimiter.encode()) != 1 or delimiter in '"\r\n'):
            raise InputError(
                f"{opt.delimiter} must be one ASCII character; got {quoted(delimiter)}."
            )
        if self.decimal not in (None, ".", ","):
            raise InputError(f'{opt.decimal} must be "." or ","; got {self.decimal!r}.')
        if self.date_format is not None and "%" not in self.date_format:
            raise InputError(
                f"{opt.date_format} takes a strptime pattern such as %d/%m/%Y; got "
                f"{quoted(self.date_format)}."
            )
        if self.time_zone is not None and not _is_zone(self.time_zone):
            raise InputError(
                f"{opt.time_zone} {quoted(self.time_zone)} is not known. Use a name such as "
                "America/New_York or UTC, or an offset such as +05:30."
            )
        try:
            "".encode(codecs.lookup(self.encoding).name)
        except LookupError:
            raise InputError(
                f"{opt.encoding} {quoted(self.encoding)} is not known. Try cp1252 or utf-16."
            ) from None

    def source(self, name: str, **facts: Any) -> "Source":
        """Return a new source with these options' decimal mark, date format and time zone."""
        return Source(name, self.decimal, self.date_format, self.time_zone, **facts)


def _is_zone(name: object) -> bool:
    try:
        pc.local_timestamp(pa.array([0], pa.timestamp("s", name)))
    except (pa.ArrowException, TypeError):
        return False
    return bool(name)


@dataclass(frozen=True)
class Request:
    """The columns to read. Their names also reveal a file's header row and separator."""

    names: Sequence[str]
    with_others: bool = False
    only_kept: Sequence[str] = ()
    """The names that are only kept, which may be the file's spelling of another name's column."""
    optional: Sequence[str] = ()
    """More columns, which are read if the table has them."""

    @classmethod
    def keeping(cls, names: Sequence[str], keep: Sequence[str]) -> "Request":
        return cls([*names, *keep], only_kept=[name for name in keep if name not in names])


@dataclass
class Source:
    """One file or dataframe, with what its reader and its batches have shown so far."""

    name: str
    decimal: str | None = None
    """The decimal mark that the caller gave, which overrides any that is inferred."""
    date_format: str | None = None
    time_zone: str | None = None
    """The time zone of the times that state none."""
    is_whole: bool = False
    """Whether this is a file or a training table, whose number and date formats may be inferred.

    Rows that a program passes are any few of many, so none may change how another is read.
    """
    partitions: dict[str, str | None] = field(default_factory=dict)
    """The value of each partition column in the names of the file's folders."""
    from_partitions: dict[str, str | None] = field(default_factory=dict)
    """The values of the requested partition columns, by their requested names."""
    unread: Sequence[str] = ()
    """The columns of a file that were not requested."""
    stored_index: frozenset[str] = frozenset()
    """The columns in which pandas kept its index."""
    percent_columns: frozenset[str] = frozenset()
    """The columns of a sheet that show 12.5% and hold 0.125."""
    database_types: dict[str, str] = field(default_factory=dict)
    """PostgreSQL's types for the columns that come from it as text, such as numeric."""
    semicolons: bool = False
    empty_rows: int = 0
    sampled_share: float = 1.0
    """The share of a large training table's rows that its columns are judged by."""

    usual_mark: str | None = None
    """The decimal mark that the source's numbers have shown."""
    marks: dict[str, str] = field(default_factory=dict)
    """The decimal mark of each column for which the mark is beyond doubt."""
    has_assumed_marks: bool = False
    """Whether cells such as 1.234 were read as in training, before any mark was shown."""
    day_first: dict[str, bool] = field(default_factory=dict)


@dataclass(frozen=True)
class Batch:
    table: pa.Table
    source: Source
    first_row: int = 0
    line_of: Callable[[int], int] | None = None
    """A function from a row to the line on which it starts. Slow: for error messages only."""
    picked: Integers | None = None
    """In a sample, each row's index in its source."""

    @property
    def row_numbers(self) -> Integers:
        return self.first_row + np.arange(len(self.table)) if self.picked is None else self.picked

    def place(self, row: int, column: str) -> str:
        line = f" (line {self.line_of(row)})" if self.line_of else ""
        number = self.first_row + row if self.picked is None else self.picked[row]
        return f"{self.source.name}, row {number + 1}{line}, column {quoted(column)}"

    def filtered(self, is_kept: Flags) -> "Batch":
        """Return a sample of the rows, which holds on to none of the others."""
        return Batch(self.table.filter(is_kept), self.source, picked=self.row_numbers[is_kept])

    def split(self, size: int) -> Iterator["Batch"]:
        """Yield the rows in batches of `size`: at least one batch, even if it is empty."""
        if len(self.table) <= size:
            yield self
            return
        for start in range(0, len(self.table), size):
            line_of = self.line_of and partial(_shifted, self.line_of, start)
            yield Batch(self.table.slice(start, size), self.source, self.first_row + start, line_of)

    @staticmethod
    def joined(batches: Sequence["Batch"]) -> "Batch":
        """Concatenate consecutive batches that have one source and one schema."""
        first = batches[0]
        lines = [batch.line_of for batch in batches if batch.line_of]
        starts = [batch.first_row - first.first_row for batch in batches]

        def line_of(row: int) -> int:
            i = bisect_right(starts, row) - 1
            return lines[i](row - starts[i])

        table = pa.concat_tables([batch.table for batch in batches]).combine_chunks()
        return replace(first, table=table, line_of=line_of if lines else None)


def _shifted(line_of: Callable[[int], int], start: int, row: int) -> int:
    return line_of(start + row)


def rows_per_batch(n_columns: int) -> int:
    return max(CELLS_PER_BATCH // max(n_columns, 8), 256)


def split_table(table: pa.Table, source: Source, first_row: int = 0) -> Iterator[Batch]:
    return Batch(table, source, first_row).split(rows_per_batch(table.num_columns))
