"""Numbers that are made of two or three others, by differences, ratios, sums and products."""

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
    """An operator for each column after the first. They are applied from left to right."""

    kind = "derived"

    def __post_init__(self) -> None:
        if not set(self.operation) <= OPERATIONS.keys():
            raise too_new("The model", f"the operation {quoted(self.operation)}")

    @property
    def name(self) -> str:
        text = self.columns[0]
        for i, (symbol, column) in enumerate(zip(self.operation, self.columns[1:], strict=True)):
            text = f"({text}) {symbol} {column}" if i else f"{text} {symbol} {column}"
        return text

    @property
    def host_work(self) -> None:
        return None

    def values(self, inputs: Sequence[Any]) -> Any:
        """Combine the encoded columns, as any library's float32 arrays. Infinity becomes NaN."""
        with np.errstate(all="ignore"):
            result, *others = inputs
            for symbol, other in zip(self.operation, others, strict=True):
                result = OPERATIONS[symbol](result, other)
            return result + 0 * result
