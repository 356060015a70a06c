"""The one way in for dataframes: pandas, polars, Arrow, a dict of columns, or a 2-D array."""

import datetime
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from xf_runtime._errors import InputError
from xf_runtime._tables.batch import Request
from xf_runtime._tables.cells import to_array
from xf_runtime._tables.header import select

NAME = "the table"


def to_table(data: Any, request: Request, layouts: Sequence[Sequence[str]] = ()) -> pa.Table:
    """The requested columns of `data`. An array takes its names from the layout of its width."""
    header, columns = named_columns(data, layouts)
    chosen = select([str(name) for name in header], request, NAME)
    arrays = {name: to_column(columns(position)) for name, position in chosen.items()}
    if len(lengths := {len(array) for array in arrays.values()}) > 1:
        raise InputError(f"{NAME}: its columns differ in length: {sorted(lengths)}.")
    return pa.table(arrays)


def named_columns(data: Any, layouts: Sequence[Sequence[str]]) -> tuple[Sequence[Any], Any]:
    """The names, and a function that fetches a column: unused ones are never converted."""
    if isinstance(data, pa.Table | pa.RecordBatch):
        return data.schema.names, data.column
    if isinstance(data, Mapping):
        return list(data), list(data.values()).__getitem__
    if hasattr(data, "iloc") and hasattr(data, "columns"):  # pandas
        return list(data.columns), lambda position: data.iloc[:, position]
    if hasattr(data, "to_series") and hasattr(data, "columns"):  # polars
        return data.columns, lambda position: data.to_series(position).to_arrow()
    if hasattr(data, "__arrow_c_stream__") and not hasattr(data, "dtype"):
        return named_columns(pa.table(data), layouts)

    array = np.asarray(data, object) if isinstance(data, list | tuple) else data
    if not isinstance(array, np.ndarray) or array.ndim != 2:
        got = f"shape {array.shape}" if isinstance(array, np.ndarray) else type(data).__name__
        raise InputError(
            f"A table is a dataframe, an Arrow table, a dict of columns or a 2-D array; got {got}."
        )
    for names in layouts:
        if len(names) == array.shape[1]:
            return names, array.T.__getitem__
    raise InputError(
        f"The array has {array.shape[1]} columns, but the model takes {len(layouts[0])}, in this "
        f"order: {', '.join(layouts[0])}."
    )


def to_column(values: Any) -> pa.Array | pa.ChunkedArray:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if isinstance(values, str | bytes) or not hasattr(values, "__len__"):
        raise InputError(f"{NAME}: each column must be a sequence; write one row as [value].")
    if getattr(values, "ndim", 1) != 1:
        raise InputError(f"{NAME}: each column must have one dimension; got {values.shape}.")
    try:
        array = pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError, UnicodeError):
        return to_array(values, pa.string())  # mixed types, which text can hold
    # After a first date, Arrow would drop the later cells' times.
    if pa.types.is_date(array.type) and datetime.datetime in set(map(type, values)):
        return to_array(values, pa.string())
    return array
