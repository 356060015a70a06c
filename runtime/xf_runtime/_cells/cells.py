"""A batch's column as one array, and errors that name a cell of it."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.compute as pc

from xf_runtime._base import Flags, InputError, opt, quoted
from xf_runtime._cells.text import decoded, is_text
from xf_runtime._tables import MIXED, Batch, as_shown

CELLS_SAMPLED = 1_000
ODD_SHARE = 0.001
"""Up to this share of a column's cells count as mistakes, and never decide the column's kind."""


class CellError(Exception):
    """A cell that must not be guessed at. The encoder adds the file and column, and re-raises."""

    def __init__(self, row: int, complaint: str) -> None:
        super().__init__(complaint)
        self.row = row


@contextmanager
def naming_the_cell(batch: Batch, name: str, array: pa.Array) -> Iterator[None]:
    """Turn a parser's complaint into an error that gives the file, row, column and value."""
    try:
        yield
    except CellError as error:
        cell = array[error.row] if array[error.row].is_valid else ""
        raise InputError(f"{batch.place(error.row, name)}: {quoted(cell)} {error}") from None


def column_array(batch: Batch, name: str) -> pa.Array:
    """Return a column as one decoded array. Refuse nested types, intervals and invalid UTF-8."""
    column = as_shown(batch.table[name])
    if pa.types.is_nested(column.type) or pa.types.is_interval(column.type):
        problem = f"its type is {column.type}, which is not a number, text or a date."
    else:
        try:
            array = decoded(column)
            if is_text(array):  # Parquet's reader and some of its writers do not check UTF-8
                array.validate(full=True)
            return array
        except pa.ArrowInvalid:
            problem = "it holds bytes that are not UTF-8 text. Convert it where it is written."
    raise InputError(
        f"{batch.source.name}, column {quoted(name)}: {problem} In training, {opt.drop} leaves it "
        "out."
    )


def number_cells(batch: Batch, name: str) -> pa.Array:
    """Return a column as `column_array` does, for parsing as numbers.

    A float among text cells is spelled so that it has no decimal mark to mistake.
    """
    if (column := batch.table[name]).type == MIXED:
        return decoded(pc.struct_field(column, "as_number"))
    return column_array(batch, name)


def is_opaque(column: pa.ChunkedArray) -> bool:
    """Return whether a column holds lists, records or bytes, which no encoder can read."""
    column = as_shown(column)
    if pa.types.is_nested(column.type) or pa.types.is_fixed_size_binary(column.type):
        return True
    try:
        decoded(column)
    except pa.ArrowInvalid:  # bytes that are not text
        return True
    return False


def refuse_first(batch: Batch, name: str, is_bad: Flags, complaint: str) -> None:
    """Raise an error that names the first bad cell of a column, if it has any."""
    if is_bad.any():
        with naming_the_cell(batch, name, column_array(batch, name)):
            raise CellError(int(is_bad.argmax()), complaint)
