"""Predicting a number."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xf_runtime._base import Doubles, Flags, Floats, Integers
from xf_runtime._cells import (
    Column,
    finite_numbers,
    frozen_numbers,
    learn_column_mark,
    refuse_first,
    settle_marks,
)
from xf_runtime._tables import Batch
from xf_runtime._tasks.metrics import Metrics, RowTerms
from xf_runtime._tasks.task import ReadOutputs, Task

_LOSS_METRICS = {"absolute": "mae", "huber": "huber"}
_LARGEST_RESOLVED = 50  # scales, at which float32 rounds by a twentieth of the tolerance


class Value(Task):
    kind = "value"
    family = "regression"
    usual_loss = "squared"
    output_name = "values"
    dtype = np.float64
    may_have_origin = True

    @property
    def link(self) -> str:
        return "identity"

    def predictions(self, outputs: Floats) -> Doubles:
        return self.central(outputs)[:, 0].astype(np.float64) + self.origin

    def error(self, found: NDArray[Any], expected: NDArray[Any]) -> float:
        """Return the error in a unit that float32 can resolve, however far a linear path goes."""
        size = float(abs(expected).max()) / self.scale
        return super().error(found, expected) / max(size / _LARGEST_RESOLVED, 1)

    def explained(self, outputs: Floats, classes: Integers) -> Doubles:
        return self.predictions(outputs)

    def read_targets(self, batch: Batch, numbers: Sequence[Column] = ()) -> Doubles:
        spelling = ("decimal_comma", "grouped", "unit", "as_fraction")
        column = Column(self.target, "number", **{name: getattr(self, name) for name in spelling})
        learn_column_mark(batch, self.target)
        settle_marks(batch, [*(c for c in numbers if c.name in batch.table.column_names), column])
        return frozen_numbers(self._target_column(batch), column)[:, None] - self.origin

    @property
    def loss_metric(self) -> str:
        return _LOSS_METRICS.get(self.loss, "rmse")

    @property
    def loss_unit(self) -> float:
        return self.scale**2 if self.loss == "huber" else self.scale

    def terms(self, y_true: Doubles, outputs: Doubles, centre: float = 0.0) -> RowTerms:
        y = y_true[:, 0]
        error = self.central(outputs)[:, 0] - y
        centred = y - centre
        terms = {"rmse": error**2, "mae": abs(error), "error": error}
        return self._loss_terms(y, outputs) | terms | {"centred": centred, "square": centred**2}

    def _loss_terms(self, y: Doubles, outputs: Doubles) -> RowTerms:
        if self.loss != "huber":
            return {}
        error = abs(outputs[:, 0] - y)
        clipped = np.minimum(error, self.loss_parameter)
        return {"huber": clipped * (error - clipped / 2)}

    def metrics(self, means: dict[str, float], centre: float = 0.0) -> Metrics:
        others = dict(means)
        centred, square, error = map(others.pop, ("centred", "square", "error"))
        variance = square - centred**2
        actual = centred + centre + self.origin
        return {self.loss_metric: None, **others} | {
            "rmse": math.sqrt(means["rmse"]),
            "r2": 1 - means["rmse"] / variance if variance > 0 else None,
            "mean_prediction": actual + error,
            "mean_actual": actual,
        }

    def comparable(self, other: Task) -> tuple[Task, Callable[[Floats], NDArray[Any]]] | None:
        if other.classes:
            return None
        offset = other.origin - self.origin
        if other.quantiles == self.quantiles:
            return self, lambda outputs: outputs.astype(np.float64) + offset
        return self._point_task(), lambda outputs: other.central(outputs).astype(float) + offset

    def read_outputs(self, names: Sequence[str], batch: Batch, is_used: Flags) -> Doubles:
        values = finite_numbers(batch, names[0], self.unit)
        complaint = "is not a number. Every row needs a prediction."
        refuse_first(batch, names[0], np.isnan(values) & is_used, complaint)
        return values[is_used, None] - self.origin

    def output_readers(
        self, names: Sequence[str], sample: Batch
    ) -> list[tuple[str, Task, ReadOutputs]]:
        return [(name, self._point_task(), partial(self.read_outputs, [name])) for name in names]

    def _point_task(self) -> Task:
        return self

    def describe(self) -> str:
        return super().describe() + (f" with the {self.loss} loss" if self.loss else "")
