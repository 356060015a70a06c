"""Dates and times: from text or Arrow types to Unix seconds, and from those to features.

A time with a zone is moved to UTC, and one without is taken as it stands, until `zones` puts them
on one clock. The machine's own zone is never consulted.
"""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from xf_runtime._base import Doubles, Flags, opt
from xf_runtime._cells.cells import CellError
from xf_runtime._cells.column import Column
from xf_runtime._cells.levels import as_text
from xf_runtime._cells.text import blank_missing, flags, group_numbers, to_numpy
from xf_runtime._tables import Source

PARTS = ("instant", "month", "day", "weekday", "hour")

_DAY = 86_400
_TICKS = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
_MONTHS = "january february march april may june july august september october november december"
_MONTH_NAMES = [name[:length] for length in (3, 4, 9) for name in _MONTHS.split()]
_TIME = (
    r"(?:(?:t|,? +)(?P<hour>\d{1,2}):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?"
    r" ?(?P<half>[ap]m)? ?(?:z|utc|gmt)?(?:(?P<sign>[+-])(?P<zone_h>\d\d):?(?P<zone_m>\d\d)?)?)?"
)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_NTH = r"(?P<day>\d{1,2})(?:st|nd|rd|th)?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_YEAR_FIRST = r"(?P<year>\d{4})[-/.](?P<month>\d{1,2})[-/.](?P<day>\d{1,2})"
_DOTTED = (
    r"(?P<day>\d{1,2})\.(?P<month>\d{1,2})\.(?P<year>\d{4})",
    r"(?P<day>\d\d)\.(?P<month>\d\d)\.(?P<year>\d\d)",
)
_NAMED_MONTH = (
    rf"{_WEEKDAY}{_NTH}\.?[-/ ]?(?P<name>[a-z]{{3,9}})\.?,?[-/ ]?{_YEAR}",
    rf"{_WEEKDAY}(?P<name>[a-z]{{3,9}})\.?[-/ ]{_NTH},?[-/ ]{_YEAR}",
    r"(?P<year>\d{4})[-/ ](?P<name>[a-z]{3,9})[-/ ](?P<day>\d{1,2})",
)
_EITHER_ORDER = (
    rf"(?P<day>\d{{1,2}})/(?P<month>\d{{1,2}})/{_YEAR}",
    r"(?P<day>\d{1,2})-(?P<month>\d{1,2})-(?P<year>\d{4})",
)


LIKE_A_DATE = "(?i)(?:{})(?:[t ,].*)?".format(
    "|".join(
        (
            r"\d\d?[-/. ]+\d\d?[-/. ]+(?:\d\d|\d{4})\.?|\d{4}[-/._ ]+\d\d?[-/._ ]+\d\d?\.?",
            r"\d{4}[-/][01]?\d|[01]?\d[-/]\d{4}|[0-3]?\d/[0-3]?\d|\d{4}-?[qw]\d\d?",
            r"\d{8}[t -]\d[\d:.+z-]+",
            rf"(?:\pL+,? |\d\d?\W*)?(?:{'|'.join(_MONTH_NAMES)})\W*\d[\d\W]*",
            rf"\d+\W*(?:{'|'.join(_MONTH_NAMES)})",
            r"\d\d?\.?[-/ ](?:de )?\pL{3,}\.?[-/ ](?:de )?(?:\d\d|\d{4})",  # another language
            r"\d+[年년] ?\d+[月월].*",
        )
    )
)
"""A pattern for text that looks like a date, even in a spelling that needs `--date-format`."""


def is_date(array: pa.Array) -> bool:
    return bool(pa.types.is_timestamp(array.type) or pa.types.is_date(array.type))


