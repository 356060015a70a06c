"""Columns of numbers."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from xf_runtime._base import Doubles, Flags, opt
from xf_runtime._cells import (
    ODD_SHARE,
    Column,
    holds_numbers,
    is_grouped,
    matches,
    number_hint,
    number_spelling,
    parse_numbers,
    sentinel_numbers,
    text_arrays,
)
from xf_runtime._features.column import FEWEST_ROWS_FOR_AN_ID, Groups, MeasureEncoder, Verdict
from xf_runtime._tables import Batch, Source

_TIME_NAME = re.compile(r"(?i)(?:hour|day|week|month|quarter|year|period|time)s?[\W_]+[a-z]+\.?")
_ID_NAME = re.compile(
    r"(?i:(?:^|[\W_])(?:id|uid|uuid)(?:$|[\W_])"
    r"|(?:^|[\W_])(?:key|index|idx|row_?(?:no|num|number)?|no|nr)\W*$|^order$)"
    r"|[a-z]I[dD]$|^Unnamed: \d+$"
)
_LONG_COUNTER = 100  # a counter of this many rows need not be in order


class NumberEncoder(MeasureEncoder):
    kind = "number"
    has_decimal_mark = True

    @staticmethod
    def is_apparent(name: str, batches: Sequence[Batch]) -> bool:
        return holds_numbers(name, batches) and not _has_codes(name, batches)

    @classmethod
    def spelling(cls, name: str, batches: Sequence[Batch]) -> Column:
        return replace(number_spelling(name, batches), kind=cls.kind)

    @property
    def is_plain_number(self) -> bool:
        return not self.column.unit

    @property
    def host_work(self) -> str | None:
        column = self.column
        return super().host_work if column.origin or column.missing or column.unit else None

    def groups(self, batches: Sequence[Batch], labels: pa.Array, most: int) -> Groups:
        values = self.values(batches)
        if len(labels.unique()) <= most:
            return labels, values
        edges = np.unique(np.nanquantile(values, np.linspace(0, 1, 11), method="lower"))
        names = [f"{low:.10g} to under {high:.10g}" for low, high in pairwise(edges[:-1])]
        names.append(f"{edges[-2:][0]:.10g} to {edges[-1]:.10g}")
        deciles = edges[1:-1].searchsorted(values, "right")
        return pa.array(names).take(pa.array(deciles, mask=np.isnan(values))), values

    def takes_as_is(self, data_type: pa.DataType) -> bool:
        is_number = pa.types.is_integer(data_type) or data_type in (pa.float64(), pa.float32())
        return is_number and not self.column.unit and self.column.slope is None

    def parse(self, array: pa.Array, source: Source) -> tuple[Doubles, Flags | None]:
        return parse_numbers(array, self.column, source)

    def sentinels(self) -> list[float]:
        return sentinel_numbers(self.column.missing)

    def complaint(self, cell: pa.Scalar, source: Source) -> str:
        note = number_hint(self.column, source, cell)
        return f"is not a number{note}. Fix it, or pass {opt.on_bad_value('missing')}."

    def verdict(self, values: Doubles, batches: Sequence[Batch], *, is_forced: bool) -> Verdict:
        name = self.column.name
        column = replace(
            self.column, origin=_origin(values), grouped=is_grouped(self.column, batches)
        )
        unit = "" if column.as_fraction else column.unit
        note = f"{values.min():.6g} to {values.max():.6g} {unit}".rstrip()
        if is_forced or len(values) < FEWEST_ROWS_FOR_AN_ID or not _are_whole(values):
            return Verdict(name, column, note)
        is_id = _is_named_id(name, values)
        is_counter = not is_id and _is_counter(values, batches[0].source.sampled_share)
        return Verdict(name, column, note, is_id=is_id, is_counter=is_counter)


def _has_codes(name: str, batches: Sequence[Batch]) -> bool:
    """Return whether a column holds codes that parse as numbers, such as 02134 or booleans."""
    n_cells = n_codes = n_fractions = 0
    widths: set[int] = set()
    for text in text_arrays(name, batches):
        n_cells += len(text) - text.null_count
        n_codes += int(matches(text, r"\s*(?:0\d+|(?i:true|false))\s*").sum())
        n_fractions += int(matches(text, r".*[.,]\d*[1-9].*").sum()) if n_codes else 0
        widths.update(pc.binary_length(text).drop_null().unique().to_pylist())
    n_typos = 2 if len(widths) > 1 and n_cells >= 100 else 0  # true codes tend to have one width
    return n_codes > max(ODD_SHARE * n_cells, n_fractions, n_typos)


def _origin(values: Doubles) -> float:
    """Return the median if the values are so far from zero that float32 loses detail, else 0."""
    finite = np.unique(values[abs(values) < 1e30])  # so that a common 0 for "never" counts once
    if not len(finite):
        return 0.0
    low, median, high = np.quantile(finite, [0.25, 0.5, 0.75], method="lower").tolist()
    step = float(np.spacing(np.float32(abs(median))))
    spread = high - low or float(np.ptp(finite))
    loses_detail = step > 1e-5 * spread or (step > 1 and abs(median) > spread)
    return float(median) if loses_detail else 0.0


def _are_whole(values: Doubles) -> bool:
    return bool((abs(values) < 1e30).all() and not (values % 1).any())


def _is_named_id(name: str, values: Doubles) -> bool:
    if name == "Unnamed: 0":  # a pandas index, which may repeat
        return True
    is_rounded = bool(abs(values).min() > 2**53)  # so that neighbouring ids look equal
    if _TIME_NAME.fullmatch(name):  # week_no counts time, and is judged as any counter is
        return False
    return bool(_ID_NAME.search(name)) and (
        is_rounded or len(np.unique(values)) >= 0.95 * len(values)
    )


def _is_counter(values: Doubles, sampled_share: float) -> bool:
    """Return whether whole numbers are a running number, perhaps filtered or shuffled.

    Real amounts in so narrow a range would often repeat.
    """
    is_narrow = np.ptp(values) * sampled_share < 2 * len(values)
    n_repeats = len(values) - len(np.unique(values))
    is_dense = is_narrow and n_repeats < 0.01 * sampled_share * len(values)
    steps = np.diff(values)
    return bool(is_dense and (len(values) >= _LONG_COUNTER or abs(np.sign(steps).mean()) == 1))
