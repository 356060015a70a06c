"""Predicting one of several classes."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from xf_runtime._base import (
    FIRST_LEVEL_CODE,
    UNSEEN_CODE,
    Doubles,
    Flags,
    Floats,
    InputError,
    Integers,
    quoted,
)
from xf_runtime._cells import (
    Column,
    Vocabulary,
    blank_missing,
    canonical,
    column_array,
    finite_numbers,
    flags,
    refuse_first,
)
from xf_runtime._tables import Batch, Source
from xf_runtime._tasks.metrics import RowTerms
from xf_runtime._tasks.task import ReadOutputs, Task

SMALLEST_PROBABILITY = 1e-15  # in a metric
TINY_SHARE = 1e-36  # about the least probability that every backend can give
_MOST_CLASSES_SHOWN = 10


class Classes(Task):
    kind = family = "multiclass"
    usual_loss = "cross entropy"
    output_name = "probabilities"
    dtype = np.float32

    @property
    def link(self) -> str:
        return "softmax"

    @property
    def width(self) -> int:
        return len(self.classes)

    @property
    def columns(self) -> list[str]:
        return ["prediction", *(f"probability_{label}" for label in self.classes)]

    def decide(self, outputs: NDArray[Any]) -> Integers:
        """Return the index of each row's predicted class."""
        return np.asarray(outputs.argmax(axis=1))

    def predictions(self, outputs: Floats) -> NDArray[Any]:
        return np.asarray(np.array(self.classes).take(self.decide(outputs)))

    def probabilities(self, outputs: Floats) -> Floats:
        return outputs

    def arrays(self, outputs: Floats, *, labels_as_text: bool = False) -> list[pa.Array]:
        # In a CSV, Arrow would write the label 1.0 as 1.
        labels = pa.array(list(map(str, self.classes)) if labels_as_text else self.classes)
        return [labels.take(self.decide(outputs)), *map(pa.array, np.ascontiguousarray(outputs.T))]

    def explained(self, outputs: Floats, classes: Integers) -> Doubles:
        """Return the log-odds. The other classes are summed: 1 - p loses its digits near 1."""
        is_chosen = classes[:, None] == np.arange(self.width)
        chosen = outputs[is_chosen].astype(np.float64)
        others = np.where(is_chosen, 0, outputs).sum(axis=1, dtype=np.float64)
        return np.asarray(np.log(chosen.clip(TINY_SHARE) / others.clip(TINY_SHARE)))

    def usual_classes(self, outputs: Floats) -> Integers:
        return self.decide(outputs)

    @cached_property
    def levels(self) -> list[str]:
        """The classes in their canonical spellings."""
        return list(canonical(pa.array(map(str, self.classes)), None).to_pylist())

    def read_targets(self, batch: Batch, numbers: Sequence[Column] = ()) -> Doubles:
        batch = self._target_column(batch)
        cells = column_array(batch, self.target)
        vocabulary = Vocabulary(self.levels, missing_spellings=False)
        codes, _ = vocabulary.encode(cells, batch.source.decimal)
        is_unknown = codes == UNSEEN_CODE
        if is_unknown.any():
            is_unknown &= flags(blank_missing(canonical(cells, None)).is_valid())
            complaint = "is not a class that the model knows."
            if str(cells[int(is_unknown.argmax())]).startswith("'"):
                complaint += " If xf-score escaped it, run xf-score --no-escape-formulas."
            refuse_first(batch, self.target, is_unknown, complaint)
        return np.where(codes < FIRST_LEVEL_CODE, np.nan, codes - FIRST_LEVEL_CODE)[:, None]

    def class_index(self, label: object, option: object) -> int:
        with suppress(ValueError):  # the label is unknown or missing
            cell = Batch(pa.table({self.target: [str(label)]}), Source("the option"))
            return int(self.read_targets(cell)[0, 0])
        return super().class_index(label, option)

    @property
    def loss_metric(self) -> str:
        return "log_loss"

    def terms(self, y_true: Doubles, outputs: Doubles, centre: float = 0.0) -> RowTerms:
        y = y_true[:, 0].astype(np.int64)
        of_true_class = outputs[np.arange(len(y)), y]
        return {
            "accuracy": self.decide(outputs) == y,
            "log_loss": -np.log(np.maximum(of_true_class, SMALLEST_PROBABILITY)),
            "brier": np.square(outputs).sum(axis=1) - 2 * of_true_class + 1,
        }

    def comparable(self, other: Task) -> tuple[Task, Callable[[Floats], NDArray[Any]]] | None:
        if not isinstance(other, Classes) or sorted(other.levels) != sorted(self.levels):
            return None
        order = list(map(other.levels.index, self.levels))
        return self._deciding_as(other), lambda outputs: outputs[:, order]

    def _deciding_as(self, other: "Classes") -> Task:
        return self

    def read_outputs(self, names: Sequence[str], batch: Batch, is_used: Flags) -> Doubles:
        outputs = np.stack([finite_numbers(batch, name) for name in names], axis=1)
        is_bad = ~((outputs >= 0) & (outputs <= 1))
        wanted = "a probability"
        if len(names) > 1:
            is_bad |= abs(outputs.sum(axis=1, keepdims=True) - 1) > 0.02
            wanted += ", or the row's do not add up to 1"
        is_bad &= is_used[:, None]
        if is_bad.any():
            _, i = np.argwhere(is_bad)[0].tolist()
            complaint = f"is not {wanted}. Every row needs a prediction."
            refuse_first(batch, names[i], is_bad[:, i], complaint)
        return outputs[is_used]

    def output_readers(
        self, names: Sequence[str], sample: Batch
    ) -> list[tuple[str, Task, ReadOutputs]]:
        """Read the columns as probabilities if there is one for each class, else as labels."""
        if len(names) == self.width:
            return [(", ".join(names), self, partial(self.read_outputs, names))]
        return [(name, self, partial(self._read_labels, name)) for name in names]

    def _read_labels(self, name: str, batch: Batch, is_used: Flags) -> Floats:
        """Return one-hot outputs, from a column of predicted labels."""
        indices = replace(self, target=name).read_targets(batch)
        is_missing = np.isnan(indices[:, 0]) & is_used
        if is_missing.any():
            place = batch.place(int(is_missing.argmax()), name)
            raise InputError(f"{place}: every row needs a prediction.")
        return np.asarray(indices[is_used] == np.arange(self.width), np.float32)

    def describe(self) -> str:
        labels = ", ".join(map(quoted, self.classes[:_MOST_CLASSES_SHOWN]))
        more = ", ..." if self.width > _MOST_CLASSES_SHOWN else ""
        return f"{super().describe()} with classes {labels}{more}"
