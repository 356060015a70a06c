"""Numbers, from any numeric type or from text as people write it."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from xf_runtime._base import Doubles, Flags, opt, quoted
from xf_runtime._cells.cells import CellError
from xf_runtime._cells.column import Column
from xf_runtime._cells.text import blank_missing, contains, flags, is_text, matches, to_numpy, trim
from xf_runtime._cells.units import PERCENT, dashes_as_zeros, without_unit
from xf_runtime._tables import Source

THOUSANDS = {".": ",", ",": "."}
"""The thousands separator that goes with each decimal mark."""
_SPACES = r"[ '\x{2019}\x{a0}\x{202f}\x{2009}]"
# Either a decimal with three places or a whole number with a thousands mark.
_AMBIGUOUS = r"[+-]?[1-9]\d{0,2}[%s]\d{3}"
_FIRST_CELLS = 64
_ADVICE = f"Pass {opt.decimal('.')} or {opt.decimal} , to say which."


def _pattern(decimal: str) -> str:
    mark = f"[{THOUSANDS[decimal]}]"
    grouped = rf"[1-9]\d{{0,2}}(?:(?:{mark}\d{{3}})+|(?:{_SPACES}\d{{3}})+)"
    in_lakhs = rf"[1-9]\d?(?:{mark}\d\d)+{mark}\d{{3}}"
    digits = rf"(?:\d+|{grouped}|{in_lakhs})(?:[{decimal}]\d*)?|[{decimal}]\d+"
    return rf"[+-]?(?:(?:{digits})(?:[eE][+-]?\d+)?|(?i:inf|infinity))"


_PATTERNS = {decimal: _pattern(decimal) for decimal in ".,"}


@dataclass(frozen=True)
class Notation:
    """The rules by which the numbers in one column of one source are parsed."""

    decimal: str
    ambiguous_marks: str = ""
    """The marks with which a cell such as 1,234 is refused, since it might be meant either way."""
    is_changed: bool = False
    """Whether the mark differs from the training file's. If so, no cell may contradict it."""

    @classmethod
    def of(cls, column: Column, source: Source) -> "Notation":
        trained = column.decimal
        if source.decimal:
            return cls(source.decimal)
        if mark := source.marks.get(column.name):
            return cls(mark, is_changed=mark != trained)
        if source.usual_mark == THOUSANDS[trained]:
            return cls(THOUSANDS[trained], ".,", is_changed=True)
        if source.semicolons and trained == "." and not source.usual_mark:
            return cls(trained, ".,")
        return cls(trained, "" if column.grouped else THOUSANDS[trained])


def _normalise_signs(text: pa.Array) -> pa.Array:
    """Return the cells with every minus as a leading hyphen, and missing values as null."""
    text = pc.replace_substring_regex(trim(text), r"^[-\x{2212}\x{2013}]\pZ*", "-")
    text = pc.replace_substring(text, "\N{MINUS SIGN}", "-")
    if contains(text, b"("):
        text = pc.replace_substring_regex(text, r"^\(\pZ*([.,]?\d[^)]*?)\pZ*\)$", r"-\1")
    if contains(text, b"-"):
        text = pc.replace_substring_regex(text, r"^(\d[^-]*)-$", r"-\1")
    return blank_missing(text)


def has_marks(array: pa.Array) -> bool:
    return is_text(array) and (contains(array, b".") or contains(array, b","))


def count_mark_votes(array: pa.Array) -> Counter[str]:
    """Count roughly, for each decimal mark, the cells that are numbers only with that mark."""
    if not has_marks(array):
        return Counter()
    plain = r"-?(?:\d+\.(?:\d\d?|\d{4,})|0\.\d+)"
    if not contains(array, b",") and matches(array[:_FIRST_CELLS], plain).mean() > 0.5:
        return Counter({".": len(array)})
    counted = array.value_counts()
    text = _normalise_signs(without_unit(counted.field("values")))
    counts = to_numpy(counted.field("counts"))
    point, comma = (matches(text, _PATTERNS[decimal]) for decimal in ".,")
    if 2 * counts[point | comma].sum() <= counts[flags(text.is_valid())].sum():
        return Counter()
    votes = {".": int(counts[point & ~comma].sum()), ",": int(counts[comma & ~point].sum())}
    return +Counter(votes)  # the plus drops a count of zero


