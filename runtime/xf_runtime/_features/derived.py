"""Numbers that are made of two others: their difference, ratio, sum or product."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from xf_runtime._base import quoted, too_new
from xf_runtime._features.feature import Generated

OPERATIONS = {"-": operator.sub, "/": operator.truediv, "+": operator.add, "*": operator.mul}


@dataclass(frozen=True)
class Derived(Generated):
    operation: str

    kind = "derived"

    def __post_init__(self) -> None:
        if self.operation not in OPERATIONS:
            raise too_new("The model", f"the operation {quoted(self.operation)}")

    @property
    def name(self) -> str:
        return f" {self.operation} ".join(self.columns)

    @property
    def host_work(self) -> None:
        return None

    def values(self, inputs: Sequence[Any]) -> Any:
        """Combine two encoded columns, as any library's float32 arrays. Infinity becomes NaN."""
        with np.errstate(all="ignore"):
            result = OPERATIONS[self.operation](*inputs)
            return result + 0 * result
