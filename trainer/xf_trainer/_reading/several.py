"""The task of a table that has several targets, each a number or a yes/no label."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from xf_runtime._base import InputError, Option, opt, quoted
from xf_runtime._cells import finite_numbers, holds_numbers, number_spelling
from xf_runtime._tables import Batch
from xf_runtime._tasks import Several, Task
from xf_trainer._reading.target import infer_task
from xf_trainer._settings import PER_TARGET, Settings


def infer_several(
    names: Sequence[str], batches: Sequence[Batch], settings: Settings, weight: str | None
) -> Task:
    parts = []
    for i, name in enumerate(names):
        asked = settings.of_target(i, has_classes=_has_classes(i, name, batches, settings))
        part = infer_task(name, batches, asked, weight, is_one_of_several=True)
        parts.append(_with_positive_second(part, asked) if part.classes else part)
    for option, is_for_classes in PER_TARGET.items():
        is_taken = any(bool(part.classes) == is_for_classes for part in parts)
        if settings.per_target[option].shared is not None and not is_taken:
            kind = "yes/no labels" if is_for_classes else "numbers"
            raise InputError(
                f"{Option(option)} is for targets that are {kind}, and there is none. Leave it "
                "out, or name its target as TARGET=VALUE."
            )
    return Several.of(parts)


def _has_classes(index: int, name: str, batches: Sequence[Batch], settings: Settings) -> bool:
    """Return whether a target is a label: by the options, or as text, or as 0 and 1."""
    if settings.task != "auto":
        return settings.task != "regression"
    for option, is_for_classes in PER_TARGET.items():
        if settings.per_target[option].named[index] is not None:
            return is_for_classes
    if not holds_numbers(name, batches):
        return True
    unit = number_spelling(name, batches).unit
    values = np.concatenate([finite_numbers(batch, name, unit) for batch in batches])
    return bool((np.isin(values, (0, 1)) | np.isnan(values)).all())


def _with_positive_second(task: Task, settings: Settings) -> Task:
    """Put the positive class second, since the graph gives that one's probability alone."""
    if settings.positive is not None:
        task = task.with_positive(settings.positive, opt.positive)
    task.require_positive(
        f"The probability of {quoted(task.target)}", opt.positive(f"{task.target}=CLASS")
    )
    return replace(task, classes=task.classes[:: 1 if task.positive else -1], positive=1)
