"""Categories that are made of encoded inputs: a pair of categories, or a whole number's value."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xf_runtime._base import FIRST_LEVEL_CODE, UNSEEN_CODE, Codes, Integers

RADIX = 2**24
"""Above any code, and any whole number that float32 tells from its neighbour."""


@dataclass(frozen=True)
class Cross:
    columns: tuple[str, ...]
    """Two categories, or one number."""
    keys: tuple[int, ...]
    """Its levels, rising, as `keys_of` makes them."""

    @property
    def name(self) -> str:
        return " & ".join(self.columns) + " (as a category)" * (len(self.columns) == 1)

    @cached_property
    def _keys(self) -> Integers:
        return np.array(self.keys, np.int64)

    def codes(self, inputs: Sequence[NDArray[Any]]) -> Codes:
        return self.codes_of_keys(keys_of(inputs))

    def codes_of_keys(self, keys: Integers) -> Codes:
        places = np.minimum(self._keys.searchsorted(keys), len(self._keys) - 1)
        return np.where(self._keys[places] == keys, FIRST_LEVEL_CODE + places, UNSEEN_CODE).astype(
            np.int32
        )


def keys_of(inputs: Sequence[NDArray[Any]]) -> Integers:
    """From two columns of codes, or one of numbers, where all but whole ones have the key RADIX."""
    if len(inputs) == 2:
        return np.asarray(inputs[0].astype(np.int64) * RADIX + inputs[1])
    (values,) = inputs
    return np.where((np.floor(values) == values) & (abs(values) < RADIX), values, RADIX).astype(
        np.int64
    )