def parse_numbers(array: pa.Array, column: Column, source: Source) -> tuple[Doubles, Flags | None]:
    """Return values, with NaN for missing or bad cells, and a mask of the bad cells or None.

    A currency may be left off. A percent sign may not, as 0.5 could be 0.5% or 50%, unless a
    workbook's formats have settled that.
    """
    if not is_text(array):
        values, bad = _parse_typed(array)
    else:
        values, bad = _parse_text(array, column, Notation.of(column, source))
    if column.unit != PERCENT:
        return values, bad
    has_percent = flags(pc.match_substring(array, PERCENT)) if is_text(array) else np.False_
    if column.as_fraction:
        return np.where(has_percent, values / 100, values), bad
    if column.name in source.percent_columns:
        return np.where(has_percent, values, values * 100), bad
    ambiguous = (abs(values) > 0) & ~has_percent
    return np.where(ambiguous, np.nan, values), ambiguous if bad is None else ambiguous | bad


def _parse_typed(array: pa.Array) -> tuple[Doubles, Flags | None]:
    if pa.types.is_duration(array.type):
        return to_numpy(array) / np.timedelta64(1, "s"), None
    if pa.types.is_temporal(array.type):
        return np.full(len(array), np.nan), flags(array.is_valid())
    if pa.types.is_decimal(array.type):  # cast through text, to round as the same CSV cell would
        array = array.cast(pa.string())
    if pa.types.is_boolean(array.type) or is_text(array):
        array = array.cast(pa.float64())
    return to_numpy(array).astype(np.float64, copy=False), None


def _parse_text(
    array: pa.Array, column: Column, notation: Notation
) -> tuple[Doubles, Flags | None]:
    point_is_safe = notation.decimal == "." and "." not in notation.ambiguous_marks
    if point_is_safe or not contains(array, b"."):
        try:
            array[:_FIRST_CELLS].cast(pa.float64())  # failing is slow, so fail early
            return to_numpy(array.cast(pa.float64())), None
        except pa.ArrowInvalid:
            pass
    encoded = array.dictionary_encode(null_encoding="encode")
    rows = to_numpy(encoded.indices)
    text = dashes_as_zeros(encoded.dictionary, accounting=column.accounting)
    try:
        text = _normalise_signs(without_unit(text, column.unit) if column.unit else text)
        values, bad = _parse_cleaned(text, notation)
    except CellError as error:
        error.row = int(np.argmax(rows == error.row))
        raise
    return values[rows], bad[rows]


def _parse_cleaned(text: pa.Array, notation: Notation) -> tuple[Doubles, Flags]:
    decimal, thousands = notation.decimal, THOUSANDS[notation.decimal]
    if notation.ambiguous_marks:
        ambiguous = matches(text, _AMBIGUOUS % notation.ambiguous_marks)
        if ambiguous.any():
            complaint = f"may have a decimal mark or a thousands mark. {_ADVICE}"
            raise CellError(int(ambiguous.argmax()), complaint)
    readable = matches(text, _PATTERNS[decimal])
    if notation.is_changed and (other := matches(text, _PATTERNS[thousands]) & ~readable).any():
        complaint = f"lacks the decimal mark {quoted(decimal)} that other cells have. {_ADVICE}"
        raise CellError(int(other.argmax()), complaint)
    digits = pc.replace_substring_regex(
        pc.if_else(readable, text, None), f"[{thousands}]|{_SPACES}", ""
    )
    values = to_numpy(pc.replace_substring(digits, ",", ".").cast(pa.float64()))
    true, false = matches(text, "(?i:true)"), matches(text, "(?i:false)")
    values = np.where(true, 1.0, np.where(false, 0.0, values))
    return values, flags(text.is_valid()) & ~(readable | true | false)