def parse_dates(array: pa.Array, column: Column, source: Source) -> tuple[Doubles, Flags | None]:
    """Return Unix seconds, with NaN for missing or bad cells, and a mask of the bad cells."""
    if is_date(array):
        return _seconds(array), None
    encoded = array.dictionary_encode(null_encoding="encode")
    rows = to_numpy(encoded.indices)
    text = blank_missing(as_text(encoded.dictionary))
    try:
        seconds = _parse_text(text, column, source)
    except CellError as error:
        error.row = int(np.argmax(rows == error.row))
        raise
    return seconds[rows], (np.isnan(seconds) & flags(text.is_valid()))[rows]


def parse_times(array: pa.Array) -> tuple[Doubles, Flags | None]:
    """Return times of day as seconds since midnight, and a mask of the bad cells."""
    stamps = pc.binary_join_element_wise("1970-01-01", blank_missing(as_text(array)), " ")
    seconds, bad = parse_dates(stamps, Column("", "date"), Source(""))
    return seconds % _DAY, bad  # a zone's offset may have moved a time to another day


def _seconds(array: pa.Array) -> Doubles:
    if pa.types.is_date(array.type):
        array = array.cast(pa.timestamp("ms"))
    ticks = to_numpy(array.cast(pa.int64()).cast(pa.float64(), safe=False))
    return np.asarray(np.round(ticks / _TICKS[array.type.unit], 3))


def _parse_text(text: pa.Array, column: Column, source: Source) -> Doubles:
    seconds = np.full(len(text), np.nan)
    date_format = source.date_format or column.date_format
    if date_format:
        patterns = [
            date_format + time
            for time in ("", " %H:%M", " %H:%M:%S")
            if not time or "%H" not in date_format
        ]
        seconds = _seconds(
            pc.coalesce(*(pc.strptime(text, p, "s", error_is_null=True) for p in patterns))
        )
        seconds[seconds < np.datetime64("0100", "s").astype(float)] = np.nan  # %Y took two digits
        if "%y" in date_format:
            seconds = _in_nearest_century(seconds, column.years)
    lower = pc.ascii_lower(text)
    for spelling in _spellings(date_format):
        todo = np.flatnonzero(np.isnan(seconds) & flags(text.is_valid()))
        if not len(todo):
            break
        matched = pc.extract_regex(lower.take(todo), f"^{spelling}{_TIME}$")
        todo = todo[flags(matched.is_valid())]
        matched = matched.drop_null()
        fields = {field.name: matched.field(field.name) for field in matched.type}
        if len(todo) and spelling in _EITHER_ORDER:
            try:
                day_first = _is_day_first(fields, column, source)
            except CellError as error:
                error.row = int(todo[error.row])
                raise
            first, second = fields["day"], fields["month"]
            fields["day"] = pc.if_else(day_first, first, second)
            fields["month"] = pc.if_else(day_first, second, first)
        seconds[todo] = _assemble(fields)
        short = todo[to_numpy(pc.binary_length(fields["year"])) == 2]
        seconds[short] = _in_nearest_century(seconds[short], column.years)
    return seconds


def _in_nearest_century(seconds: Doubles, years: Sequence[int]) -> Doubles:
    """Move dates of 1969 to 2068 by whole centuries, to be nearest to the range `years`."""
    if not years or not len(seconds):
        return seconds
    months = np.nan_to_num(seconds).astype("datetime64[s]").astype("datetime64[M]")
    shifts = np.array([0, -100, 100, -200])
    candidates = months.astype(np.int64)[:, None] // 12 + 1970 + shifts
    moved = months + 12 * shifts[abs(candidates - candidates.clip(*years)).argmin(axis=1)]
    offsets = moved.astype("datetime64[s]") - months.astype("datetime64[s]")
    return np.asarray(seconds + offsets.astype(np.float64))


def _spellings(date_format: str | None) -> list[str]:
    """Return the date patterns to try that do not contradict the given format."""
    order = "".join(re.findall("%([dmyY])", date_format or ""))
    spellings = list(_NAMED_MONTH)
    if not order.lower().startswith("yd"):
        spellings.insert(0, _YEAR_FIRST)
    if not order.startswith("y"):
        spellings += _EITHER_ORDER if order.startswith("m") else (*_DOTTED, *_EITHER_ORDER)
    return spellings


