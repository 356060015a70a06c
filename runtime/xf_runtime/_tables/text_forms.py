"""Durations, decimals and times as text, for outputs that have no such types."""

from collections.abc import Callable
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

_DECIMALS = {"s": 0, "ms": 3, "us": 6, "ns": 9}


def durations_as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return durations as text like -26:03:04.5, which spreadsheets, pandas and PostgreSQL read."""
    n_decimals = _DECIMALS[column.type.unit]
    ticks = column.cast(pa.int64())
    rest = pc.abs(ticks)
    parts = []
    for size, n_digits in ((10**n_decimals, n_decimals), (60, 2), (60, 2)):
        whole = pc.divide(rest, size)
        part = pc.subtract(rest, pc.multiply(whole, size)).cast(pa.string())
        parts.append(pc.utf8_lpad(part, n_digits, "0"))
        rest = whole
    fraction, seconds, minutes = parts
    sign = pc.if_else(pc.less(ticks, 0), "-", "")
    hours = pc.utf8_lpad(rest.cast("string"), 2, "0")
    text = pc.binary_join_element_wise(sign, hours, ":", minutes, ":", seconds, ".", fraction, "")
    return pc.utf8_rtrim(pc.utf8_rtrim(text, "0"), ".")


def decimals_as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return decimals with all their digits. Arrow alone would write 0.00000000 as 0E-8."""
    text = column.cast(pa.string())
    short = pc.unique(text.filter(pc.match_substring(text, "E")))
    in_full = pa.array([f"{Decimal(cell):f}" for cell in short.to_pylist()], pa.string())
    return pc.coalesce(in_full.take(pc.index_in(text, short)), text)


def times_as_text(
    column: pa.ChunkedArray, spell: Callable[[pa.ChunkedArray], pa.ChunkedArray]
) -> pa.ChunkedArray:
    """Return timestamps as `spell` writes them, but in UTC where their offset has seconds.

    Many zones had such an offset before about 1940, and Arrow writes only its hours and minutes.
    """
    if column.type.tz is None:
        return spell(column)
    utc = column.cast(pa.timestamp(column.type.unit, "UTC"))
    has_seconds = pc.not_equal(pc.second(pc.local_timestamp(column)), pc.second(utc))
    if not pc.any(has_seconds).as_py():
        return spell(column)
    return pc.if_else(has_seconds, spell(utc), spell(column))
