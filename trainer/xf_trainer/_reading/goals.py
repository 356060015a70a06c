"""The settings that suit only some tasks: checking them, and weighing the classes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from xf_runtime._base import Doubles, InputError, opt
from xf_runtime._monitoring import Evaluation
from xf_runtime._tasks import Task
from xf_trainer._dataset import Dataset
from xf_trainer._settings import BALANCED, METRICS, Settings, read_class_weights


def check_aims(task: Task, settings: Settings) -> None:
    """Refuse a setting that is for another kind of task."""
    offered = _metrics_of(task)
    for is_wrong, rule, remedy in (
        (
            settings.class_weight is not None and not task.classes,
            f"{opt.class_weight} is for classes",
            f" If it has classes, use {opt.task('multiclass')}.",
        ),
        (
            (settings.increasing or settings.decreasing) and len(task.classes) > 2,
            f"{opt.increasing} and {opt.decreasing} are for a value or two classes",
            f" If it is a quantity, use {opt.task('regression')}.",
        ),
        (
            settings.metric not in (None, *offered),
            f"The metric {settings.metric} is for another kind of target",
            f" Use {', '.join(offered)}.",
        ),
    ):
        if is_wrong:
            raise InputError(f"{rule}, and the target is {task.describe()}.{remedy}")


def _metrics_of(task: Task) -> list[str]:
    evaluation = Evaluation(task)
    evaluation.add(np.ones((1, 1)), np.ones((1, task.width)))
    return [name for name in evaluation.metrics() if name in METRICS]


def class_totals(dataset: Dataset, earlier: Sequence[float]) -> Doubles:
    """Return each class's weight in the training rows, added to any that an earlier model had."""
    rows = dataset.main_rows
    totals = np.bincount(dataset.strata(rows), dataset.weights[rows], dataset.n_classes)
    return np.asarray(totals[: dataset.n_classes] + (earlier or 0))


def weigh_classes(dataset: Dataset, given: Any, totals: Doubles) -> Dataset:
    if given is None:
        return dataset
    strata = dataset.strata(np.arange(len(dataset)))
    factors = np.ones(dataset.n_classes)
    if given == BALANCED:
        return dataset.reweighted(
            np.divide(totals.mean(), totals, factors, where=totals > 0)[strata]
        )
    for label, weight in read_class_weights(given):
        factors[dataset.schema.task.class_index(label, opt.class_weight)] = weight
    return dataset.reweighted(factors[strata])
