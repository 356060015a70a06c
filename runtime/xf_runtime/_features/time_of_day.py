"""Columns of times of day, which become seconds since midnight."""

import time
from collections.abc import Sequence

import pyarrow as pa

from xf_runtime._base import Doubles, Flags
from xf_runtime._cells import (
    CELLS_SAMPLED,
    ODD_SHARE,
    Column,
    as_text,
    column_array,
    matches,
    parse_times,
    to_column_zone,
    with_clock,
)
from xf_runtime._features.column import MeasureEncoder, Verdict
from xf_runtime._tables import Batch, Source

_DAY = 86_400


class TimeEncoder(MeasureEncoder):
    kind = "time"

    @staticmethod
    def is_apparent(name: str, batches: Sequence[Batch]) -> bool:
        """Return whether the cells are times. One past 23:59 shows a duration or a match score."""
        arrays = [column_array(batch, name) for batch in batches]
        n_bad_allowed = ODD_SHARE * sum(len(array) - array.null_count for array in arrays)
        for checked in ([arrays[0][:CELLS_SAMPLED]], arrays):
            bad = pa.concat_arrays([as_text(a).filter(parse_times(a)[1]) for a in checked])
            if len(bad) > n_bad_allowed or matches(bad, r"\d+:[\d:.]+").any():
                return False
        return True

    @classmethod
    def spelling(cls, name: str, batches: Sequence[Batch]) -> Column:
        return with_clock(Column(name, cls.kind), batches)

    def parse(self, array: pa.Array, source: Source) -> tuple[Doubles, Flags | None]:
        seconds, is_bad = parse_times(array)
        return to_column_zone(seconds, array, self.column, source.time_zone) % _DAY, is_bad

    def verdict(self, values: Doubles, batches: Sequence[Batch], *, is_forced: bool) -> Verdict:
        ends = (time.strftime("%H:%M", time.gmtime(end)) for end in (values.min(), values.max()))
        return Verdict(self.column.name, self.column, " to ".join(ends))
