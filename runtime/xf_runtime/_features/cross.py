"""Categories that are made of encoded inputs: a pair of categories, or a whole number's value."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xf_runtime._base import FIRST_LEVEL_CODE, MISSING_CODE, UNSEEN_CODE, Codes, Integers, quoted
from xf_runtime._features.feature import Generated

RADIX = 2**24
"""Above any code, and any whole number that float32 tells from its neighbour."""


@dataclass(frozen=True)
class Cross(Generated):
    """Its columns are two categories, or one number."""

    keys: tuple[int, ...]
    """Its levels, rising, as `keys_of` makes them."""

    kind, needs_exact_values = "cross", True

    @property
    def name(self) -> str:
        first, *others = self.columns
        return " & ".join(self.columns) if others else f"{first} (as a category)"

    @property
    def n_codes(self) -> int:
        return FIRST_LEVEL_CODE + len(self.keys)

    @property
    def learns_embeddings(self) -> bool:
        return len(self.columns) == 1  # a pair's vectors would only learn their rows by heart

    @property
    def host_work(self) -> str:
        return f"the cross {quoted(self.name)} (crosses = false trains without)"

    def values(self, inputs: Sequence[NDArray[Any]]) -> Codes:
        return self._codes(keys_of(inputs))

    def earlier_codes(self, earlier: "Cross") -> Codes:
        return np.append([MISSING_CODE, UNSEEN_CODE], earlier._codes(self._keys)).astype(np.int32)

    @cached_property
    def _keys(self) -> Integers:
        return np.array(self.keys, np.int64)

    def _codes(self, keys: Integers) -> Codes:
        places = np.minimum(self._keys.searchsorted(keys), len(self._keys) - 1)
        codes = np.where(self._keys[places] == keys, FIRST_LEVEL_CODE + places, UNSEEN_CODE)
        return codes.astype(np.int32)


def keys_of(inputs: Sequence[NDArray[Any]]) -> Integers:
    """From two columns of codes, or one of numbers, where all but whole ones have the key RADIX."""
    if len(inputs) == 2:
        return np.asarray(inputs[0].astype(np.int64) * RADIX + inputs[1])
    (values,) = inputs
    return np.where((np.floor(values) == values) & (abs(values) < RADIX), values, RADIX).astype(
        np.int64
    )
