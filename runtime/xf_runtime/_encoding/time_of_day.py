"""Columns of times of day, which become seconds since midnight."""

import time
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from xf_runtime._base import Doubles, Flags
from xf_runtime._encoding.cells import column_array
from xf_runtime._encoding.date_text import parse_times
from xf_runtime._encoding.kind import CELLS_SAMPLED, MeasureEncoder, Verdict
from xf_runtime._tables import Batch, Source


class TimeEncoder(MeasureEncoder):
    kind = "time"

    @staticmethod
    def is_apparent(name: str, batches: Sequence[Batch]) -> bool:
        """Every cell must be one: durations and match scores look alike until one passes 23:59."""
        arrays = [column_array(batch, name) for batch in batches]
        sample_first = [arrays[0][:CELLS_SAMPLED], *arrays]
        return not any(np.any(parse_times(array)[1]) for array in sample_first)

    def parse(self, array: pa.Array, source: Source) -> tuple[Doubles, Flags | None]:
        return parse_times(array)

    def verdict(self, values: Doubles, batches: Sequence[Batch], *, is_forced: bool) -> Verdict:
        ends = (time.strftime("%H:%M", time.gmtime(end)) for end in (values.min(), values.max()))
        return Verdict(self.column.name, self.column, " to ".join(ends))
