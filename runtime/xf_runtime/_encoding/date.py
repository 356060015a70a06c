"""Columns of dates, which become an instant and its place in the calendar."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from xf_runtime._base import Doubles, Flags, quoted
from xf_runtime._encoding.cells import CellError, column_array
from xf_runtime._encoding.date_text import PARTS, has_zone, is_date, parse_dates, split_dates
from xf_runtime._encoding.kind import CELLS_SAMPLED, MeasureEncoder, Repairs, Verdict
from xf_runtime._encoding.levels import as_text
from xf_runtime._encoding.sentinels import sentinel_instants
from xf_runtime._encoding.text import blank_missing, flags, is_text, matches
from xf_runtime._format import Column, years_of
from xf_runtime._tables import Batch, Source

logger = logging.getLogger(__name__)


class DateEncoder(MeasureEncoder):
    kind, always_drifts = "date", True
    _has_warned = False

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
        return Column(name, cls.kind, date_format=batches[0].source.date_format)

    def encode(self, batch: Batch, repairs: Repairs, *, strict: bool) -> Sequence[NDArray[Any]]:
        name, zoned = self.column.name, self.column.zoned
        if (
            zoned is not None
            and not self._has_warned
            and has_zone(column_array(batch, name)) is (not zoned)
        ):
            self._has_warned = True
            logger.warning(
                "%s, column %s: %s",
                batch.source.name,
                quoted(name),
                "its times have no zone, as those in training had. They were taken as UTC."
                if zoned
                else "its times have a zone, and those in training had none. They were moved to "
                "UTC: if the model learned local clock times, remove the zone.",
            )
        return super().encode(batch, repairs, strict=strict)

    def parse(self, array: pa.Array, source: Source) -> tuple[Doubles, Flags | None]:
        return parse_dates(array, self.column, source)

    def sentinels(self) -> list[float]:
        return sentinel_instants(self.column.missing)

    def complaint(self, cell: pa.Scalar, source: Source) -> str:
        return "is not a date. Fix it, or pass --date-format or --on-bad-value missing."

    def features(self, values: Doubles) -> list[Doubles]:
        return split_dates(values, self.column.origin, self.column.parts)

    def verdict(self, values: Doubles, batches: Sequence[Batch], *, is_forced: bool) -> Verdict:
        name, origin = self.column.name, float(np.median(values).round())
        varying = [
            part
            for part, own in zip(PARTS, split_dates(values, origin, PARTS), strict=True)
            if part == "instant" or own.min() < own.max()
        ]
        orders = {b.source.day_first[name] for b in batches if name in b.source.day_first}
        day_first = orders.pop() if len(orders) == 1 else None
        column = replace(
            self.column,
            origin=origin,
            parts=tuple(varying),
            day_first=day_first,
            years=years_of(values),
            zoned=any(has_zone(column_array(batch, name)) for batch in batches),
        )
        _warn_of_wrapped_years(column, column_array(batches[0], name))
        return Verdict(name, column, ", ".join(varying))


def _warn_of_wrapped_years(column: Column, array: pa.Array) -> None:
    """With no range to go by, 68 is 2068 and 69 is 1969."""
    if column.years[-1] > 2055 and is_text(array) and not matches(array, r".*\d{4}.*").any():
        logger.warning(
            "The two-digit years of column %s were read as %d to %d. If some are of the century "
            "before, write all four digits.",
            quoted(column.name),
            *column.years,
        )


def _fits_format(name: str, batch: Batch) -> bool:
    """With --date-format %Y%m%d, 20240131 is a date and not a number."""
    if not (pattern := batch.source.date_format):
        return False
    text = blank_missing(as_text(column_array(batch, name)[:CELLS_SAMPLED])).drop_null()
    parsed = pc.strptime(text, pattern, "s", error_is_null=True)
    return bool(flags(pc.equal(pc.strftime(parsed, pattern), text)).sum() > 0.8 * len(text))
