"""Columns of numbers that enter a prediction directly, so that every row must have one."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from xf_runtime._base import LARGEST_TERM, quoted
from xf_runtime._cells import refuse_first
from xf_runtime._features.column import Verdict
from xf_runtime._features.feature import Repairs
from xf_runtime._features.number import NumberEncoder
from xf_runtime._tables import Batch, Source


class RequiredEncoder(NumberEncoder):
    """A number that is no feature of the network, and is refused if it is missing or unreadable."""

    lowest: ClassVar[float]
    rule: ClassVar[str]
    """The end of the message about a cell that is refused."""

    @property
    def bypasses_layers(self) -> bool:
        return True

    @property
    def host_work(self) -> str:
        return f"column {quoted(self.name)}"  # only the host checks each cell

    @property
    def can_be_redrawn(self) -> bool:
        return False

    @staticmethod
    def is_apparent(name: str, batches: Sequence[Batch]) -> bool:
        return False

    @classmethod
    def judge(
        cls, name: str, batches: Sequence[Batch], *, is_forced: bool, strict: bool
    ) -> Verdict:
        encoder = cls(cls.spelling(name, batches))
        values = np.concatenate([encoder.encode(b, Repairs(), strict=True)[0] for b in batches])
        verdict = encoder.verdict(values, batches, is_forced=True)
        return replace(verdict, column=verdict.column and replace(verdict.column, origin=0.0))

    def takes_as_is(self, data_type: pa.DataType) -> bool:
        return False

    def complaint(self, cell: pa.Scalar, source: Source) -> str:
        return self.rule

    def encode(self, batch: Batch, repairs: Repairs, *, strict: bool) -> Sequence[NDArray[Any]]:
        (values,) = super().encode(batch, repairs, strict=True)
        is_valid = (values >= self.lowest) & (values <= LARGEST_TERM)
        refuse_first(batch, self.name, ~is_valid, self.rule)
        return [values]


class ExposureEncoder(RequiredEncoder):
    """The column by which a predicted rate is multiplied, such as a policy's years."""

    kind = "exposure"
    lowest = 0.0
    rule = f"is not an exposure. Every row needs a number from 0 to {LARGEST_TERM:g}."


class OffsetEncoder(RequiredEncoder):
    """The column that is added before the link, such as an older model's prediction."""

    kind = "offset"
    lowest = -LARGEST_TERM
    rule = "is not an offset. Every row needs a finite number."
