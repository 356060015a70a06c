"""What a model predicts, and all that depends on that."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from xf_runtime._base import Doubles, Flags, Floats, InputError, Integers, opt, quoted
from xf_runtime._cells import Column, without_sentinels
from xf_runtime._tables import Batch
from xf_runtime._tasks.metrics import ONE_CLASS_METRICS, Metrics, RowTerms, format_number

Label = str | int | float | bool
ReadOutputs = Callable[[Batch, Flags], NDArray[Any]]
"""A function that reads another model's outputs from the flagged rows of a batch."""


class Labelled(NamedTuple):
    """One target's task, and its targets and outputs in the rows where it is known."""

    task: "Task"
    rows: Flags | slice
    y_true: Doubles
    outputs: NDArray[Any]


@dataclass(frozen=True)
class Task(ABC):
    """What a model predicts. A card stores the fields, and each subclass uses those that apply.

    `y_true` is [rows, k], and holds class indices, or values minus the origin. `outputs` is
    [rows, width], as the graph gives it.
    """

    target: str
    """The name of the target's column."""
    classes: tuple[Label, ...] = ()
    origin: float = 0.0
    """An offset added in float64 to the graph's output, where float32 would lose detail."""
    scale: float = 1.0
    """The standard deviation of a value, which is the unit of parity errors."""
    unit: str = ""
    missing: tuple[str, ...] = ()
    as_fraction: bool = False
    decimal_comma: bool = False
    grouped: bool = False
    """The fields from `unit` to `grouped` say how the target is written, as in a `Column`."""
    loss: str = ""
    """The name of the loss, unless it is the `usual_loss`."""
    loss_parameter: float = 0.0
    """Huber's delta, or a deviance's power."""
    quantiles: tuple[float, ...] = ()
    threshold: float | None = None
    """The positive class is predicted from this probability up. With none, the likelier is."""
    positive: int | None = 1
    """The index of the positive one of two classes, or None if nothing has settled it."""
    is_never_negative: bool = False
    """For quantiles: whether no training row was below zero, so that no quantile may be."""
    query: str = ""
    cutoff: int = 10
    """For ranking: the column that names each row's query, and the K of NDCG@K."""

    kind: ClassVar[str]
    """The task's key in `TASKS`."""
    family: ClassVar[str]
    """The name that users know: "binary", "multiclass", "regression" or "multioutput"."""
    usual_loss: ClassVar[str]
    output_name: ClassVar[str]
    """The name of the graph's output."""
    dtype: ClassVar[type[np.floating]]
    """The type of the results. Results in float64 have the origin added."""
    may_have_origin: ClassVar[bool] = False
    spread: ClassVar[tuple[float, ...]] = (1.0,)
    """The factors that expand each logit into several values, one for each, before the link."""

    # One target at a time

    @property
    def parts(self) -> tuple["Task", ...]:
        """The task of each target."""
        return (self,)

    def with_parts(self, parts: Sequence["Task"]) -> "Task":
        return parts[0]

    def outputs_of(self, index: int, outputs: NDArray[Any]) -> NDArray[Any]:
        """Return the outputs of one of the `parts`, as a model of that target alone gives them."""
        return outputs

    def joined(self, outputs: Sequence[NDArray[Any]]) -> NDArray[Any]:
        """Return the outputs, given those of each part. It is the inverse of `outputs_of`."""
        return outputs[0]

    def by_target(self, y_true: Doubles, outputs: NDArray[Any]) -> Iterator[Labelled]:
        """Yield each of the `parts` with its share of some labelled rows."""
        yield Labelled(self, slice(None), y_true, outputs)

    def index_of(self, target: object, option: object) -> int:
        """Return the index of the part that an option names. A lone target may have any name."""
        return 0

    def require_one_target(self, purpose: object, option: object) -> None:
        """Refuse to guess which of several targets `purpose` is about. `option` would settle it."""
        return

    @property
    def origins(self) -> Doubles:
        return np.array([part.origin for part in self.parts])

    @property
    def logit_scales(self) -> Doubles:
        return np.array([part.logit_scale for part in self.parts])

    # From logits to results

    @property
    @abstractmethod
    def link(self) -> str:
        """The function, among `LINKS`, by which every backend turns logits into outputs."""

    @property
    def width(self) -> int:
        return 1

    @property
    def n_logits(self) -> int:
        return self.width // len(self.spread)

    @property
    def logit_scale(self) -> float:
        """The factor on the network's logits, before the link."""
        return self.scale

    @property
    def columns(self) -> list[str]:
        """The names of the results' columns."""
        return ["prediction"]

    @abstractmethod
    def predictions(self, outputs: Floats) -> NDArray[Any]:
        """Return each row's label or value."""

    def arrays(self, outputs: Floats, *, labels_as_text: bool = False) -> list[pa.Array]:
        """Return an array for each of `columns`."""
        return [pa.array(self.predictions(outputs))]

    def probabilities(self, outputs: Floats) -> Floats:
        raise InputError("This model is a regression, with no probabilities. Use predict.")

    def quantile_values(self, outputs: Floats) -> Doubles:
        raise InputError(f"This model has no quantiles. Train it with {opt.quantiles}.")

    def central(self, outputs: NDArray[Any]) -> NDArray[Any]:
        """Return the columns of `outputs` that the prediction is made of."""
        return outputs

    def error(self, found: NDArray[Any], expected: NDArray[Any]) -> float:
        """Return the largest difference of two outputs, in the unit of the tolerances."""
        return float(abs(found.astype(np.float64) - expected).max()) / self.scale

    # Explanations

    @abstractmethod
    def explained(self, outputs: Floats, classes: Integers) -> Doubles:
        """Return what a row's contributions add up to, given any class to explain."""

    def is_explained_by_logits(self, index: int | None) -> bool:
        """Return whether `explained` is linear in the logits, for this class or the usual one."""
        return self.link == "identity"

    def usual_classes(self, outputs: Floats) -> Integers:
        """Return the class that is explained in each row, unless another is asked for."""
        return np.zeros(len(outputs), np.int64)

    # Targets

    @property
    def target_columns(self) -> list[str]:
        """The names of the columns that `y_true` is read from."""
        return [self.target]

    def for_column(self, name: str) -> "Task":
        """Return the task that measures the model against one column of targets."""
        return replace(self, target=name)

    def queries(self, y_true: Doubles) -> Integers | None:
        """Return each row's query, numbered from 0, if rows can be measured only in such sets."""
        return None

    def without_queries(self) -> "Task":
        """Return a task that reads the same targets, and nothing beside them."""
        return self

    @abstractmethod
    def read_targets(self, batch: Batch, numbers: Sequence[Column] = ()) -> Doubles:
        """Return `y_true`, with NaN for a missing target.

        Args:
            numbers: the model's columns of numbers, which may show the file's decimal mark.
        """

    def check_targets(
        self, batch: Batch, y_true: Doubles, multipliers: Callable[[], NDArray[Any]]
    ) -> None:
        """Refuse a target that the model could never predict, given `Schema.multipliers`."""
        return

    def class_index(self, label: object, option: object) -> int:
        """Return the index of the class that an option names, however the target might spell it."""
        raise InputError(
            f"{option} names the class {quoted(label)}, but the target is {self.describe()}."
        )

    # The decision rule, which only two classes have

    @property
    def measured_class(self) -> int:
        """The index of the class that precision, recall and contributions are of."""
        return 1 if self.positive is None else self.positive

    @property
    def measured_label(self) -> Label | None:
        """The label of `measured_class`, if there are two classes."""
        return None

    def require_positive(self, purpose: object, option: object) -> None:
        """Refuse to guess which of two classes `purpose` is about. `option` would settle it."""
        return

    def with_positive(self, label: object, option: object) -> Self:
        """Return this task with the class that an option names as positive, deciding as before."""
        raise InputError(f"{option} is for two classes, and the target is {self.describe()}.")

    @property
    def tuned_metrics(self) -> set[str]:
        """The metrics that depend on a decision rule that was chosen for this model's outputs."""
        return set()

    def with_threshold(self, threshold: float, positive_option: object) -> Self:
        raise InputError(
            f"{opt.threshold} is for two classes, and the target is {self.describe()}."
        )

    def count_decisions(self, outputs: Floats) -> Doubles:
        """Return counts that can be summed over batches, for `warn_of_decisions`."""
        return np.zeros(1)

    def warn_of_decisions(self, counts: Doubles, rows: str) -> None:
        return

    # Metrics

    @property
    @abstractmethod
    def loss_metric(self) -> str:
        """The metric by which two models are compared."""

    @property
    def loss_unit(self) -> float:
        """What `loss_metric` is divided by, so that it does not depend on the target's unit."""
        return 1.0

    def measuring(self, metric: str | None) -> "Task":
        """Return this task with `metric` among its metrics, if that takes a change."""
        return self

    def terms(self, y_true: Doubles, outputs: Doubles, centre: float = 0.0) -> RowTerms:
        """Return the terms whose weighted means make one target's metrics.

        Args:
            centre: any typical target. Sums of squares about it keep their digits.
        """
        return {}

    def metrics(self, means: dict[str, float], centre: float = 0.0) -> Metrics:
        """Return the metrics from the terms' means, the headline one first."""
        return dict(means)

    def ranks(self, y_true: Doubles, outputs: Doubles) -> tuple[Integers, Integers] | None:
        """Return what `ranking_metrics` counts, if it applies: each row's 0 or 1, and its rank."""
        return None

    def combined(self, metrics: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        """Return the metrics, given those of each part: numbers or arrays, NaN if undefined."""
        return dict(metrics[0])

    def metrics_of(self, index: int, metrics: Mapping[str, float | None]) -> Metrics:
        """Return one part's metrics, out of the `combined` ones."""
        return dict(metrics)

    def tables(
        self, y_true: Doubles, outputs: NDArray[Any], weights: Doubles
    ) -> dict[str, list[Metrics]]:
        """Return any tables that go beside the metrics, by name."""
        return {}

    def main_metrics(self, metrics: Metrics, watched: str | None = None) -> Metrics:
        """Return the few metrics that a summary gives."""
        names = {"auc", "accuracy", "rmse", "mae", "r2", "coverage", self.loss_metric, watched}
        if self.threshold is not None:
            names |= {"precision", "recall", "f1"}
        return {name: value for name, value in metrics.items() if name in names}

    def metric_title(self, name: str) -> str:
        """Return a metric's name, with the class that it is about if it is about one."""
        is_of_a_class = name in ONE_CLASS_METRICS and self.measured_label is not None
        return f"{name} of {quoted(self.measured_label)}" if is_of_a_class else name

    def describe_metrics(self, metrics: Metrics) -> str:
        return ", ".join(f"{self.metric_title(k)} {format_number(v)}" for k, v in metrics.items())

    def metric_lines(self, title: str, metrics: Metrics) -> list[tuple[str, str]]:
        """Return the rows of a summary's table, which has one more for each of several targets."""
        return [(title, self.describe_metrics(metrics))]

    # Other models' predictions

    @abstractmethod
    def comparable(self, other: "Task") -> "tuple[Task, Callable[[Floats], NDArray[Any]]] | None":
        """Return how to measure another model on this one's targets, or None if that cannot be.

        The pair is the task to measure with, and a map from the model's outputs to that task's.
        """

    @abstractmethod
    def read_outputs(self, names: Sequence[str], batch: Batch, is_used: Flags) -> Doubles:
        """Return the outputs that some columns hold, for the rows that are used."""

    @abstractmethod
    def output_readers(
        self, names: Sequence[str], sample: Batch
    ) -> "list[tuple[str, Task, ReadOutputs]]":
        """Return each model whose predictions these columns hold: its name, task and reader."""

    def check_direction(self, name: str, y_true: Doubles, outputs: Doubles) -> None:
        """Refuse a column of probabilities that seem to be those of the other class."""
        return

    # Descriptions

    def describe(self) -> str:
        return f"{quoted(self.target)}: {self.family}"

    def facts(self) -> dict[str, Any]:
        """Return what `xf-inspect --json` says of the task."""
        return {
            "target": self.target,
            "task": self.family,
            "classes": self.classes,
            "target_origin": self.origin,
            "loss": self.loss or None,
            "quantiles": self.quantiles,
            "threshold": self.threshold,
            "positive": None if self.positive is None else self.measured_label,
        }

    def output_facts(self) -> dict[str, Any]:
        """Return what a program needs to make sense of the raw graph's output."""
        return {"classes": self.classes}

    def _target_column(self, batch: Batch) -> Batch:
        """Return the batch's target alone, without the values that stand for a missing one."""
        alone = replace(batch, table=batch.table.select([self.target]))
        return without_sentinels(alone, {self.target: self.missing})


def is_labelled(y_true: Doubles) -> Flags:
    """Return whether each row has any target."""
    return np.asarray(~np.isnan(y_true).all(axis=1))
