"""The features of one column: what every kind must do, and what the numeric kinds share."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from xf_runtime._base import Doubles, Flags, Floats, InputError, opt, quoted
from xf_runtime._cells import CellError, Column, column_array, naming_the_cell, number_cells
from xf_runtime._features.feature import COUNTS, FeatureEncoder, Repairs
from xf_runtime._features.histograms import Histogram
from xf_runtime._tables import MIXED, Batch, Source

FEWEST_ROWS_FOR_AN_ID = 20


@dataclass(frozen=True)
class Verdict:
    """Training's decision about a column: how to encode it, or why it is left out."""

    name: str
    column: Column | None
    """The column's frozen format, or None if the column is left out."""
    note: str
    missing_share: float = 0.0
    is_id: bool = False
    is_counter: bool = False
    """Whether the column is a running number, which may be an id or a measure of time."""

    @property
    def kind(self) -> str:
        return self.column.kind if self.column else "left out"


Groups = tuple[pa.Array, Doubles | None]
"""A label for each row, and the values by which to order the labels if they have an order."""


@dataclass(frozen=True)
class ColumnEncoder(FeatureEncoder):
    """A kind of column. The class judges training rows, and an instance encodes a judged column."""

    column: Column

    always_drifts: ClassVar[bool] = False
    """Whether the values advance with time, so that their drift is no fault in the data."""
    has_decimal_mark: ClassVar[bool] = False
    has_joint_parts: ClassVar[bool] = False
    """Whether the column's features make sense only together, so that none can be varied alone."""

    @property
    def name(self) -> str:
        return self.column.name

    @property
    def sources(self) -> tuple[str, ...]:
        return (self.column.name,)

    @property
    def parts(self) -> tuple[str, ...]:
        return self.column.parts

    @property
    def direction(self) -> int:
        return self.column.direction

    @property
    def host_work(self) -> str | None:
        return f"column {quoted(self.name)}"

    @property
    def is_plain_number(self) -> bool:
        """Whether a client can send the cells as floats. Any other column is sent as text."""
        return False

    @staticmethod
    def is_declared(name: str, batches: Sequence[Batch]) -> bool:
        """Return whether the column's type, or an option, says that the column is of this kind."""
        return False

    @staticmethod
    @abstractmethod
    def is_apparent(name: str, batches: Sequence[Batch]) -> bool:
        """Return whether the column's cells look like this kind."""

    @classmethod
    @abstractmethod
    def judge(
        cls, name: str, batches: Sequence[Batch], *, is_forced: bool, strict: bool
    ) -> Verdict:
        """Freeze the column's format, or leave the column out. A forced column may be an id."""

    def takes_as_is(self, data_type: pa.DataType) -> bool:
        """Return whether cells of this type, minus the origin, are the column's one feature."""
        return False

    def sentinels(self) -> list[float]:
        """Return the parsed values that stand for a missing value."""
        return []

    @abstractmethod
    def encode(self, batch: Batch, repairs: Repairs, *, strict: bool) -> Sequence[NDArray[Any]]:
        """Return an array for each feature. Unless `strict`, a bad cell counts as missing."""

    def raw_cells(self, batch: Batch) -> pa.Array | None:
        """Return the cells from which training fits the column's projection, if it has one."""
        return None

    def features(self, values: Doubles) -> list[Doubles]:
        """Return a numeric column's features, from its parsed values."""
        return [values - self.column.origin]

    def report(self, histograms: Sequence[Histogram], repairs: Repairs) -> dict[str, Any]:
        counts = dict.fromkeys(COUNTS, 0) | histograms[0].counts()
        counts |= {what: repairs[self.name, what] for what in ("recased", "unparsable")}
        counts["missing"] -= counts["unparsable"]
        unseen = histograms[0].unseen(counts["unseen"] + repairs[self.name, "unseen"])
        return {"kind": self.kind, **counts, **unseen, **self.drift(histograms)}

    def drift(self, histograms: Sequence[Histogram]) -> dict[str, float]:
        drifts = [histogram.drift() for histogram in histograms]
        if not self.has_joint_parts:
            return {"drift": max(drifts)}
        # The largest of many parts' drifts is larger by chance alone, which is taken off.
        excess = histograms[0].chance_excess(len(drifts))
        return {"drift": max(max(drifts) - excess, float(np.mean(drifts)))}

    def groups(self, batches: Sequence[Batch], labels: pa.Array, most: int) -> Groups:
        """Gather the rows into about `most` readable groups, given each row's text."""
        return labels, None

    def grown(self, batches: Sequence[Batch], lowest: float, n_spare_features: int) -> Verdict:
        """Return the column as an update on these rows leaves it.

        Args:
            lowest: the minimum of a numeric column's first feature in the earlier training.
            n_spare_features: how many more features the model may have.
        """
        return Verdict(self.name, self.column, "")

    @property
    def can_be_redrawn(self) -> bool:
        """Whether a synthetic row may take a numeric column's value from its histogram."""
        return True

    def redrawn(self, drawn: Doubles, cells: Floats) -> Doubles:
        """Return the [rows, parts] features of synthetic rows. Whole numbers stay whole.

        Args:
            drawn: the values drawn for the column's first feature.
            cells: the real values that `drawn` replaces.
        """
        is_whole = not (cells[np.isfinite(cells)] % 1).any()
        return (drawn.round() if is_whole else drawn)[:, None]


