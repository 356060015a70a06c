"""Checks on columns that are no features: weights, targets and another model's predictions."""

from collections.abc import Sequence

import numpy as np

from xf_runtime._base import Doubles, Flags, quoted
from xf_runtime._encoding.cells import CellError, column_array, naming_the_cell
from xf_runtime._encoding.number import finite_numbers, usual_unit
from xf_runtime._format import Target
from xf_runtime._tables import Batch


def given_weights(batch: Batch, name: str, has_target: Flags) -> Doubles:
    weights = finite_numbers(batch, name, usual_unit(name, [batch]))
    if (unusable := has_target & ~(weights >= 0)).any():
        with naming_the_cell(batch, name, column_array(batch, name)):
            raise CellError(int(unusable.argmax()), "is not a weight. Give a number, 0 or more.")
    return weights


def stored_weights(batch: Batch, name: str | None, has_target: Flags) -> Doubles:
    """Return the weights in the column that a model learned with, or ones if the batch lacks it."""
    if name is None or name not in batch.table.column_names:
        return np.ones(len(has_target))
    return given_weights(batch, name, has_target)


def given_outputs(names: Sequence[str], target: Target, batch: Batch, is_used: Flags) -> Doubles:
    """For the rows that are used: values less the origin, or every class's probability."""
    width = target.outputs.width
    outputs = np.stack([finite_numbers(batch, name, target.unit) for name in names], axis=1)
    is_bad = ~((outputs >= 0) & (outputs <= 1)) if target.classes else np.isnan(outputs)
    if len(names) < width:  # the positive class's
        outputs = np.hstack([1 - outputs, outputs])[:, :: 1 if target.measured_class else -1]
    elif target.classes:
        is_bad |= abs(outputs.sum(axis=1, keepdims=True) - 1) > 0.02
    for row, i in np.argwhere(is_bad & is_used[:, None])[:1].tolist():
        wanted = "a probability" if target.classes else "a number"
        wanted += ", or the row's do not add up to 1" * (len(names) > 1)
        with naming_the_cell(batch, names[i], column_array(batch, names[i])):
            raise CellError(row, f"is not {wanted}. Every row needs a prediction.")
    return np.asarray(outputs[is_used] - target.origin)


def check_direction(name: str, target: Target, y_true: Doubles, outputs: Doubles) -> None:
    """Refuse a column of probabilities that seem to be those of the other class."""
    if len(target.classes) == 2 and target.positive is None and np.ptp(y_true) > 0:
        of_first, of_second = (outputs[y_true == place, 1].mean() for place in (0, 1))
        if of_first > of_second:
            target.require_positive(f"Column {quoted(name)}", "--positive")


def check_for_loss(batch: Batch, target: Target, values: Doubles, is_exposed: Flags) -> None:
    if target.outputs.link != "log":
        return
    rule = "above 0" if target.loss == "gamma" else "0 or more"
    for is_bad, complaint in (
        (
            values <= 0 if target.loss == "gamma" else values < 0,
            f"is not {rule}, as the {target.loss} loss needs. Fix it, or choose another --loss.",
        ),
        ((values > 0) & ~is_exposed, "cannot happen with an exposure of 0. Fix one of them."),
    ):
        if is_bad.any():
            with naming_the_cell(batch, target.name, column_array(batch, target.name)):
                raise CellError(int(is_bad.argmax()), complaint)
