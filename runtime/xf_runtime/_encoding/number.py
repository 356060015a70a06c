"""Columns of numbers."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from xf_runtime._base import Doubles, Flags, quoted
from xf_runtime._encoding.cells import CellError, naming_the_cell, number_cells
from xf_runtime._encoding.decimal_marks import learn_own_mark, shown_mark
from xf_runtime._encoding.kind import (
    CELLS_SAMPLED,
    FEWEST_ROWS_FOR_AN_ID,
    ODD_SHARE,
    MeasureEncoder,
    Verdict,
)
from xf_runtime._encoding.levels import as_text
from xf_runtime._encoding.number_text import THOUSANDS, Notation, parse_numbers
from xf_runtime._encoding.sentinels import sentinel_numbers
from xf_runtime._encoding.text import blank_missing, contains, is_text, matches
from xf_runtime._encoding.units import PERCENT, units_of
from xf_runtime._format import Column
from xf_runtime._tables import Batch, Source

_TIME_NAME = re.compile(r"(?i)(?:hour|day|week|month|quarter|year|period|time)s?[\W_]+[a-z]+\.?")
_ID_NAME = re.compile(
    r"(?i:(?:^|[\W_])(?:id|uid|uuid)(?:$|[\W_])"
    r"|(?:^|[\W_])(?:key|index|idx|row_?(?:no|num|number)?|no|nr)\W*$|^order$)"
    r"|[a-z]I[dD]$|^Unnamed: \d+$"
)
_SURELY_RUNNING = 100  # rows, in any order


class NumberEncoder(MeasureEncoder):
    kind, has_decimal_mark = "number", True

    @staticmethod
    def is_apparent(name: str, batches: Sequence[Batch]) -> bool:
        return holds_numbers(name, batches) and not _has_codes(name, batches)

    @classmethod
    def spelling(cls, name: str, batches: Sequence[Batch]) -> Column:
        marks = filter(None, (shown_mark(name, batch.source) for batch in batches))
        unit = usual_unit(name, batches)
        as_fraction = not unit and any(name in batch.source.percent_columns for batch in batches)
        has_brackets = any(
            contains(text, b"(") and matches(text, r"\s*\([\d\s.,]+\)\s*").any()
            for text in _texts(name, batches)
        )
        return Column(
            name,
            cls.kind,
            decimal_comma=next(marks, None) == ",",
            unit=PERCENT if as_fraction else unit,
            accounting=has_brackets or unit not in ("", PERCENT),
            as_fraction=as_fraction,
        )

    def takes_as_is(self, data_type: pa.DataType) -> bool:
        is_number = pa.types.is_integer(data_type) or data_type in (pa.float64(), pa.float32())
        return is_number and not self.column.unit

    def parse(self, array: pa.Array, source: Source) -> tuple[Doubles, Flags | None]:
        return parse_numbers(array, self.column, source)

    def sentinels(self) -> list[float]:
        return sentinel_numbers(self.column.missing)

    def complaint(self, cell: pa.Scalar, source: Source) -> str:
        note = _note(self.column, source, cell)
        return f"is not a number{note}. Fix it, or pass --on-bad-value missing."

    def is_grouped(self, batches: Sequence[Batch]) -> bool:
        """Return whether any cell has a mark between its thousands."""
        name, decimal = self.column.name, self.column.decimal
        alike = [batch for batch in batches if shown_mark(name, batch.source) == decimal]
        thousands = rf".*\d[{THOUSANDS[decimal]}]\d{{3}}.*"
        return any(
            contains(text, THOUSANDS[decimal].encode()) and matches(text, thousands).any()
            for text in _texts(name, alike)
        )

    def verdict(self, values: Doubles, batches: Sequence[Batch], *, is_forced: bool) -> Verdict:
        name = self.column.name
        column = replace(self.column, origin=_origin(values), grouped=self.is_grouped(batches))
        unit = "" if column.as_fraction else column.unit
        note = f"{values.min():.6g} to {values.max():.6g} {unit}".rstrip()
        if is_forced or len(values) < FEWEST_ROWS_FOR_AN_ID or not _are_whole(values):
            return Verdict(name, column, note)
        is_id = _is_named_id(name, values)
        return Verdict(
            name, column, note, is_id=is_id, is_counter=not is_id and _is_counter(values)
        )


def _texts(name: str, batches: Sequence[Batch]) -> Iterator[pa.Array]:
    return filter(is_text, (number_cells(batch, name) for batch in batches))


def _note(column: Column, source: Source, cell: pa.Scalar) -> str:
    """What a cell that is not a number may have got wrong."""
    decimal = Notation.of(column, source).decimal
    if column.unit and not column.as_fraction and column.unit not in str(cell):
        return f" written with {quoted(column.unit)}, as the training file's were"
    if THOUSANDS[decimal] in str(cell):
        return f" with {quoted(decimal)} as the decimal mark (see --decimal)"
    return ""


def finite_numbers(
    batch: Batch, name: str, unit: str = "", *, as_fraction: bool = False
) -> Doubles:
    """A target or a weight: such a column may have gaps, but nothing in it can be clamped."""
    learn_own_mark(batch, name)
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
    """Return `finite_numbers`, of a column that is read as training read it."""
    array = number_cells(batch, column.name)
    with naming_the_cell(batch, column.name, array):
        values, bad = parse_numbers(array, column, batch.source)
        bad = (abs(values) > 1e30) | (False if bad is None else bad)
        if bad.any():
            row = int(bad.argmax())
            note = _note(column, batch.source, array[row])
            raise CellError(row, f"is not a finite number{note}. Fix it, or leave it empty.")
    return values


def usual_unit(name: str, batches: Sequence[Batch]) -> str:
    """The currency or percent sign beside most of a column's first values, if there is one."""
    for array in _texts(name, batches):
        first = array.drop_null()[:CELLS_SAMPLED]
        if len(first) and matches(first, r"[-+\d.,eE]+").all():  # the usual case, told quickly
            return ""
        sample = blank_missing(as_text(array.unique()[:CELLS_SAMPLED])).drop_null()
        if len(sample):
            units = Counter(units_of(sample).to_pylist())
            return str(units.most_common(1)[0][0] or "")
    return ""


