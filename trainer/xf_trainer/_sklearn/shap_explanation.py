"""Contributions as the shap library's `Explanation`, so that its plots take them."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from xf_runtime._features import ColumnEncoder, NumberEncoder
from xf_runtime._schema import Encoder, Schema
from xf_runtime._tables import Batch

_LONGEST_CELL = 40  # characters


def as_explanation(contributions: pa.Table, schema: Schema, cells: Batch) -> Any:
    """Return an explanation, from the result of `explain` and the cells of the same columns."""
    import shap

    base, *values = contributions.columns
    cells = Encoder(schema).prepared(cells)
    columns = [_plottable(encoder, cells) for encoder in schema.column_encoders.values()]
    return shap.Explanation(
        np.column_stack(values),
        base_values=np.array(base),
        data=np.stack(columns, axis=1),
        feature_names=schema.names,
    )


def _plottable(encoder: ColumnEncoder, cells: Batch) -> NDArray[Any]:
    """Return numbers as floats and all else as text, since shap sorts each column's cells."""
    if isinstance(encoder, NumberEncoder):
        return encoder.values([cells])
    column = cells.table[encoder.name]
    kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean)
    if any(is_kind(column.type) for is_kind in kinds):
        return np.asarray(column.cast(pa.float64(), safe=False).to_numpy())
    texts = ("missing" if cell is None else str(cell) for cell in column.to_pylist())
    shown = [t if len(t) <= _LONGEST_CELL else f"{t[: _LONGEST_CELL - 1]}…" for t in texts]
    return np.array(shown, object)
