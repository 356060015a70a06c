"""Predicting quantiles of a number."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from xf_runtime._base import Doubles, Floats
from xf_runtime._tasks.metrics import RowTerms
from xf_runtime._tasks.task import Task
from xf_runtime._tasks.value import Value


class Quantiles(Value):
    """Quantile regression. The outputs are the logits' running maximum, so never cross."""

    kind = output_name = "quantiles"

    @property
    def link(self) -> str:
        return "ordered from zero" if self.is_never_negative else "ordered"

    @property
    def levels(self) -> list[float]:
        """The level of each output. The median is the prediction, so is always included."""
        return sorted({*self.quantiles, 0.5})

    @property
    def width(self) -> int:
        return len(self.levels)

    @property
    def columns(self) -> list[str]:
        return ["prediction", *(f"quantile_{level}" for level in self.quantiles)]

    def central(self, outputs: NDArray[Any]) -> NDArray[Any]:
        return outputs[:, [self.levels.index(0.5)]]

    def requested_outputs(self, outputs: NDArray[Any]) -> NDArray[Any]:
        """Return the outputs without the median, unless that is among the `quantiles`."""
        return outputs[:, np.isin(self.levels, self.quantiles)]

    def quantile_values(self, outputs: Floats) -> Doubles:
        return self.requested_outputs(outputs).astype(np.float64) + self.origin

    def arrays(self, outputs: Floats, *, labels_as_text: bool = False) -> list[pa.Array]:
        return [*super().arrays(outputs), *map(pa.array, self.quantile_values(outputs).T)]

    @property
    def loss_metric(self) -> str:
        return "pinball"

    def _loss_terms(self, y: Doubles, outputs: Doubles) -> RowTerms:
        residuals = y[:, None] - self.requested_outputs(outputs)
        levels = np.array(self.quantiles)
        terms = {"pinball": (residuals * (levels - (residuals < 0))).mean(axis=1)}
        if len(levels) > 1:
            terms["coverage"] = (residuals[:, 0] >= 0) & (residuals[:, -1] <= 0)
        return terms | {f"below_{level}": residuals[:, i] <= 0 for i, level in enumerate(levels)}

    def _point_task(self) -> Task:
        return replace(Value(**asdict(self)), loss="", quantiles=())

    def describe(self) -> str:
        return f"{super().describe()} at {', '.join(map(str, self.quantiles))}"

    def output_facts(self) -> dict[str, Any]:
        return super().output_facts() | {"quantiles": self.levels}
