"""The decision rule of two classes: which is positive, and the threshold for choosing it."""

import logging
from dataclasses import replace
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from xf_runtime._base import Doubles, Floats, InputError, opt, quoted
from xf_runtime._format import Card, Provenance
from xf_runtime._tasks import ONE_CLASS_METRICS, Labelled, Task, TwoClasses
from xf_trainer._settings import Settings, ThresholdRule, read_threshold

logger = logging.getLogger(__name__)


def with_decision_rules(task: Task, settings: Settings, earlier: Card | None) -> Task:
    """Return the task with its positive classes, and with each threshold that needs no fitting.

    Args:
        earlier: in an update, the card of the model that `task` comes from.
    """
    past = earlier.provenance if earlier else Provenance()
    rules = past.thresholds or [past.threshold] * len(task.parts)
    return task.with_parts(
        [
            _with_rule(part, settings.of_target(i, has_classes=bool(part.classes)), rules[i])
            for i, part in enumerate(task.parts)
        ]
    )


def _with_rule(task: Task, settings: Settings, earlier_rule: str | None) -> Task:
    earlier_class = task.measured_class
    rule = None if settings.threshold is None else read_threshold(settings.threshold)
    if rule:
        replace(task, positive=1).with_threshold(0.5, opt.positive)  # raises unless binary
    if settings.positive is not None:
        task = task.with_positive(settings.positive, opt.positive)
    is_flipped = task.measured_class != earlier_class
    if rule and (earlier_rule is None or is_flipped or read_threshold(earlier_rule) != rule):
        task = replace(task, threshold=None)  # any stored one was for another rule or class
    for purpose, is_asked in (
        (opt.threshold, rule),
        (opt.increasing, settings.increasing),
        (opt.decreasing, settings.decreasing),
        (opt.offset, settings.offset),
        (opt.metric(settings.metric or ""), settings.metric in ONE_CLASS_METRICS),
    ):
        if is_asked:
            task.require_positive(purpose, opt.positive)
    return task.with_threshold(rule.value, opt.positive) if rule and rule.name == "fixed" else task


def check_positive_class(earlier: Card, settings: Settings) -> None:
    """Refuse to change the positive class if constraints or a threshold depend on it."""
    task = earlier.task
    label = settings.positive
    if label is None or task.with_positive(label, opt.positive).positive == task.measured_class:
        return
    if earlier.schema.monotone or any(c.kind == "offset" for c in earlier.schema.columns):
        what = "monotone constraints" if earlier.schema.monotone else "offsets"
        raise InputError(
            f"The model's {what} are about {quoted(task.measured_label)}, so an "
            f"update cannot make another class positive. Leave {opt.positive} out, or train a new "
            "model."
        )
    if task.threshold is not None and settings.threshold is None:
        raise InputError(
            f"The model's threshold is for {quoted(task.measured_label)}, and {opt.positive} "
            f"names the other class. Give {opt.threshold} anew for that one, or leave "
            f"{opt.positive} out."
        )


def fit_decision_rules(
    task: Task,
    settings: Settings,
    y_true: Doubles,
    outputs: Floats,
    restarted: Floats | None,
    weights: NDArray[Any],
    new_share: float,
) -> tuple[Task, Task]:
    """Return the task with the thresholds that the settings' rules give on these held-out rows.

    Args:
        restarted: the same rows' outputs from networks that then trained anew on all the rows.
        new_share: in an update, how far to move from an earlier threshold toward the new one.

    Returns:
        The task for the networks that gave `outputs`, and that for the networks to be saved.
    """
    laters = task.by_target(y_true, outputs if restarted is None else restarted)
    pairs = []
    for i, (held, later) in enumerate(zip(task.by_target(y_true, outputs), laters, strict=True)):
        asked = settings.of_target(i, has_classes=bool(held.task.classes)).threshold
        if asked is None or (rule := read_threshold(asked)).name == "fixed":
            pairs.append((held.task, held.task))
        else:
            pairs.append(_fit_rule(rule, held, later, weights[held.rows], new_share))
    measured, saved = (task.with_parts(parts) for parts in zip(*pairs, strict=True))
    return measured, saved


def _fit_rule(
    rule: ThresholdRule, held: Labelled, later: Labelled, weights: NDArray[Any], new_share: float
) -> tuple[Task, Task]:
    task = cast(TwoClasses, held.task)
    (y, outputs), (_, later_outputs) = (task.oriented(*each[2:]) for each in (held, later))
    earlier = task.threshold  # None, except in an update with the same rule
    if len(np.unique(y)) > 1:
        measured = choose_threshold(rule, y, outputs[:, 1], weights)
        saved = _carried_over(measured, outputs[:, 1], later_outputs[:, 1], weights)
    elif earlier is None:
        raise InputError(
            f"The held-out rows do not have both classes of {quoted(task.target)}, so no "
            f"threshold can be fitted to them. Give {opt.threshold} as a number, or pass rows of "
            f"both classes as {opt.valid}."
        )
    else:
        measured = saved = earlier
    if earlier is not None:
        measured, saved = (earlier + new_share * (each - earlier) for each in (measured, saved))
    label = f"{quoted(task.target)}: {quoted(task.measured_label)}"
    logger.info(
        "%s is predicted from a probability of %.4g up, for its %s.", label, saved, rule.name
    )
    return replace(task, threshold=measured), replace(task, threshold=saved)


def _carried_over(threshold: float, before: Floats, after: Floats, weights: NDArray[Any]) -> float:
    """Return the threshold on `after` that passes as much weight as `threshold` does on `before`.

    Networks that have learned the latest rows give them other probabilities, if a class has become
    rarer or commoner. On those, the same number would have another recall and precision.
    """
    passed = weights[before.astype(np.float64) >= threshold].sum(dtype=np.float64)
    order = np.argsort(-after)
    cut = after[order[abs(weights[order].cumsum(dtype=np.float64) - passed).argmin()]]
    return (float(cut) + float(after[after < cut].max(initial=0))) / 2


def choose_threshold(
    rule: ThresholdRule, y_true: Doubles, scores: Floats, weights: NDArray[Any]
) -> float:
    """Return the threshold that best meets the rule.

    The threshold lies halfway between two scores, so that rounding moves no row across it.
    """
    from sklearn.metrics import roc_curve  # slow to import, and reading the table should not wait

    curve = roc_curve(
        y_true, scores.astype(np.float64), sample_weight=weights, drop_intermediate=False
    )
    false_positive_rate, recall, cuts = (values[1:] for values in curve)
    prevalence = np.average(y_true, weights=weights)
    predicted_share = recall * prevalence + false_positive_rate * (1 - prevalence)
    precision = recall * prevalence / predicted_share
    is_reached = (precision if rule.name == "precision" else recall) >= rule.value - 1e-9
    objective = {
        "f1": recall / (predicted_share + prevalence),
        "balanced-accuracy": recall - false_positive_rate,
        "precision": np.where(is_reached, 1 + recall, precision),
        "recall": is_reached,
    }[rule.name]
    if not is_reached.any():
        logger.warning(
            "No threshold has a precision of %g on the held-out rows. The best, %.3g, is used.",
            rule.value,
            precision.max(),
        )
    best = int(objective.argmax())
    return float(cuts[best] + np.append(cuts, 0)[best + 1]) / 2
