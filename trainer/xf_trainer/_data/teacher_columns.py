"""A teacher's out-of-fold predictions, given as columns of the table."""

from collections.abc import Sequence

import numpy as np

from xf_runtime._base import Doubles, Flags, InputError
from xf_runtime._encoding import CellError, column_array, finite_numbers, naming_the_cell
from xf_runtime._format import Target
from xf_runtime._tables import Batch


def teacher_outputs(batch: Batch, names: Sequence[str], target: Target, is_used: Flags) -> Doubles:
    """For the rows that are used: values less the origin, or every class's probability."""
    width = target.outputs.width
    if len(names) not in (width, target.outputs.n_logits):
        raise InputError(
            f"--teacher-column names {len(names)} columns, but the target {target.describe()} "
            f"needs {target.outputs.n_logits}" + ", in the order of its classes" * (width > 2) + "."
        )
    outputs = np.stack([finite_numbers(batch, name) for name in names], axis=1)
    is_bad = ~((outputs >= 0) & (outputs <= 1)) if target.classes else np.isnan(outputs)
    if len(names) < width:  # the second class's
        outputs = np.hstack([1 - outputs, outputs])
    elif target.classes:
        is_bad |= abs(outputs.sum(axis=1, keepdims=True) - 1) > 0.02
    for row, i in np.argwhere(is_bad & is_used[:, None])[:1].tolist():
        wanted = "a probability, or the row's do not add up to 1" if target.classes else "a number"
        with naming_the_cell(batch, names[i], column_array(batch, names[i])):
            raise CellError(row, f"is not {wanted}. Every row needs the teacher's prediction.")
    return np.asarray(outputs[is_used] - target.origin)
