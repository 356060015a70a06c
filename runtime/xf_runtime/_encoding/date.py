"""Columns of dates, which become an instant and its place in the calendar."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from xf_runtime._base import Doubles, Flags
from xf_runtime._encoding.cells import CellError, column_array
from xf_runtime._encoding.date_text import PARTS, is_date, parse_dates, split_dates
from xf_runtime._encoding.kind import CELLS_SAMPLED, MeasureEncoder, Verdict
from xf_runtime._encoding.levels import as_text
from xf_runtime._encoding.sentinels import sentinel_instants
from xf_runtime._encoding.text import blank_missing, flags, is_text, matches
from xf_runtime._encoding.zones import on_the_columns_clock, with_clock
from xf_runtime._format import Column, years_of
from xf_runtime._tables import Batch, Source

_LAST_SHORT_YEAR = 2055  # in training, a later one is taken to be of the century before


class DateEncoder(MeasureEncoder):
    kind, always_drifts = "date", True

    @staticmethod
    def is_declared(name: str, batches: Sequence[Batch]) -> bool:
        return all(is_date(batch.table[name]) for batch in batches) or _fits_format(
            name, batches[0]
        )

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
        return with_clock(replace(column, years=_years_of_short_ones(column, batches)), batches)

    def parse(self, array: pa.Array, source: Source) -> tuple[Doubles, Flags | None]:
        seconds, is_bad = parse_dates(array, self.column, source)
        if self.column.missing:  # which are named on their own clock
            seconds = np.where(np.isin(seconds, self.sentinels()), np.nan, seconds)
        return on_the_columns_clock(seconds, array, self.column, source.time_zone), is_bad

    def sentinels(self) -> list[float]:
        return sentinel_instants(self.column.missing)

    def complaint(self, cell: pa.Scalar, source: Source) -> str:
        return "is not a date. Fix it, or pass --date-format or --on-bad-value missing."

    def features(self, values: Doubles) -> list[Doubles]:
        return split_dates(values, self.column.origin, self.column.parts)

    def verdict(self, values: Doubles, batches: Sequence[Batch], *, is_forced: bool) -> Verdict:
        name, origin = self.column.name, float(np.median(values).round())
        varying = varying_parts(values)
        orders = {b.source.day_first[name] for b in batches if name in b.source.day_first}
        day_first = orders.pop() if len(orders) == 1 else None
        column = replace(
            self.column,
            origin=origin,
            parts=varying,
            day_first=day_first,
            years=years_of(values),
        )
        return Verdict(name, column, ", ".join(varying))


def varying_parts(seconds: Doubles) -> tuple[str, ...]:
    """Return the instant, and each other part that differs among these times."""
    values = dict(zip(PARTS, split_dates(seconds, 0, PARTS), strict=True))
    return tuple(part for part in PARTS if part == "instant" or np.ptp(values[part]) > 0)


def _years_of_short_ones(column: Column, batches: Sequence[Batch]) -> tuple[int, ...]:
    """Return the likeliest range of a column of two-digit years, which starts at their widest gap.

    So 55, 68 and 72 stay together, where the usual rule would make them 2055, 2068 and 1972.
    """
    first, years = column_array(batches[0], column.name)[:CELLS_SAMPLED], np.zeros(0, np.int64)
    if not is_text(first) or matches(first, r".*\d{4}.*").any():
        return ()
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
    """With --date-format %Y%m%d, 20240131 is a date and not a number."""
    if not (pattern := batch.source.date_format):
        return False
    text = blank_missing(as_text(column_array(batch, name)[:CELLS_SAMPLED])).drop_null()
    parsed = pc.strptime(text, pattern, "s", error_is_null=True)
    return bool(flags(pc.equal(pc.strftime(parsed, pattern), text)).sum() > 0.8 * len(text))
