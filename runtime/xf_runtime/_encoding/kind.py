"""What every kind of column must be able to do, and what those that become numbers share."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from xf_runtime._base import Doubles, Flags, InputError, Integers
from xf_runtime._encoding.bins import tally_numbers
from xf_runtime._encoding.cells import CellError, column_array, naming_the_cell, number_cells
from xf_runtime._format import Column
from xf_runtime._tables import MIXED, Batch, Source

FEWEST_ROWS_FOR_AN_ID = 20
CELLS_SAMPLED = 1_000
ODD_SHARE = 0.001
"""So few of a column's cells are mistakes, and never decide its kind."""

Repairs = Counter[tuple[str, str]]
"""Cells that an encoder had to mend, by column name and by "unparsable" or "recased".

A text's encoder also counts its "unseen" cells here.
"""


@dataclass(frozen=True)
class Verdict:
    """What training makes of a column."""

    name: str
    column: Column | None
    """None if it is left out."""
    note: str
    missing_share: float = 0.0
    is_id: bool = False
    is_counter: bool = False
    """Whether it is a running number, which may be an id or may be a measure of time."""

    @property
    def kind(self) -> str:
        return self.column.kind if self.column else "left out"


class ColumnEncoder(ABC):
    """A kind of column. The class judges training rows; an instance encodes a frozen one."""

    kind: ClassVar[str]
    always_drifts: ClassVar[bool] = False
    """If so, its drift is reported but is no fault in the data."""
    has_decimal_mark: ClassVar[bool] = False

    def __init__(self, column: Column) -> None:
        self.column = column

    @staticmethod
    def is_declared(name: str, batches: Sequence[Batch]) -> bool:
        """Whether the column's type, or an option, says that it is of this kind."""
        return False

    @staticmethod
    @abstractmethod
    def is_apparent(name: str, batches: Sequence[Batch]) -> bool:
        """Whether its cells look like this kind."""

    @classmethod
    @abstractmethod
    def judge(
        cls, name: str, batches: Sequence[Batch], *, is_forced: bool, strict: bool
    ) -> Verdict:
        """Freeze the column's format, or leave it out. A forced one stays, even if it is an id."""

    def takes_as_is(self, data_type: pa.DataType) -> bool:
        """Whether cells of this type, less the origin, are the column's one feature."""
        return False

    def sentinels(self) -> list[float]:
        """The parsed values that stand for a gap."""
        return []

    @abstractmethod
    def encode(self, batch: Batch, repairs: Repairs, *, strict: bool) -> Sequence[NDArray[Any]]:
        """An array for each of the column's features. Unless `strict`, a bad cell is missing."""

    @staticmethod
    @abstractmethod
    def tally(counts: Integers) -> tuple[dict[str, int], Integers]:
        """From its first feature's histogram: the report's counts, and the bins that drift uses."""


class MeasureEncoder(ColumnEncoder):
    """A kind whose every cell is parsed to one float64."""

    @classmethod
    def spelling(cls, name: str, batches: Sequence[Batch]) -> Column:
        """As much of the column as parsing needs."""
        return Column(name, cls.kind)

    @abstractmethod
    def parse(self, array: pa.Array, source: Source) -> tuple[Doubles, Flags | None]:
        """Values with NaN for missing or bad cells, and which cells were bad, if any might be."""

    @abstractmethod
    def verdict(self, values: Doubles, batches: Sequence[Batch], *, is_forced: bool) -> Verdict:
        """Finish the column from its `values`, of which none is missing."""

    def complaint(self, cell: pa.Scalar, source: Source) -> str:
        return f"is not a {self.kind}. Fix it, or pass --on-bad-value missing."

    def features(self, values: Doubles) -> list[Doubles]:
        return [values - self.column.origin]

    @classmethod
    def judge(
        cls, name: str, batches: Sequence[Batch], *, is_forced: bool, strict: bool
    ) -> Verdict:
        encoder = cls(cls.spelling(name, batches))
        try:
            values = np.concatenate(
                [encoder._values(batch, Counter(), strict) for batch in batches]
            )
        except InputError as error:
            is_bad_cell = "--on-bad-value" in error.args[0]  # not one that could mean two things
            advice = " If it stands for a gap, name it with --missing." * is_bad_cell
            advice += " If the column is a category, name it with --categorical."
            raise InputError(error.args[0] + advice) from None
        present = values[~np.isnan(values)]
        if not len(present):
            return Verdict(name, None, "empty")
        if len(present) == len(values) and present.min() == present.max():
            return Verdict(name, None, "constant")
        verdict = encoder.verdict(present, batches, is_forced=is_forced)
        return replace(verdict, missing_share=1 - len(present) / len(values))

    def encode(self, batch: Batch, repairs: Repairs, *, strict: bool) -> Sequence[NDArray[Any]]:
        return self.features(self._values(batch, repairs, strict))

    def _values(self, batch: Batch, repairs: Repairs, strict: bool) -> Doubles:
        array = column_array(batch, name := self.column.name)
        cells = number_cells(batch, name) if batch.table[name].type == MIXED else array
        with naming_the_cell(batch, name, array):
            values, bad = self.parse(cells, batch.source)
            if bad is not None and bad.any():
                if strict:
                    row = int(bad.argmax())
                    raise CellError(row, self.complaint(array[row], batch.source))
                repairs[name, "unparsable"] = int(bad.sum())
        if self.column.missing:  # those that only parsing shows, as -9,999 is -9999
            return np.where(np.isin(values, self.sentinels()), np.nan, values)
        return values

    tally = staticmethod(tally_numbers)
