"""Contributions as the shap library's `Explanation`, so that its plots take them."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from xf_runtime._base import require_extra

_LONGEST_CELL = 40  # characters


def as_explanation(contributions: pa.Table, cells: pa.Table) -> Any:
    """Return an explanation, from the result of `explain` and the cells of the same columns."""
    require_extra("shap", "shap", purpose="An explanation for shap's plots")
    import shap

    base, *values = contributions.columns
    names = contributions.column_names[1:]
    columns = [_plottable(cells[name]) for name in names]
    return shap.Explanation(
        np.column_stack(values),
        base_values=np.array(base),
        data=np.stack(columns, axis=1),
        feature_names=names,
    )


def _plottable(column: pa.ChunkedArray) -> NDArray[Any]:
    """Return numbers as floats and all else as text, since shap sorts each column's cells."""
    kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
    if any(is_kind(column.type) for is_kind in kinds):
        return np.asarray(column.cast(pa.float64(), safe=False).to_numpy())
    texts = ("missing" if cell is None else str(cell) for cell in column.to_pylist())
    shown = [t if len(t) <= _LONGEST_CELL else f"{t[: _LONGEST_CELL - 1]}…" for t in texts]
    return np.array(shown, object)
