"""The task and the class labels, from the target's column."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby

import numpy as np
import pyarrow as pa

from xf_runtime._base import MAX_CLASSES, Doubles, Flags, InputError, opt, quoted, worded
from xf_runtime._cells import (
    as_text,
    blank_missing,
    canonical,
    column_array,
    finite_numbers,
    flags,
    given_weights,
    holds_numbers,
    is_grouped,
    is_text,
    matches,
    number_spelling,
    shown_mark,
)
from xf_runtime._monitoring import is_sum
from xf_runtime._tables import Batch
from xf_runtime._tasks import (
    TASKS,
    Classes,
    Label,
    Ranking,
    Task,
    TwoClasses,
    Value,
    infer_positive_index,
)
from xf_trainer._settings import LOSSES, LossEntry, Settings, loss_of

logger = logging.getLogger(__name__)

_LARGE_OFFSET = 30  # standard deviations, past which float32 predictions would lose digits
_LEAST_LEFT = 1e-3  # of the scale, which float32 can still resolve beside a linear path


def infer_task(
    name: str,
    batches: Sequence[Batch],
    settings: Settings,
    weight: str | None,
    *,
    is_one_of_several: bool = False,
) -> Task:
    task = "regression" if settings.is_for_values else settings.task
    if any(pa.types.is_temporal(batch.table[name].type) for batch in batches):
        raise InputError(f"The target {quoted(name)} holds dates or times. Make it a number.")
    is_numeric = holds_numbers(name, batches)
    if task == "regression" or (task == "auto" and is_numeric):
        spelling = number_spelling(name, batches)
        unit, as_fraction = spelling.unit, spelling.as_fraction
        values = np.concatenate(
            [finite_numbers(b, name, unit, as_fraction=as_fraction) for b in batches]
        )
        _refuse_totals(name, batches, values)
        if weight is not None:  # rows of weight 0 must not affect the scale
            values = values[_has_weight(weight, batches)]
        values = values[~np.isnan(values)]
        if task == "regression" or not _look_like_classes(values):
            return replace(
                _regression(name, values, settings),
                unit=unit,
                as_fraction=as_fraction,
                decimal_comma=spelling.decimal_comma,
                grouped=is_grouped(spelling, batches),
            )
        if _look_like_counts(values) and not settings.is_for_classes:
            raise InputError(
                f"The target {quoted(name)} holds whole numbers from {values.min():g} to "
                f"{values.max():g} that thin out as counts do. If it counts something, use "
                f"{opt.task('regression')} (or {opt.loss('poisson')}). If they are classes, use "
                f"{opt.task('multiclass')}."
            )
    classes = _classes(name, batches, is_numeric, folds_case=task != "multiclass")
    if len(classes) < 2:
        found = f"only one class, {quoted(classes[0])}" if classes else "no values"
        raise InputError(f"The target {quoted(name)} has {found}. There is nothing to learn.")
    if task == "auto" and len(classes) > max(20, sum(len(batch.table) for batch in batches) / 2):
        raise InputError(
            f"The target {quoted(name)} is text that differs in most rows, such as "
            f"{quoted(classes[0])}. If it is a quantity, remove its unit; if these are classes, "
            f"use {opt.task('multiclass')}."
        )
    if task == "binary" and len(classes) > 2:
        subject = "Among several targets, a label" if is_one_of_several else opt.task("binary")
        raise InputError(
            f"{subject} needs two classes, but {quoted(name)} has {len(classes)}: "
            f"{', '.join(map(quoted, classes[:10]))}."
        )
    if len(classes) > 2:
        return Classes(name, classes)
    return TwoClasses(name, classes, positive=infer_positive_index(classes))


def _refuse_totals(name: str, batches: Sequence[Batch], values: Doubles) -> None:
    """Refuse a last row that sums the rows above, which would pass for an outlier or a class."""
    end = 0
    for _, group in groupby(batches, lambda batch: id(batch.source)):
        source_batches = list(group)
        n_rows = sum(len(batch.table) for batch in source_batches)
        column = values[end : end + n_rows]
        end += n_rows
        total, terms = column[-1], np.nan_to_num(column[:-1])
        if is_sum(total, terms.sum(), abs(terms).max(initial=0), np.count_nonzero(terms)):
            last = source_batches[-1]
            raise InputError(
                f"{last.place(len(last.table) - 1, name)}: {total:g} is the sum of the rows above. "
                "Remove that row if it is a total, or move it up if it is not."
            )


def _has_weight(weight: str, batches: Sequence[Batch]) -> Flags:
    weights = [given_weights(b, weight, np.zeros(len(b.table), np.bool_)) for b in batches]
    is_nonzero: Flags = np.concatenate(weights) != 0
    if not is_nonzero.any():
        raise InputError(f"The weight {quoted(weight)} is zero in every row.")
    return is_nonzero


def _look_like_classes(values: Doubles) -> bool:
    """Return whether a numeric target looks like class labels.

    Labels are two values, a few whole numbers, or up to thirty consecutive ones that are all
    common.
    """
    levels, counts = np.unique(values, return_counts=True)
    if len(levels) <= 2:
        return True
    if (levels % 1).any() or 2 * len(levels) > len(values):
        return False
    is_consecutive = levels[-1] - levels[0] + 1 == len(levels)
    is_balanced = counts.max() <= 5 * counts.min()
    return len(levels) <= 10 or bool(len(levels) <= 30 and is_consecutive and is_balanced)


def _look_like_counts(values: Doubles) -> bool:
    """Return whether the values start at 0 or 1, and get much rarer after the mode."""
    levels, counts = np.unique(values, return_counts=True)
    if len(levels) < 3 or levels[0] not in (0, 1) or levels[-1] > 3 * len(levels):
        return False
    tail = counts[counts.argmax() :]
    never_rises = (np.diff(tail) <= 2 * np.sqrt(tail[:-1] + tail[1:])).all()  # beyond noise
    if len(tail) < 3 or not never_rises or 8 * tail[-1] > tail[0]:
        return False
    # A short scale of grades ends at a value that is still common, where counts would go on.
    n_expected_next = tail[-1] ** 2 / tail[-2]
    return bool(len(levels) > 6 or n_expected_next < 6)


def _regression(name: str, values: Doubles, settings: Settings) -> Task:
    if not len(values) or values.min() == values.max():
        found = "one value in every row" if len(values) else "no values"
        raise InputError(f"The target {quoted(name)} has {found}. There is nothing to learn.")
    if values.std() < 1e-30:
        raise InputError(f"The target {quoted(name)} varies by less than 1e-30. Scale it up.")
    loss = "pinball" if settings.quantiles else settings.loss or Value.usual_loss
    loss = Ranking.usual_loss if settings.rank_within else loss
    entry = LOSSES[loss]
    mean, scale = _mean_and_scale(values, entry)
    kind = TASKS[entry.task]
    # With an origin, the values are too far from zero for a prediction to reach it.
    origin = mean if abs(mean) > _LARGE_OFFSET * scale and kind.may_have_origin else 0.0
    return kind(
        name,
        origin=origin,
        scale=scale,
        loss="" if loss == kind.usual_loss else loss,
        loss_parameter=_loss_parameter(entry, scale, settings),
        quantiles=settings.quantiles,
        is_never_negative=bool(settings.quantiles and values.min() >= 0 and not origin),
    )


def with_scale_of(task: Task, residuals: Doubles, settings: Settings) -> Task:
    """Return a regression whose scale is that of what a linear path leaves of its targets."""
    entry = loss_of(task)
    scale = max(_mean_and_scale(residuals, entry)[1], _LEAST_LEFT * task.scale)
    return replace(task, scale=scale, loss_parameter=_loss_parameter(entry, scale, settings))


def _mean_and_scale(values: Doubles, entry: LossEntry) -> tuple[float, float]:
    if entry.is_robust:  # outliers are clipped, or they would inflate the scale
        clipped = values.clip(*np.quantile(values, [0.05, 0.95], method="nearest"))
        if clipped.std() >= 1e-30 and np.ptp(clipped):
            values = clipped
    return float(values.mean()), float(values.std())


def _loss_parameter(entry: LossEntry, scale: float, settings: Settings) -> float:
    return getattr(settings, entry.setting or "", None) or entry.parameter(scale)


def _classes(
    name: str, batches: Sequence[Batch], is_numeric: bool, *, folds_case: bool
) -> tuple[Label, ...]:
    """Return the class labels, each in its commonest spelling.

    Among text labels, "None" or "NA" is a class like any other.

    Args:
        folds_case: whether Yes, yes, No and NO are two classes. More than two are left as they are.
    """
    spellings: dict[str, Counter[str]] = {}
    for batch in batches:
        counted = column_array(batch, name).value_counts()
        values = counted.field("values")
        levels = canonical(values, shown_mark(name, batch.source))
        levels = blank_missing(levels) if is_numeric else levels
        texts = (as_text(values) if is_text(values) else values).to_pylist()
        counts = counted.field("counts").to_pylist()
        for level, text, count in zip(levels.to_pylist(), texts, counts, strict=True):
            if level is not None:
                spellings.setdefault(level, Counter())[str(text)] += count
        if len(spellings) > MAX_CLASSES:
            raise InputError(
                f"The target {quoted(name)} has more than {MAX_CLASSES:,} classes, which is the "
                f"limit. Group the rare ones or, for a quantity, use {opt.task('regression')}."
            )
    folded = defaultdict[str, Counter[str]](Counter)
    for level, written in spellings.items():
        folded[level.casefold()] += written
    if folds_case and len(folded) == 2:
        spellings = folded
    labels = sorted(counts.most_common(1)[0][0] for counts in spellings.values())
    if is_numeric and any(label.isdecimal() for label in labels):  # one file has 0, another 1.0
        labels = sorted(re.sub(r"^(-?\d+)\.0+$", r"\1", label) for label in labels)
    _warn_of_suspect_labels(name, labels)
    return _typed(labels)


def _warn_of_suspect_labels(name: str, labels: list[str]) -> None:
    text = pa.array(labels, pa.string())
    for label in text.filter(flags(blank_missing(text).is_null())).to_pylist():
        logger.warning(
            worded(f"%s counts as a class of %s. If it means unknown, name it with {opt.missing}."),
            quoted(label),
            quoted(name),
        )
    if len({label.casefold() for label in labels}) < len(labels):
        logger.warning("Some classes of %s differ only in letter case.", quoted(name))


def _typed(labels: list[str]) -> tuple[Label, ...]:
    """Return the labels as booleans or numbers, if those would print as the same text."""
    if set(labels) == {"False", "True"}:
        return (False, True)
    if matches(pa.array(labels, pa.string()), r"-?\d{1,18}(?:\.\d+)?").all():
        for number in (int, float):
            with suppress(ValueError):
                if all(str(number(label)) == label for label in labels):
                    return tuple(sorted(map(number, labels)))
    return tuple(labels)
