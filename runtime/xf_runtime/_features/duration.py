"""Columns of durations, which become seconds."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from xf_runtime._base import Doubles, Flags
from xf_runtime._cells import (
    CELLS_SAMPLED,
    as_text,
    blank_missing,
    column_array,
    flags,
    group_numbers,
    is_text,
    parse_numbers,
    trim,
)
from xf_runtime._features.column import MeasureEncoder, Verdict
from xf_runtime._tables import Batch, Source

_SECONDS = {"days": 86_400, "hours": 3_600, "minutes": 60, "seconds": 1}
_CLOCK = r"(?P<hours>\d+):(?P<minutes>[0-5]\d):(?P<seconds>[0-5]\d(?:\.\d+)?)"
_SPELLINGS = (
    rf"(?P<days>-?\d+) days?(?:,? \+?{_CLOCK})?",  # pandas and Python: only the days have a sign
    rf"(?P<sign>-?){_CLOCK}",  # a spreadsheet
    r"(?P<sign>-?)P(?:(?P<days>-?\d+)D)?"  # ISO 8601
    r"T(?:(?P<hours>\d+)H)?(?:(?P<minutes>\d+)M)?(?:(?P<seconds>\d+(?:\.\d+)?)S)?\b",
)


class DurationEncoder(MeasureEncoder):
    kind = "duration"

    @staticmethod
    def is_declared(name: str, batches: Sequence[Batch]) -> bool:
        return any(pa.types.is_duration(batch.table[name].type) for batch in batches)

    @staticmethod
    def is_apparent(name: str, batches: Sequence[Batch]) -> bool:
        sample = column_array(batches[0], name).drop_null()[:CELLS_SAMPLED]
        text = blank_missing(as_text(sample)).drop_null()
        return bool(np.isfinite(_from_text(text)).sum() > 0.95 * len(text))

    def parse(self, array: pa.Array, source: Source) -> tuple[Doubles, Flags | None]:
        """Return seconds and a mask of the bad cells. A plain number counts as seconds."""
        seconds, bad = parse_numbers(array, self.column, source)
        if bad is None or not is_text(array):
            return seconds, bad
        seconds[bad] = _from_text(trim(array.filter(bad)))
        return seconds, bad & np.isnan(seconds)

    def verdict(self, values: Doubles, batches: Sequence[Batch], *, is_forced: bool) -> Verdict:
        return Verdict(self.column.name, self.column, f"{values.min():.6g} to {values.max():.6g} s")


def _from_text(text: pa.Array) -> Doubles:
    seconds = np.full(len(text), np.nan)
    for spelling in _SPELLINGS:
        matched = pc.extract_regex(text, f"^{spelling}$")
        is_matched = flags(matched.is_valid())
        matched = matched.drop_null()
        groups = {field.name: matched.field(field.name) for field in matched.type}
        total = sum(group_numbers(groups[k]) * size for k, size in _SECONDS.items() if k in groups)
        is_negative = "sign" in groups and flags(pc.equal(groups["sign"], "-"))
        seconds[is_matched] = np.where(is_negative, -1, 1) * total
    return seconds