def _is_day_first(fields: dict[str, pa.Array], column: Column, source: Source) -> Flags | bool:
    """Return whether the day comes before the month, for all cells or for each cell.

    The given format decides, else the training order, else a cell that can be read only one way.
    Such a cell decides for a whole file, but among rows that a program passes only for itself.
    """
    first, second = group_numbers(fields["day"]), group_numbers(fields["month"])
    evidence = {
        True: (first > 12) & (first <= 31) & (second <= 12),
        False: (second > 12) & (second <= 31) & (first <= 12),
    }
    date_format = source.date_format or column.date_format or ""
    day_first = source.day_first.get(column.name, column.day_first)
    if date_format.startswith(("%d", "%m")):
        day_first = date_format.startswith("%d")
    advice = f"Pass {opt.date_format}, such as %d/%m/%Y or %m/%d/%Y."
    if day_first is None:
        if not (source.is_whole and (evidence[True] | evidence[False]).any()):
            unclear = (first != second) & (first <= 12) & (second <= 12)
            if unclear.any():
                raise CellError(int(unclear.argmax()), f"may put the day or month first. {advice}")
            return np.asarray(~evidence[False])
        day_first = bool(evidence[True].sum() > evidence[False].sum())
        source.day_first[column.name] = day_first
    if evidence[not day_first].any():
        raise CellError(
            int(evidence[not day_first].argmax()),
            f"does not put the {'day' if day_first else 'month'} first, as expected here. {advice}",
        )
    return day_first


def _assemble(fields: dict[str, pa.Array]) -> Doubles:
    """Return Unix seconds from a date pattern's groups, with NaN for an impossible date."""
    year, day, hour, minute, second, zone_h, zone_m = (
        group_numbers(fields[key])
        for key in ("year", "day", "hour", "minute", "second", "zone_h", "zone_m")
    )
    if "name" in fields:
        name_index = to_numpy(pc.index_in(fields["name"], pa.array(_MONTH_NAMES)).fill_null(-1))
        month = np.where(name_index < 0, 0, name_index % 12 + 1).astype(np.float64)
    else:
        month = group_numbers(fields["month"])
    is_short = to_numpy(pc.binary_length(fields["year"])) == 2
    year = year + is_short * np.where(year < 69, 2000, 1900)  # the POSIX rule
    is_am, is_pm = (flags(pc.equal(fields["half"], half)) for half in ("am", "pm"))
    valid = (hour <= np.where(is_am | is_pm, 12, 23)) & (minute < 60) & (second < 61)
    hour = np.where(is_am | is_pm, hour % 12 + 12 * is_pm, hour)
    offset = np.where(flags(pc.equal(fields["sign"], "-")), -1, 1) * (3600 * zone_h + 60 * zone_m)

    months = ((year - 1970) * 12 + month - 1).astype(np.int64).astype("datetime64[M]")
    start, end = (m.astype("datetime64[D]").astype(np.int64) for m in (months, months + 1))
    valid &= (month >= 1) & (month <= 12) & (day >= 1) & (day <= end - start)
    seconds = (start + day - 1) * _DAY + 3600 * hour + 60 * minute + second - offset
    return np.where(valid, np.round(seconds, 3), np.nan)


def split_dates(seconds: Doubles, origin: float, parts: Sequence[str]) -> list[Doubles]:
    missing = np.isnan(seconds)
    days = (np.where(missing, 0, seconds) // _DAY).astype(np.int64)
    months = days.astype("datetime64[D]").astype("datetime64[M]")
    values = {
        "instant": seconds - origin,
        "month": months.astype(np.int64) % 12 + 1,
        "day": days - months.astype("datetime64[D]").astype(np.int64) + 1,
        "weekday": (days + 3) % 7,  # Monday is 0, and 1 January 1970 was a Thursday
        "hour": (seconds - days * _DAY) / 3600,
    }
    return [np.where(missing, np.nan, values[part]) for part in parts]
