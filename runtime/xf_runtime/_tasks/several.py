"""Predicting several targets at once: numbers, yes/no labels, or both."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from xf_runtime._base import Doubles, Flags, Floats, InputError, Integers, listed, opt, quoted
from xf_runtime._cells import Column
from xf_runtime._tables import Batch, tidy_name
from xf_runtime._tasks.metrics import MEAN_LOSS, UNITLESS_METRICS, Metrics
from xf_runtime._tasks.task import Labelled, ReadOutputs, Task
from xf_runtime._tasks.two_classes import TwoClasses, warn_of_unused_class

_MOST_NAMED = 6


@dataclass(frozen=True)
class Several(Task):
    """A task for each target, with one logit and one output each.

    A yes/no target's output is the probability of its second class, which training makes the
    positive one. A metric of one target is named METRIC/TARGET, and any other is a mean of those.
    """

    targets: tuple[Task, ...] = ()

    kind = "several"
    family = "multioutput"
    usual_loss = "mean of the targets' losses"
    output_name = "values"
    dtype = np.float64

    @classmethod
    def of(cls, parts: Sequence[Task]) -> "Several":
        return cls(listed([part.target for part in parts], _MOST_NAMED, str), targets=tuple(parts))

    @property
    def parts(self) -> tuple[Task, ...]:
        return self.targets

    def with_parts(self, parts: Sequence[Task]) -> Task:
        return self.of(parts)

    def outputs_of(self, index: int, outputs: NDArray[Any]) -> NDArray[Any]:
        column = outputs[:, index, None]
        return np.hstack([1 - column, column]) if self.parts[index].classes else column

    def joined(self, outputs: Sequence[NDArray[Any]]) -> NDArray[Any]:
        return np.column_stack([found[:, -1] for found in outputs])

    def _each(self, outputs: NDArray[Any]) -> Iterator[tuple[Task, NDArray[Any]]]:
        return ((part, self.outputs_of(i, outputs)) for i, part in enumerate(self.parts))

    def by_target(self, y_true: Doubles, outputs: NDArray[Any]) -> Iterator[Labelled]:
        for i, is_known in enumerate(~np.isnan(y_true.T)):
            of_target = self.outputs_of(i, outputs)[is_known]
            yield Labelled(self.parts[i], is_known, y_true[is_known, i, None], of_target)

    def index_of(self, target: object, option: object) -> int:
        if (name := tidy_name(str(target))) not in self.target_columns:
            raise InputError(
                f"{option} must name one of the targets, {self._names}; got {quoted(target)}."
            )
        return self.target_columns.index(name)

    def require_one_target(self, purpose: object, option: object) -> NoReturn:
        raise InputError(
            f"{purpose} is for one target at a time. Name one of {self._names} with {option}."
        )

    @property
    def _names(self) -> str:
        return listed(self.target_columns, _MOST_NAMED)

    # From logits to results

    @property
    def link(self) -> str:
        return "each"

    @property
    def width(self) -> int:
        return len(self.parts)

    @property
    def columns(self) -> list[str]:
        return [
            f"{name}_{part.target}"
            for part in self.parts
            for name in (("prediction", "probability") if part.classes else ("prediction",))
        ]

    def predictions(self, outputs: Floats) -> NDArray[Any]:
        """Return [rows, targets]: of objects, if there are both labels of text and numbers."""
        columns = [part.predictions(found) for part, found in self._each(outputs)]
        if len({column.dtype.kind == "U" for column in columns}) > 1:
            columns = [column.astype(object) for column in columns]
        return np.column_stack(columns)

    def probabilities(self, outputs: Floats) -> Floats:
        """Return the probability of each yes/no target's positive class."""
        indices, is_second = self._yes_or_no
        if not len(indices):
            return super().probabilities(outputs)
        return np.where(is_second, outputs[:, indices], 1 - outputs[:, indices])

    @cached_property
    def _yes_or_no(self) -> tuple[Integers, Flags]:
        """The indices of the yes/no targets, and whether each one's second class is positive."""
        indices = np.flatnonzero([bool(part.classes) for part in self.parts])
        return indices, np.array([self.parts[i].measured_class == 1 for i in indices], np.bool_)

    def arrays(self, outputs: Floats, *, labels_as_text: bool = False) -> list[pa.Array]:
        arrays = []
        for part, found in self._each(outputs):
            prediction, *probabilities = part.arrays(found, labels_as_text=labels_as_text)
            arrays += [prediction, *probabilities[part.measured_class :][:1]]
        return arrays

    def error(self, found: NDArray[Any], expected: NDArray[Any]) -> float:
        columns = zip(self.parts, found.T, expected.T, strict=True)
        return float(np.max([part.error(*pair) for part, *pair in columns]))

    # Explanations, in which a target takes the place of a class

    def explained(self, outputs: Floats, classes: Integers) -> Doubles:
        values = np.empty(len(outputs))
        for i in np.unique(classes).tolist():
            part, found = self.parts[i], self.outputs_of(i, outputs)[classes == i]
            values[classes == i] = part.explained(found, part.usual_classes(found))
        return values

    def is_explained_by_logits(self, index: int | None) -> bool:
        return index is not None and self.parts[index].is_explained_by_logits(None)

    def class_index(self, label: object, option: object) -> int:
        return self.index_of(label, option)

    # Targets and decisions

    @property
    def target_columns(self) -> list[str]:
        return [part.target for part in self.parts]

    def for_column(self, name: str) -> Task:
        return self.parts[self.index_of(name, opt.target)]

    def read_targets(self, batch: Batch, numbers: Sequence[Column] = ()) -> Doubles:
        return np.hstack([part.read_targets(batch, numbers) for part in self.parts])

    def check_targets(
        self, batch: Batch, y_true: Doubles, multipliers: Callable[[], NDArray[Any]]
    ) -> None:
        for part, y in zip(self.parts, y_true.T, strict=True):
            part.check_targets(batch, y[:, None], lambda: np.ones((len(y_true), 1)))

    def count_decisions(self, outputs: Floats) -> Doubles:
        counts = [
            part.count_decisions(found) for part, found in self._each(outputs) if part.classes
        ]
        return np.array(counts).reshape(-1, 2, 2)

    def warn_of_decisions(self, counts: Doubles, rows: str) -> None:
        parts = (part for part in self.parts if isinstance(part, TwoClasses))
        pairs = zip(parts, counts, strict=True)
        if names := [part.target for part, found in pairs if part.never_predicted(found)]:
            warn_of_unused_class(
                f"One class is predicted in all the {rows} for {listed(names, _MOST_NAMED)}."
            )

    @property
    def tuned_metrics(self) -> set[str]:
        tuned = [(name, part.target) for part in self.parts for name in part.tuned_metrics]
        return {name for name, _ in tuned} | set(map("/".join, tuned))

    # Metrics

    @property
    def loss_metric(self) -> str:
        return MEAN_LOSS

    def combined(self, metrics: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        """Return the means over the targets, then each target's metrics.

        A target whose rows do not define a metric is left out of that metric's mean.
        """
        pairs = [(part, found) for part, found in zip(self.parts, metrics, strict=True) if found]
        if not pairs:
            return {}
        terms = {MEAN_LOSS: [found[part.loss_metric] / part.loss_unit for part, found in pairs]}
        for name in UNITLESS_METRICS:
            if values := [found[name] for _, found in pairs if name in found]:
                terms[name] = values
        with np.errstate(invalid="ignore"):
            means = {k: np.nansum(v, 0) / (~np.isnan(v)).sum(0) for k, v in terms.items()}
        return means | {
            f"{name}/{part.target}": value for part, found in pairs for name, value in found.items()
        }

    def metrics_of(self, index: int, metrics: Mapping[str, float | None]) -> Metrics:
        named = ((*name.partition("/")[::2], value) for name, value in metrics.items())
        return {name: value for name, target, value in named if target == self.parts[index].target}

    def main_metrics(self, metrics: Metrics, watched: str | None = None) -> Metrics:
        main = super().main_metrics(metrics, watched)
        for i, part in enumerate(self.parts):
            found = part.main_metrics(self.metrics_of(i, metrics), watched)
            main |= {f"{name}/{part.target}": value for name, value in found.items()}
        return main

    def describe_metrics(self, metrics: Metrics) -> str:
        return super().describe_metrics({k: v for k, v in metrics.items() if "/" not in k})

    def metric_lines(self, title: str, metrics: Metrics) -> list[tuple[str, str]]:
        return super().metric_lines(title, metrics) + [
            (
                f"  {part.target}",
                part.describe_metrics(self.metrics_of(i, metrics)) or "no rows have it",
            )
            for i, part in enumerate(self.parts)
        ]

    # Other models' predictions

    def comparable(self, other: Task) -> tuple[Task, Callable[[Floats], NDArray[Any]]] | None:
        """Match the targets by name. The other model may have more."""
        if not set(self.target_columns) <= {part.target for part in other.parts}:
            return None
        indices = [other.index_of(name, opt.target) for name in self.target_columns]
        matches = (p.comparable(other.parts[i]) for p, i in zip(self.parts, indices, strict=True))
        if len(pairs := list(filter(None, matches))) < len(self.parts):
            return None

        def convert(outputs: Floats) -> NDArray[Any]:
            columns = zip(indices, pairs, strict=True)
            return self.joined([f(other.outputs_of(i, outputs)) for i, (_, f) in columns])

        return self.of([task for task, _ in pairs]), convert

    def read_outputs(self, names: Sequence[str], batch: Batch, is_used: Flags) -> Doubles:
        self.require_one_target("A column of predictions", opt.target)

    def output_readers(
        self, names: Sequence[str], sample: Batch
    ) -> list[tuple[str, Task, ReadOutputs]]:
        return self.require_one_target("--against", opt.target) if names else []

    # Descriptions

    def describe(self) -> str:
        described = [part.describe() for part in self.parts]
        return f"a set of {len(described)} ({listed(described, _MOST_NAMED, str, '; ')})"

    def facts(self) -> dict[str, Any]:
        return super().facts() | {"targets": [part.facts() for part in self.parts]}

    def output_facts(self) -> dict[str, Any]:
        return {"targets": [{"name": part.target} | part.output_facts() for part in self.parts]}
