"""Array types shared by the three packages."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Codes = NDArray[np.int32]
Integers = NDArray[np.int64]
Flags = NDArray[np.bool_]

MISSING_CODE = 0
UNSEEN_CODE = 1
FIRST_LEVEL_CODE = 2


@dataclass(frozen=True)
class Encoded:
    """A batch of rows, encoded as the graph's inputs."""

    numbers: Floats  # [rows, n_numbers], NaN where missing
    codes: Codes  # [rows, n_categories]

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, rows: slice | Integers | Flags) -> "Encoded":
        return Encoded(self.numbers[rows], self.codes[rows])

    def to_json(self) -> dict[str, Any]:
        numbers = np.where(np.isnan(self.numbers), np.array(None), self.numbers)
        return {"numbers": numbers.tolist(), "codes": self.codes.tolist()}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Encoded":
        return cls(np.array(data["numbers"], np.float32), np.array(data["codes"], np.int32))

    def inputs(self) -> dict[str, NDArray[Any]]:
        """Return the graph's inputs by name, leaving out a group that has no columns."""
        groups: dict[str, NDArray[Any]] = {"numbers": self.numbers, "codes": self.codes}
        return {name: np.ascontiguousarray(a) for name, a in groups.items() if a.shape[1]}
