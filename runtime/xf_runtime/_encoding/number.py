"""Columns of numbers."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from xf_runtime._base import Doubles, Flags, quoted
from xf_runtime._encoding.cells import CellError, column_array, naming_the_cell
from xf_runtime._encoding.kind import CELLS_SAMPLED, FEWEST_ROWS_FOR_AN_ID, MeasureEncoder, Verdict
from xf_runtime._encoding.levels import as_text
from xf_runtime._encoding.number_text import parse_numbers
from xf_runtime._encoding.text import blank_missing, is_text, matches
from xf_runtime._encoding.units import units_of
from xf_runtime._format import Column
from xf_runtime._tables import Batch, Source

_ID_NAME = re.compile(
    r"(?i:(?:^|[\W_])(?:id|uid|uuid|key|index|idx|row_?(?:no|num|number)?|no|nr)(?:$|[\W_]))"
    r"|[a-z]I[dD]$|^Unnamed: \d+$|^__index_level_\d+__$"
)


class NumberEncoder(MeasureEncoder):
    kind, has_decimal_mark = "number", True

    @staticmethod
    def is_apparent(name: str, batches: Sequence[Batch]) -> bool:
        has_codes = (_has_codes(column_array(batch, name)) for batch in batches)
        return holds_numbers(name, batches) and not any(has_codes)

    @classmethod
    def spelling(cls, name: str, batches: Sequence[Batch]) -> Column:
        return Column(name, cls.kind, unit=usual_unit(name, batches))

    def takes_as_is(self, data_type: pa.DataType) -> bool:
        is_number = pa.types.is_integer(data_type) or data_type in (pa.float64(), pa.float32())
        return is_number and not self.column.unit

    def parse(self, array: pa.Array, source: Source) -> tuple[Doubles, Flags | None]:
        column = self.column
        return parse_numbers(array, source, decimal_comma=column.decimal_comma, unit=column.unit)

    def complaint(self, cell: pa.Scalar, source: Source) -> str:
        note = _note(source, self.column.unit, cell)
        return f"is not a number{note}. Fix it, or pass --on-bad-value missing."

    def verdict(self, values: Doubles, batches: Sequence[Batch], *, is_forced: bool) -> Verdict:
        has_comma = any(batch.source.decimal == "," for batch in batches)
        column = replace(self.column, origin=_origin(values), decimal_comma=has_comma)
        note = f"{values.min():.6g} to {values.max():.6g} {column.unit}".rstrip()
        is_id = not is_forced and _is_numeric_id(column.name, values)
        return Verdict(column.name, column, note, is_id=is_id)


def _note(source: Source, unit: str, cell: pa.Scalar) -> str:
    """What a cell that is not a number may have got wrong."""
    decimal = source.decimal
    if unit and unit not in str(cell):
        return f" written with {quoted(unit)}, as the training file's were"
    if decimal and {".": ",", ",": "."}[decimal] in str(cell):
        return f" with {quoted(decimal)} as the decimal mark (see --decimal)"
    return ""


def finite_numbers(batch: Batch, name: str, unit: str = "") -> Doubles:
    """A target or a weight: such a column may have gaps, but nothing in it can be clamped."""
    array = column_array(batch, name)
    with naming_the_cell(batch, name, array):
        values, bad = parse_numbers(array, batch.source, unit=unit)
        bad = (abs(values) > 1e30) | (False if bad is None else bad)
        if bad.any():
            row = int(bad.argmax())
            note = _note(batch.source, unit, array[row])
            raise CellError(row, f"is not a finite number{note}. Fix it, or leave it empty.")
    return values


def usual_unit(name: str, batches: Sequence[Batch]) -> str:
    """The currency or percent sign beside most of a column's first values, if there is one."""
    for batch in batches:
        if not is_text(array := column_array(batch, name)):
            continue
        sample = blank_missing(as_text(array.unique()[:CELLS_SAMPLED])).drop_null()
        if len(sample):
            units = Counter(units_of(sample).to_pylist())
            return str(units.most_common(1)[0][0] or "")
    return ""


def holds_numbers(name: str, batches: Sequence[Batch]) -> bool:
    """True as well where a few cells are not numbers: those are mistakes, to be reported."""
    n_good, n_bad, unit = 0, 0, usual_unit(name, batches)
    numbers: set[float] = set()
    words: set[str] = set()
    for batch in batches:
        array = column_array(batch, name)
        try:
            values, bad = parse_numbers(array, batch.source, unit=unit)
        except CellError:  # numbers such as 1,234, whose mark the encoder will ask about
            return bool(unit) or _mostly_digits(array)
        present = values[~np.isnan(values)]
        n_good += len(present)
        numbers.update(np.unique(present[: 10 * CELLS_SAMPLED]).tolist()[:100])
        if bad is not None and bad.any():
            n_bad += int(bad.sum())
            words.update(pc.unique(array.filter(bad))[:100].to_pylist())
    if not n_bad:
        return True
    # With few different numbers, as in 0, 1, 2 and "3+", the words are levels like the rest.
    is_varied = len(numbers) > 12
    return is_varied and (n_bad <= 0.05 * n_good or (len(words) <= 3 and n_bad <= n_good))


def _mostly_digits(text: pa.Array) -> bool:
    return bool(matches(text, r"[\d\s.,()+-]+").sum() > 0.5 * (len(text) - text.null_count))


def _has_codes(array: pa.Array) -> bool:
    """Cells that parse as numbers but are not quantities: postcodes such as 02134, and booleans."""
    return is_text(array) and bool(matches(array, r"\s*(?:0\d+|(?i:true|false))\s*").any())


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


def _is_numeric_id(name: str, values: Doubles) -> bool:
    if len(values) < FEWEST_ROWS_FOR_AN_ID or not (abs(values) < 1e30).all() or (values % 1).any():
        return False
    if name == "Unnamed: 0":  # a pandas index, which may repeat
        return True
    if _ID_NAME.search(name):
        is_rounded = abs(values).min() > 2**53  # so that neighbouring ids look equal
        return bool(is_rounded) or len(np.unique(values)) >= 0.95 * len(values)
    return values[0] in (0, 1) and bool((np.diff(values) == 1).all())
