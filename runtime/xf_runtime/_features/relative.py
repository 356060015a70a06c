"""A number less its mean in the row's category, such as a price against its city's."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from xf_runtime._base import UNSEEN_CODE, Floats, quoted
from xf_runtime._features.feature import Generated


@dataclass(frozen=True)
class Relative(Generated):
    """Its `columns` are the number and then the category."""

    means: tuple[float, ...]
    """The number's mean for each code that the category had when the feature was made."""

    kind = "relative"

    @property
    def name(self) -> str:
        return "{} - its mean by {}".format(*self.columns)

    @property
    def host_work(self) -> str:
        return f"the feature {quoted(self.name)}"

    @cached_property
    def table(self) -> Floats:
        """The means, and one more for every level that an update has added since."""
        return np.array([*self.means, self.means[UNSEEN_CODE]], np.float32)

    def values(self, inputs: Sequence[Any]) -> Any:
        numbers, codes = inputs
        return numbers - self.table.take(codes, mode="clip")
