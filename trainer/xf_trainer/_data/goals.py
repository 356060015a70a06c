"""The options that suit only some targets, applied once the target is known."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from xf_runtime._base import Doubles, InputError
from xf_runtime._encoding import class_of
from xf_runtime._format import Schema, Target
from xf_runtime._monitoring import ONE_CLASS_METRICS, Evaluation
from xf_trainer._data.dataset import Dataset
from xf_trainer._settings import BALANCED, METRICS, Settings, read_class_weights, read_threshold


def with_goals(schema: Schema, settings: Settings) -> Target:
    """With its positive class, and a threshold that needs no fitting, if the settings suit it."""
    target = schema.target
    n_classes, offered = len(target.classes), _metrics_of(target)
    advice = " If it has classes, pass --task multiclass." * (not n_classes)
    for is_wrong, rule, remedy in (
        (settings.threshold is not None and n_classes != 2, "--threshold is for two classes", ""),
        (settings.positive is not None and n_classes != 2, "--positive is for two classes", ""),
        (
            settings.class_weight is not None and not n_classes,
            "--class-weight is for classes",
            advice,
        ),
        (
            (settings.increasing or settings.decreasing) and n_classes > 2,
            "--increasing and --decreasing are for a value or two classes",
            " If it is a quantity, pass --task regression.",
        ),
        (
            len(settings.teacher_column) not in (0, target.outputs.width, target.outputs.n_logits),
            f"--teacher-column names {len(settings.teacher_column)} columns",
            f" It needs {target.outputs.n_logits}"
            + ", in the order of its classes" * (n_classes > 2)
            + ".",
        ),
        (
            settings.metric not in (None, *offered),
            f"The metric {settings.metric} is for another kind of target",
            f" Use {', '.join(offered)}.",
        ),
    ):
        if is_wrong:
            raise InputError(f"{rule}, and the target is {target.describe()}.{remedy}")
    if settings.positive is not None:
        target = target.with_positive(class_of(schema, settings.positive, "--positive"))
    for purpose, is_asked in (
        ("--threshold", settings.threshold is not None),
        ("--increasing", settings.increasing),
        ("--decreasing", settings.decreasing),
        (f"--metric {settings.metric}", settings.metric in ONE_CLASS_METRICS),
    ):
        if is_asked:
            target.require_positive(purpose, "--positive")
    if settings.threshold is None or (given := read_threshold(settings.threshold)).name != "fixed":
        return target
    return replace(target, threshold=given.value)


def _metrics_of(target: Target) -> list[str]:
    evaluation = Evaluation(target)
    evaluation.add(np.ones(1), np.ones((1, target.outputs.width)))
    return [name for name in evaluation.metrics() if name in METRICS]


def class_totals(dataset: Dataset, earlier: Sequence[float]) -> Doubles:
    """Return each class's weight in the training rows, added to any that an earlier model had."""
    rows = dataset.own_rows
    totals = np.bincount(dataset.strata(rows), dataset.weights[rows], dataset.n_classes)
    return np.asarray(totals[: dataset.n_classes] + (earlier or 0))


def weigh_classes(dataset: Dataset, given: Any, totals: Doubles) -> Dataset:
    if given is None:
        return dataset
    strata = dataset.strata(np.arange(len(dataset)))
    factors = np.ones(dataset.n_classes)
    if given == BALANCED:
        return dataset.emphasised(
            np.divide(totals.mean(), totals, factors, where=totals > 0)[strata]
        )
    for label, weight in read_class_weights(given):
        factors[class_of(dataset.schema, label, "--class-weight")] = weight
    return dataset.emphasised(factors[strata])
