"""Time zones. A column's times are on one clock: a named zone's, UTC, or an unnamed local one."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from xf_runtime._base import Doubles, Flags, opt
from xf_runtime._cells.cells import CellError, column_array
from xf_runtime._cells.column import Column
from xf_runtime._cells.text import is_text, matches, to_numpy
from xf_runtime._tables import Batch

_CELLS_SEARCHED = 1_000
_ZONED = (
    r"(?i).*(?:\d:\d\d|\dt\d{4})[\d:.,]* ?(?:[ap]m)? ?"
    r"(?:z|utc|gmt|(?:utc|gmt)?[+-]\d\d(?::?\d\d)?)\s*"
)
_ADVICE = (
    f"Pass {opt.time_zone}, such as Europe/Oslo or UTC, to say where the times without one are."
)


def with_clock(column: Column, batches: Sequence[Batch]) -> Column:
    """Return the column with the user's time zone, or with whether its first times have one."""
    if zone := batches[0].source.time_zone:
        return replace(column, zoned=False, time_zone=zone)
    for batch in batches:
        cells = column_array(batch, column.name).drop_null()[:_CELLS_SEARCHED]
        cells = cells.filter(matches(cells, r".*\d.*")) if is_text(cells) else cells
        if len(cells):
            return replace(column, zoned=bool(2 * _has_zone(cells).sum() > len(cells)))
    return replace(column, zoned=False)


def _has_zone(array: pa.Array) -> Flags:
    """Return whether each cell states its time zone or its offset."""
    if is_text(array):
        return matches(array, _ZONED)
    return np.full(len(array), getattr(array.type, "tz", None) is not None)


def to_column_zone(seconds: Doubles, cells: pa.Array, column: Column, zone: str | None) -> Doubles:
    """Convert parsed times to the time zone that the column had in training.

    Args:
        seconds: Unix times for cells with a zone, and local times read as UTC for the rest.
        zone: the time zone that the user gave for cells that state none.
    """
    if column.zoned is None:  # earlier card formats did not always record it
        return seconds
    is_filled = ~np.isnan(seconds)
    is_zoned = _has_zone(cells)

    if column.time_zone:
        zone = zone or column.time_zone
    elif not (is_mismatch := is_filled & (is_zoned != column.zoned)).any():
        return seconds
    elif zone is None:
        has, had = ("no", "one") if column.zoned else ("a", "none")
        complaint = f"has {has} time zone, and the column's times in training have {had}. {_ADVICE}"
        raise CellError(int(is_mismatch.argmax()), complaint)
    clock = column.time_zone or ("UTC" if column.zoned else zone)
    if clock != zone:
        seconds = np.where(is_zoned, seconds, _converted(seconds, zone, to_utc=True))
        is_zoned = is_filled
    return np.where(is_zoned, _converted(seconds, clock, to_utc=False), seconds)


def _converted(seconds: Doubles, zone: str, *, to_utc: bool) -> Doubles:
    whole = np.nan_to_num(seconds).astype(np.int64)
    if to_utc:  # as clocks go back an hour comes twice, and as they go forward one is skipped
        stamps = pa.array(whole, pa.timestamp("s"))
        stamps = pc.assume_timezone(stamps, zone, ambiguous="earliest", nonexistent="latest")
    else:
        stamps = pc.local_timestamp(pa.array(whole, pa.timestamp("s", zone)))
    return np.asarray(seconds + (to_numpy(stamps.cast(pa.int64())) - whole))