def holds_numbers(name: str, batches: Sequence[Batch]) -> bool:
    """True as well where a few cells are not numbers: those are mistakes, to be reported."""
    n_good, n_bad, column = 0, 0, NumberEncoder.spelling(name, batches)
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


def _has_codes(name: str, batches: Sequence[Batch]) -> bool:
    """Cells that parse as numbers but are not quantities: postcodes such as 02134, and booleans."""
    n_cells = n_codes = n_fractions = 0
    widths: set[int] = set()
    for text in _texts(name, batches):
        n_cells += len(text) - text.null_count
        n_codes += int(matches(text, r"\s*(?:0\d+|(?i:true|false))\s*").sum())
        n_fractions += int(matches(text, r".*[.,]\d*[1-9].*").sum()) if n_codes else 0
        widths.update(pc.binary_length(text).drop_null().unique().to_pylist())
    n_slips = 2 if len(widths) > 1 and n_cells >= 100 else 0  # true codes tend to have one width
    return n_codes > max(ODD_SHARE * n_cells, n_fractions, n_slips)


def _origin(values: Doubles) -> float:
    """The median, if the values sit so far from zero that float32 would blur them."""
    finite = np.unique(values[abs(values) < 1e30])  # so that a common 0 for "never" counts once
    if not len(finite):
        return 0.0
    low, median, high = np.quantile(finite, [0.25, 0.5, 0.75], method="lower").tolist()
    step = float(np.spacing(np.float32(abs(median))))
    spread = high - low or float(np.ptp(finite))
    is_blurred = step > 1e-5 * spread or (step > 1 and abs(median) > spread)
    return float(median) if is_blurred else 0.0


def _are_whole(values: Doubles) -> bool:
    return bool((abs(values) < 1e30).all() and not (values % 1).any())


def _is_named_id(name: str, values: Doubles) -> bool:
    if name == "Unnamed: 0":  # a pandas index, which may repeat
        return True
    is_rounded = bool(abs(values).min() > 2**53)  # so that neighbouring ids look equal
    if _TIME_NAME.fullmatch(name):  # week_no counts time, and is judged as any counter is
        return False
    return bool(_ID_NAME.search(name)) and (
        is_rounded or len(np.unique(values)) >= 0.95 * len(values)
    )


def _is_counter(values: Doubles) -> bool:
    """A running number, perhaps filtered or shuffled. So crowded, amounts would often repeat."""
    is_crowded = np.ptp(values) < 2 * len(values) and len(np.unique(values)) > 0.99 * len(values)
    steps = np.diff(values)
    return bool(is_crowded and (len(values) >= _SURELY_RUNNING or abs(np.sign(steps).mean()) == 1))
