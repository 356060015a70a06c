"""Whole columns of numbers: how they are written, and reading a target or a weight."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from xf_runtime._base import Doubles, Flags, opt, quoted
from xf_runtime._cells.cells import (
    CELLS_SAMPLED,
    ODD_SHARE,
    CellError,
    naming_the_cell,
    number_cells,
    refuse_first,
)
from xf_runtime._cells.column import Column
from xf_runtime._cells.decimal_marks import learn_column_mark, shown_mark
from xf_runtime._cells.levels import as_text
from xf_runtime._cells.number_text import THOUSANDS, Notation, parse_numbers
from xf_runtime._cells.text import blank_missing, contains, is_text, matches
from xf_runtime._cells.units import PERCENT, units_of
from xf_runtime._tables import Batch, Source


def number_spelling(name: str, batches: Sequence[Batch]) -> Column:
    """Return how a column writes its numbers: its decimal mark and its unit."""
    marks = filter(None, (shown_mark(name, batch.source) for batch in batches))
    unit = usual_unit(name, batches)
    as_fraction = not unit and any(name in batch.source.percent_columns for batch in batches)
    has_brackets = any(
        contains(text, b"(") and matches(text, r"\s*\([\d\s.,]+\)\s*").any()
        for text in text_arrays(name, batches)
    )
    return Column(
        name,
        "number",
        decimal_comma=next(marks, None) == ",",
        unit=PERCENT if as_fraction else unit,
        accounting=has_brackets or unit not in ("", PERCENT),
        as_fraction=as_fraction,
    )


def is_grouped(column: Column, batches: Sequence[Batch]) -> bool:
    """Return whether any cell has a thousands separator."""
    name, decimal = column.name, column.decimal
    same_mark = [batch for batch in batches if shown_mark(name, batch.source) == decimal]
    thousands = rf".*\d[{THOUSANDS[decimal]}]\d{{3}}.*"
    return any(
        contains(text, THOUSANDS[decimal].encode()) and matches(text, thousands).any()
        for text in text_arrays(name, same_mark)
    )


def text_arrays(name: str, batches: Sequence[Batch]) -> Iterator[pa.Array]:
    return filter(is_text, (number_cells(batch, name) for batch in batches))


def number_hint(column: Column, source: Source, cell: pa.Scalar) -> str:
    """Return a hint at why a cell is not a number, to add to an error message."""
    decimal = Notation.of(column, source).decimal
    if column.unit and not column.as_fraction and column.unit not in str(cell):
        return f" written with {quoted(column.unit)}, as the training file's were"
    if THOUSANDS[decimal] in str(cell):
        return f" with {quoted(decimal)} as the decimal mark (see {opt.decimal})"
    return ""


def finite_numbers(
    batch: Batch, name: str, unit: str = "", *, as_fraction: bool = False
) -> Doubles:
    """Read a target or weight column. Cells may be missing, but not bad or beyond 1e30 in size."""
    learn_column_mark(batch, name)
    mark = shown_mark(name, batch.source)
    column = Column(
        name,
        "number",
        decimal_comma=mark == ",",
        unit=unit,
        grouped=bool(mark),
        as_fraction=as_fraction,
    )
    return frozen_numbers(batch, column)


def frozen_numbers(batch: Batch, column: Column) -> Doubles:
    """Read a column as `finite_numbers` does, in the format that training froze."""
    array = number_cells(batch, column.name)
    with naming_the_cell(batch, column.name, array):
        values, bad = parse_numbers(array, column, batch.source)
        bad = (abs(values) > 1e30) | (False if bad is None else bad)
        if bad.any():
            row = int(bad.argmax())
            note = number_hint(column, batch.source, array[row])
            raise CellError(row, f"is not a finite number{note}. Fix it, or leave it empty.")
    return values


def usual_unit(name: str, batches: Sequence[Batch]) -> str:
    """Return the currency or percent sign beside most of a column's first values, or ""."""
    for array in text_arrays(name, batches):
        first = array.drop_null()[:CELLS_SAMPLED]
        if len(first) and matches(first, r"[-+\d.,eE]+").all():  # fast path: plain numbers
            return ""
        sample = blank_missing(as_text(array.unique()[:CELLS_SAMPLED])).drop_null()
        if len(sample):
            units = Counter(units_of(sample).to_pylist())
            return str(units.most_common(1)[0][0] or "")
    return ""


def holds_numbers(name: str, batches: Sequence[Batch]) -> bool:
    """Return whether a column is numeric. A few bad cells are allowed, and reported later."""
    column = number_spelling(name, batches)
    n_good = n_bad = 0
    numbers: set[float] = set()
    words: set[str] = set()
    for batch in batches:
        array = number_cells(batch, name)
        try:
            values, bad = parse_numbers(array, column, batch.source)
        except CellError:  # numbers such as 1,234, whose mark the encoder will ask about
            return bool(column.unit) or _mostly_digits(array)
        present = values[~np.isnan(values)]
        n_good += len(present)
        numbers.update(np.unique(present[: 10 * CELLS_SAMPLED]).tolist()[:100])
        if bad is not None and bad.any():
            n_bad += int(bad.sum())
            words.update(pc.unique(array.filter(bad))[:100].to_pylist())
    if n_bad <= ODD_SHARE * n_good:
        return True
    # With few different numbers, as in 0, 1, 2 and "3+", the words are levels like the rest.
    is_varied = len(numbers) > 12
    return is_varied and (n_bad <= 0.05 * n_good or (len(words) <= 3 and n_bad <= n_good))


def _mostly_digits(text: pa.Array) -> bool:
    return bool(matches(text, r"[\d\s.,()+-]+").sum() > 0.5 * (len(text) - text.null_count))


def given_weights(batch: Batch, name: str, has_target: Flags) -> Doubles:
    weights = finite_numbers(batch, name, usual_unit(name, [batch]))
    refuse_first(
        batch, name, has_target & ~(weights >= 0), "is not a weight. Give a number, 0 or more."
    )
    return weights


def stored_weights(batch: Batch, name: str | None, has_target: Flags) -> Doubles:
    """Return the sample weights from the column that training used, or ones if it is absent."""
    if name is None or name not in batch.table.column_names:
        return np.ones(len(has_target))
    return given_weights(batch, name, has_target)
