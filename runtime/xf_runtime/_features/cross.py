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
"""A bound above any code, and above any whole number that float32 tells from its neighbour."""


@dataclass(frozen=True)
class Cross(Generated):
    """A categorical feature that is made of two categorical columns, or of one numeric column."""

    keys: tuple[int, ...]
    """The cross's levels in ascending order, as `keys_of` makes them."""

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
        return len(self.columns) == 1  # a pair's embeddings would only memorise their rows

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
        indices = np.minimum(self._keys.searchsorted(keys), len(self._keys) - 1)
        codes = np.where(self._keys[indices] == keys, FIRST_LEVEL_CODE + indices, UNSEEN_CODE)
        return codes.astype(np.int32)


def keys_of(inputs: Sequence[NDArray[Any]]) -> Integers:
    """Return each row's key, from two columns of codes or from one column of numbers.

    Every number that is not whole, or is too large, has the key RADIX.
    """
    if len(inputs) == 2:
        return np.asarray(inputs[0].astype(np.int64) * RADIX + inputs[1])
    (values,) = inputs
    is_whole = (np.floor(values) == values) & (abs(values) < RADIX)
    return np.where(is_whole, values, RADIX).astype(np.int64)
