"""Numbers, from any numeric type or from text as people write it."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from xf_runtime._base import Doubles, Flags
from xf_runtime._encoding.cells import CellError
from xf_runtime._encoding.text import (
    blank_missing,
    contains,
    flags,
    is_text,
    matches,
    to_numpy,
    trim,
)
from xf_runtime._encoding.units import PERCENT, without_unit
from xf_runtime._tables import Source

_SPACES = r"[ '\x{2019}\x{a0}\x{202f}\x{2009}]"
# Either a decimal with three places or a whole number with a thousands mark.
_TWO_WAY = r"[+-]?[1-9]\d{0,2}[%s]\d{3}"


def _pattern(decimal: str) -> str:
    thousands = "," if decimal == "." else "[.]"
    grouped = rf"[1-9]\d{{0,2}}(?:(?:{thousands}\d{{3}})+|(?:{_SPACES}\d{{3}})+)"
    digits = rf"(?:\d+|{grouped})(?:[{decimal}]\d*)?|[{decimal}]\d+"
    return rf"[+-]?(?:(?:{digits})(?:[eE][+-]?\d+)?|(?i:inf|infinity))"


_PATTERNS = {decimal: _pattern(decimal) for decimal in ".,"}


def _cleaned(text: pa.Array) -> pa.Array:
    text = pc.replace_substring(trim(text), "\N{MINUS SIGN}", "-")
    if contains(text, b"("):  # an accountant's minus
        text = pc.replace_substring_regex(text, r"^\((\d[^)]*)\)$", r"-\1")
    return blank_missing(text)


def settle_decimal(source: Source, columns: Iterable[pa.Array]) -> None:
    """Learn a source's decimal mark from the first batch whose numbers can be read only one way."""
    if source.decimal is not None:
        return
    votes = {".": 0, ",": 0}
    for column in columns:
        if is_text(column) and (contains(column, b".") or contains(column, b",")):
            text = _cleaned(without_unit(pc.unique(column)))
            point, comma = (matches(text, _PATTERNS[decimal]) for decimal in ".,")
            if (point | comma).sum() > 0.5 * (len(text) - text.null_count):
                votes["."] += int((point & ~comma).sum())
                votes[","] += int((comma & ~point).sum())
    if any(votes.values()):
        source.decimal, source.decimal_is_inferred = max(votes, key=votes.__getitem__), True


def parse_numbers(
    array: pa.Array, source: Source, *, decimal_comma: bool = False, unit: str = ""
) -> tuple[Doubles, Flags | None]:
    """Values with NaN for missing or bad cells, and which cells were bad, if any might be.

    A currency `unit` may be left off. A percent sign may not: 0.5 could be 0.5% or 50%.
    """
    bare = without_unit(array, unit) if unit and is_text(array) else array
    values, bad = _parse_bare(bare, source, decimal_comma)
    if unit != PERCENT:
        return values, bad
    unclear = abs(values) > 0
    if is_text(array):
        unclear &= ~flags(pc.match_substring(array, PERCENT))
    return np.where(unclear, np.nan, values), unclear if bad is None else unclear | bad


def _parse_bare(
    array: pa.Array, source: Source, decimal_comma: bool
) -> tuple[Doubles, Flags | None]:
    if not is_text(array):
        if pa.types.is_temporal(array.type) and not pa.types.is_duration(array.type):
            return np.full(len(array), np.nan), flags(array.is_valid())
        if pa.types.is_duration(array.type):
            return to_numpy(array) / np.timedelta64(1, "s"), None
        if pa.types.is_decimal(array.type):  # through text, which rounds as a CSV of it would
            array = array.cast(pa.string())
        if pa.types.is_boolean(array.type) or is_text(array):
            array = array.cast(pa.float64())
        return to_numpy(array).astype(np.float64, copy=False), None

    expects_comma = decimal_comma or source.semicolons
    point_is_safe = source.decimal == "." or (source.decimal is None and not expects_comma)
    if point_is_safe or not contains(array, b"."):
        try:
            array[:64].cast(pa.float64())  # failing is slow, so fail early
            return to_numpy(array.cast(pa.float64())), None
        except pa.ArrowInvalid:
            pass
    encoded = array.dictionary_encode(null_encoding="encode")
    rows = to_numpy(encoded.indices)
    try:
        values, bad = _parse_text(_cleaned(encoded.dictionary), source, expects_comma)
    except CellError as error:
        error.row = int(np.argmax(rows == error.row))
        raise
    return values[rows], bad[rows]


def _unclear_marks(text: pa.Array, source: Source, expects_comma: bool) -> str:
    if source.decimal is None:
        return ",." if expects_comma else ","
    # If only another column showed a decimal comma, its "1,2" may have been a list. That is too
    # little to read this column's 12.345 as 12345.
    is_only_inferred = source.decimal == "," and source.decimal_is_inferred and not expects_comma
    return "." if is_only_inferred and not contains(text, b",") else ""


def _parse_text(text: pa.Array, source: Source, expects_comma: bool) -> tuple[Doubles, Flags]:
    if marks := _unclear_marks(text, source, expects_comma):
        unclear = matches(text, _TWO_WAY % marks)
        if unclear.any():
            raise CellError(
                int(unclear.argmax()),
                "may have a decimal mark or a thousands mark. Pass --decimal . or --decimal ,",
            )
    decimal = source.decimal or "."
    thousands = "," if decimal == "." else "."
    readable = matches(text, _PATTERNS[decimal])
    digits = pc.replace_substring_regex(
        pc.if_else(readable, text, None), f"[{thousands}]|{_SPACES}", ""
    )
    values = to_numpy(pc.replace_substring(digits, ",", ".").cast(pa.float64()))
    true, false = matches(text, "(?i:true)"), matches(text, "(?i:false)")
    values = np.where(true, 1.0, np.where(false, 0.0, values))
    return values, flags(text.is_valid()) & ~(readable | true | false)
