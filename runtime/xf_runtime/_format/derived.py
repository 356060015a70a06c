"""Numbers that are made of two others: their difference, ratio, sum or product."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

OPERATIONS = {"-": operator.sub, "/": operator.truediv, "+": operator.add, "*": operator.mul}


@dataclass(frozen=True)
class Derived:
    columns: tuple[str, ...]
    operation: str

    @property
    def name(self) -> str:
        return f" {self.operation} ".join(self.columns)

    def values(self, inputs: Sequence[Any]) -> Any:
        """From the two as encoded, in any library's float32 arrays. What is not finite is a gap."""
        with np.errstate(all="ignore"):
            found = OPERATIONS[self.operation](*inputs)
            return found + 0 * found
