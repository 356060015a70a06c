"""Categories that are made of encoded inputs: a few categories, or the value of a whole number."""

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
RADIXES = {2: RADIX, 3: 2**20}
"""The base in which the codes of two or three categories are the digits of a key."""


@dataclass(frozen=True)
class Cross(Generated):
    """A categorical feature that is made of two or three categories, or of one numeric column."""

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
    """Return each row's key, from columns of codes or from one column of numbers.

    Every number that is not whole, or is too large, has the key RADIX.
    """
    if radix := RADIXES.get(len(inputs)):
        keys = inputs[0].astype(np.int64)
        for codes in inputs[1:]:
            keys = keys * radix + codes
        return keys
    (values,) = inputs
    is_whole = (np.floor(values) == values) & (abs(values) < RADIX)
    return np.where(is_whole, values, RADIX).astype(np.int64)