class MeasureEncoder(ColumnEncoder):
    """A kind of column whose every cell is parsed to one float64."""

    @classmethod
    def spelling(cls, name: str, batches: Sequence[Batch]) -> Column:
        """Return a `Column` with only the fields that parsing needs."""
        return Column(name, cls.kind)

    @abstractmethod
    def parse(self, array: pa.Array, source: Source) -> tuple[Doubles, Flags | None]:
        """Return values, with NaN for missing or bad cells, and a mask of bad cells or None."""

    @abstractmethod
    def verdict(self, values: Doubles, batches: Sequence[Batch], *, is_forced: bool) -> Verdict:
        """Finish the column from its `values`, of which none is missing."""

    def complaint(self, cell: pa.Scalar, source: Source) -> str:
        return f"is not a {self.kind}. Fix it, or pass {opt.on_bad_value('missing')}."

    def values(self, batches: Sequence[Batch], *, strict: bool = False) -> Doubles:
        """Return all the rows' parsed values, with NaN for a missing one."""
        return np.concatenate([self._values(batch, Counter(), strict) for batch in batches])

    @classmethod
    def judge(
        cls, name: str, batches: Sequence[Batch], *, is_forced: bool, strict: bool
    ) -> Verdict:
        encoder = cls(cls.spelling(name, batches))
        try:
            values = encoder.values(batches, strict=strict)
        except InputError as error:
            advice = f" If the column is a category, name it with {opt.categorical}."
            if opt.on_bad_value("missing") in error.options:  # not a cell that is ambiguous
                advice = f" If it stands for a gap, name it with {opt.missing}.{advice}"
            raise InputError(error.template + advice) from None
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
        name = self.column.name
        array = column_array(batch, name)
        cells = number_cells(batch, name) if batch.table[name].type == MIXED else array
        with naming_the_cell(batch, name, array):
            values, bad = self.parse(cells, batch.source)
            if self.column.slope is not None and (is_endless := np.isinf(values)).any():
                bad = is_endless if bad is None else bad | is_endless  # nothing would clamp it
                values = np.where(is_endless, np.nan, values)
            if bad is not None and bad.any():
                if strict:
                    row = int(bad.argmax())
                    raise CellError(row, self.complaint(array[row], batch.source))
                repairs[name, "unparsable"] = int(bad.sum())
        if self.column.missing:  # some sentinels match only once parsed: -9,999 is -9999
            return np.where(np.isin(values, self.sentinels()), np.nan, values)
        return values
