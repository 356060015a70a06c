"""Durations as text, for outputs that have no such type."""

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
