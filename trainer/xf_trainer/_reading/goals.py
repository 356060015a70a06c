"""Checks of the settings that suit only some tasks, and the weighting of classes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from xf_runtime._base import Doubles, InputError, Option, opt
from xf_runtime._monitoring import Evaluation
from xf_runtime._tasks import Task, cutoff_of
from xf_trainer._dataset import Dataset
from xf_trainer._settings import (
    BALANCED,
    METRICS,
    MOST_CLASSES_FOR_TREES,
    Settings,
    read_class_weights,
)


def check_task_settings(task: Task, settings: Settings) -> None:
    """Refuse a setting that is for another kind of task."""
    target = f"the target is {task.describe()}"
    if settings.class_weight is not None and not task.classes:
        raise InputError(
            f"{opt.class_weight} is for classes, and {target}. If it has classes, use "
            f"{opt.task('multiclass')}."
        )
    for name in ("increasing", "decreasing", "trend", "offset"):
        if getattr(settings, name) and len(task.classes) > 2:
            raise InputError(
                f"{Option(name)} is for a value or two classes, and {target}. If it is a "
                f"quantity, use {opt.task('regression')}."
            )
    if settings.recipe.get("tree_share") and len(task.classes) > MOST_CLASSES_FOR_TREES:
        raise InputError(f"tree_share is for up to {MOST_CLASSES_FOR_TREES} classes, and {target}.")
    offered = _metrics_of(task)
    if settings.metric not in (None, *offered):
        raise InputError(
            f"The metric {settings.metric} is for another kind of target, and {target}. Use "
            f"{', '.join(offered)}."
        )


def _metrics_of(task: Task) -> list[str]:
    evaluation = Evaluation(task)
    evaluation.add(np.ones((1, len(task.target_columns))), np.ones((1, task.width)))
    return [name for name in evaluation.metrics() if name in METRICS or cutoff_of(name)]


def class_totals(dataset: Dataset, earlier: Sequence[float]) -> Doubles:
    """Return each class's weight in the training rows, added to any that an earlier model had."""
    rows = dataset.main_rows
    totals = np.bincount(dataset.strata(rows), dataset.weights[rows], dataset.n_classes)
    return np.asarray(totals[: dataset.n_classes] * dataset.represented + (earlier or 0))


def class_factors(task: Task, class_weight: Any, totals: Doubles) -> Doubles:
    """Return the factor on each class's weight in the loss, or one 1 if there are no classes."""
    factors = np.ones(max(len(task.classes), 1))
    if class_weight == BALANCED:
        np.divide(totals.mean(), totals, out=factors, where=totals > 0)
    elif class_weight is not None:
        for label, weight in read_class_weights(class_weight):
            factors[task.class_index(label, opt.class_weight)] = weight
    return factors
