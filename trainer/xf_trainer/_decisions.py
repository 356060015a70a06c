"""The decision rule of two classes: which is positive, and the threshold for choosing it."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

from xf_runtime._base import Doubles, Floats, InputError, Integers, opt, quoted
from xf_runtime._format import Card, Provenance
from xf_runtime._tasks import ONE_CLASS_METRICS, Task, TwoClasses
from xf_trainer._settings import Settings, ThresholdRule, read_threshold

logger = logging.getLogger(__name__)

_HELD_SHARE = 0.2  # of the rows, in a fresh fit
_FEWEST_LATEST = 100  # rows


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


@dataclass(frozen=True)
class HeldOut:
    """The held-out rows that a threshold is fitted to, with each model's outputs for them."""

    y_true: Doubles
    weights: NDArray[Any]
    outputs: Floats
    restarted: Floats | None
    """The outputs of the networks that then trained anew on all the rows, after a split by time."""
    earlier: NDArray[Any] | None
    """In an update, the earlier model's outputs."""
    times: Doubles | None

    def of_target(self, task: Task) -> Iterator["HeldOut"]:
        """Yield the labelled rows of each target."""
        for i, (_, rows, y_true, outputs) in enumerate(task.by_target(self.y_true, self.outputs)):
            restarted, earlier = (
                None if other is None else task.outputs_of(i, other)[rows]
                for other in (self.restarted, self.earlier)
            )
            times = None if self.times is None else self.times[rows]
            yield HeldOut(y_true, self.weights[rows], outputs, restarted, earlier, times)

    @property
    def latest(self) -> Integers:
        """The indices of the rows that are most like those to be scored."""
        if self.times is None:
            return np.arange(len(self.y_true))
        return np.argsort(self.times, kind="stable")[-max(len(self.times) // 4, _FEWEST_LATEST) :]


def fit_decision_rules(
    task: Task, settings: Settings, held: HeldOut, new_share: float
) -> tuple[Task, Task]:
    """Return the task with the thresholds that the settings' rules give on the held-out rows.

    Args:
        new_share: in an update, the new rows' share of all the rows.

    Returns:
        The task for the networks that gave `held.outputs`, and that for the networks to be saved.
    """
    if held.times is not None:  # a fresh fit would take its threshold from the latest rows alone
        new_share = min(new_share / _HELD_SHARE, 1)
    pairs = []
    for i, (part, rows) in enumerate(zip(task.parts, held.of_target(task), strict=True)):
        asked = settings.of_target(i, has_classes=bool(part.classes)).threshold
        if asked is None or (rule := read_threshold(asked)).name == "fixed":
            pairs.append((part, part))
        else:
            pairs.append(_fit_rule(cast(TwoClasses, part), rule, rows, new_share))
    measured, saved = (task.with_parts(parts) for parts in zip(*pairs, strict=True))
    return measured, saved


def _fit_rule(
    task: TwoClasses, rule: ThresholdRule, held: HeldOut, new_share: float
) -> tuple[Task, Task]:
    def carried_over(threshold: float, before: NDArray[Any], after: NDArray[Any]) -> float:
        return _matching(threshold, *(x[held.latest, task.measured_class] for x in (before, after)))

    y, outputs = task.oriented(held.y_true, held.outputs)
    earlier = None
    if task.threshold is not None and held.earlier is not None:  # an update with the same rule
        earlier = carried_over(task.threshold, held.earlier, held.outputs)
    if len(np.unique(y)) > 1:
        measured = choose_threshold(rule, y, outputs[:, 1], held.weights)
    elif earlier is None:
        raise InputError(
            f"The held-out rows do not have both classes of {quoted(task.target)}, so no "
            f"threshold can be fitted to them. Give {opt.threshold} as a number, or pass rows of "
            f"both classes as {opt.valid}."
        )
    else:
        measured = earlier
    if earlier is not None:
        measured = earlier + new_share * (measured - earlier)
    saved = measured
    if held.restarted is not None:
        saved = carried_over(measured, held.outputs, held.restarted)
    label = f"{quoted(task.target)}: {quoted(task.measured_label)}"
    logger.info(
        "%s is predicted from a probability of %.4g up, for its %s.", label, saved, rule.name
    )
    return replace(task, threshold=measured), replace(task, threshold=saved)


def _matching(threshold: float, before: NDArray[Any], after: NDArray[Any]) -> float:
    """Return the threshold that passes as many of `after` as `threshold` does of `before`.

    Where a class has become rarer or commoner, networks that have learned so give the same rows
    other probabilities, on which the same number would have another recall. Beyond all of
    `before`, the threshold moves as far in log-odds as the nearest row does.
    """
    if not len(before):  # an update's rows may all lack one of several targets
        return threshold
    old, new = (np.sort(_log_odds(each)) for each in (before, after))
    cut = _log_odds(np.array(threshold))
    return float(expit(cut + np.interp(cut, old, new - old)))


def _log_odds(probabilities: NDArray[Any]) -> Doubles:
    return np.asarray(logit(probabilities.astype(np.float64).clip(1e-30, 1 - 1e-8)))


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
    # If each negative stands for many rows, finding none above a cut is weak evidence of none.
    means = [weights[y_true == label].mean() / weights.sum() for label in (0, 1)]
    precision = recall * prevalence / (predicted_share + max(means[0] - 2 * means[1], 0))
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
