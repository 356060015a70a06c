"""Columns of dates, which become an instant and its place in the calendar."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from xf_runtime._base import Doubles, Flags, Floats, opt
from xf_runtime._cells import (
    CELLS_SAMPLED,
    PARTS,
    CellError,
    Column,
    as_text,
    blank_missing,
    column_array,
    flags,
    is_date,
    is_text,
    matches,
    parse_dates,
    sentinel_instants,
    split_dates,
    to_column_zone,
    with_clock,
    years_of,
)
from xf_runtime._features.column import Groups, MeasureEncoder, Verdict
from xf_runtime._features.histograms import Histogram
from xf_runtime._tables import Batch, Source

_DAY = 86_400
_LAST_SHORT_YEAR = 2055  # in training, a later two-digit year moves back a century


class DateEncoder(MeasureEncoder):
    kind = "date"
    always_drifts = True

    @staticmethod
    def is_declared(name: str, batches: Sequence[Batch]) -> bool:
        has_date_type = all(is_date(batch.table[name]) for batch in batches)
        return has_date_type or _fits_format(name, batches[0])

    @staticmethod
    def is_apparent(name: str, batches: Sequence[Batch]) -> bool:
        n_dates = n_bad = 0
        for batch in batches:
            array = column_array(batch, name).drop_null()[:CELLS_SAMPLED]
            try:
                seconds, bad = parse_dates(
                    array, Column(name, "date"), replace(batch.source, day_first={})
                )
            except CellError:  # dates such as 01/02/2024
                return True
            n_dates += int((~np.isnan(seconds)).sum())
            n_bad += 0 if bad is None else int(bad.sum())
            if n_dates + n_bad >= CELLS_SAMPLED:
                break
        return n_dates > 4 * n_bad

    @classmethod
    def spelling(cls, name: str, batches: Sequence[Batch]) -> Column:
        for batch in batches:  # a later batch may show whether the day comes first
            if name not in batch.source.day_first:
                with suppress(CellError):
                    parse_dates(column_array(batch, name), Column(name, cls.kind), batch.source)
        column = Column(name, cls.kind, date_format=batches[0].source.date_format)
        return with_clock(replace(column, years=_two_digit_year_range(column, batches)), batches)

    def parse(self, array: pa.Array, source: Source) -> tuple[Doubles, Flags | None]:
        seconds, is_bad = parse_dates(array, self.column, source)
        if self.column.missing:  # sentinels are matched before the time zone is converted
            seconds = np.where(np.isin(seconds, self.sentinels()), np.nan, seconds)
        return to_column_zone(seconds, array, self.column, source.time_zone), is_bad

    def sentinels(self) -> list[float]:
        return sentinel_instants(self.column.missing)

    def complaint(self, cell: pa.Scalar, source: Source) -> str:
        return f"is not a date. Fix it, or pass {opt.date_format} or {opt.on_bad_value('missing')}."

    def features(self, values: Doubles) -> list[Doubles]:
        return split_dates(values, self.column.origin, self.column.parts)

    def verdict(self, values: Doubles, batches: Sequence[Batch], *, is_forced: bool) -> Verdict:
        name = self.column.name
        origin = float(np.median(values).round())
        varying = _varying_parts(values)
        orders = {b.source.day_first[name] for b in batches if name in b.source.day_first}
        day_first = orders.pop() if len(orders) == 1 else None
        column = replace(
            self.column, origin=origin, parts=varying, day_first=day_first, years=years_of(values)
        )
        return Verdict(name, column, ", ".join(varying))

    def drift(self, histograms: Sequence[Histogram]) -> dict[str, float]:
        """Also report the drift in the share of missing cells, which time does not explain."""
        return {"drift": histograms[0].drift(), "gap_drift": histograms[0].missing_drift()}

    def groups(self, batches: Sequence[Batch], labels: pa.Array, most: int) -> Groups:
        seconds = self.values(batches)
        times = np.nan_to_num(seconds).astype("datetime64[s]")
        for unit in "DMY":
            periods, indices = np.unique(times.astype(f"datetime64[{unit}]"), return_inverse=True)
            if len(periods) <= most:
                break
        names = pa.array(periods.astype(str))
        return names.take(pa.array(indices, mask=np.isnan(seconds))), seconds

    def grown(self, batches: Sequence[Batch], lowest: float, n_spare_features: int) -> Verdict:
        """Add the date parts that have begun to vary, and the new rows' years."""
        column = self.column
        if column.zoned is False and not column.time_zone:  # the update may name the time zone
            column = replace(column, time_zone=batches[0].source.time_zone)
        seconds = DateEncoder(column).values(batches)
        seconds = seconds[~np.isnan(seconds)]
        # A part that never varied had one value at every old time. `lowest` is a float32, and so
        # is rounded to the quarter hour.
        an_old_time = round((lowest + column.origin) / 900) * 900
        varying = _varying_parts(np.append(seconds, an_old_time))
        parts = {*column.parts, *(varying if n_spare_features >= len(PARTS) else ())}
        years = years_of(np.append(seconds, column.origin)) + column.years
        ordered = tuple(part for part in PARTS if part in parts)
        column = replace(column, parts=ordered, years=(min(years), max(years)))
        return Verdict(self.name, column, ", ".join(ordered))

    def redrawn(self, drawn: Doubles, cells: Floats) -> Doubles:
        """Return the features of the drawn dates, each with its real row's time of day."""
        offsets = np.nan_to_num(cells.astype(np.float64) - drawn)
        seconds = drawn + (offsets + _DAY / 2) % _DAY - _DAY / 2 + self.column.origin
        return np.stack(self.features(seconds.round()), axis=1)


def _varying_parts(seconds: Doubles) -> tuple[str, ...]:
    """Return the instant, and each other part that differs among these times."""
    values = dict(zip(PARTS, split_dates(seconds, 0, PARTS), strict=True))
    return tuple(part for part in PARTS if part == "instant" or np.ptp(values[part]) > 0)


def _two_digit_year_range(column: Column, batches: Sequence[Batch]) -> tuple[int, ...]:
    """Return the likeliest range of a column of two-digit years, which starts at their widest gap.

    So 55, 68 and 72 stay together, where the usual rule would make them 2055, 2068 and 1972.
    """
    first = column_array(batches[0], column.name)[:CELLS_SAMPLED]
    if not is_text(first) or matches(first, r".*\d{4}.*").any():
        return ()
    years = np.zeros(0, np.int64)
    for batch in batches:
        with suppress(CellError):
            seconds = parse_dates(column_array(batch, column.name), column, batch.source)[0]
            stamps = seconds[~np.isnan(seconds)].astype("datetime64[s]").astype("datetime64[Y]")
            years = np.union1d(years, stamps.astype(np.int64) + 1970)
    if not len(years) or years[-1] <= _LAST_SHORT_YEAR:
        return ()
    gaps = np.diff(years, append=years[0] + 100)
    last = int(years[gaps.argmax()])
    last -= 100 if last > _LAST_SHORT_YEAR else 0
    return last - 100 + int(gaps.max()), last


def _fits_format(name: str, batch: Batch) -> bool:
    """Return whether most cells fit --date-format. With %Y%m%d, 20240131 is not a number."""
    if not (pattern := batch.source.date_format):
        return False
    text = blank_missing(as_text(column_array(batch, name)[:CELLS_SAMPLED])).drop_null()
    parsed = pc.strptime(text, pattern, "s", error_is_null=True)
    return bool(flags(pc.equal(pc.strftime(parsed, pattern), text)).sum() > 0.8 * len(text))
