"""The one way in for dataframes: pandas, polars, Arrow, dicts, or a 2-D array."""

import datetime
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from functools import lru_cache
from itertools import chain
from types import NoneType
from typing import Any, cast

import numpy as np
import pyarrow as pa

from xf_runtime._base import InputError
from xf_runtime._tables.batch import Request
from xf_runtime._tables.header import rival_keys, select_columns
from xf_runtime._tables.objects import MIXED, to_array

TABLE_NAME = "the table"

_FEW_ROWS = 16
_PLAIN_TYPES: dict[frozenset[type], pa.DataType] = {
    frozenset(): pa.null(),
    frozenset([float]): pa.float64(),
    frozenset([int]): pa.int64(),
    frozenset([bool]): pa.bool_(),
    frozenset([str]): pa.string(),
}


def to_table(data: Any, request: Request, layouts: Sequence[Sequence[str]] = ()) -> pa.Table:
    """Return the requested columns of `data`. An array is named by the layout of its width."""
    if hasattr(type(data), "collect_schema") and hasattr(type(data), "collect"):
        data = _select_lazily(data, request).collect()
    header, columns = named_columns(data, layouts)
    chosen = select_columns(_as_names(header, layouts), request, TABLE_NAME)
    if isinstance(data, pa.Table | pa.RecordBatch):
        table = data.select(list(chosen.values()))
        table = table if isinstance(table, pa.Table) else pa.Table.from_batches([table])
        return table if table.schema.names == list(chosen) else table.rename_columns(list(chosen))
    given = {name: columns(position) for name, position in chosen.items()}
    if isinstance(data, Mapping) and any(map(_is_cell, given.values())):  # one row
        given = {name: [value] for name, value in given.items()}
    if (table := _from_short_lists(given)) is not None:
        return table
    arrays = {name: to_column(values) for name, values in given.items()}
    if len(lengths := {len(array) for array in arrays.values()}) > 1:
        raise InputError(f"{TABLE_NAME}: its columns differ in length: {sorted(lengths)}.")
    return pa.table(arrays)


def _select_lazily(lazy: Any, request: Request) -> Any:
    """Narrow a lazy polars frame to the requested columns, so that it computes no others."""
    import polars

    chosen = select_columns(lazy.collect_schema().names(), request, TABLE_NAME)
    return lazy.select(polars.nth(sorted(set(chosen.values()))))


def pieces_of(data: Any, request: Request) -> Iterable[Any]:
    """Return the batches of an Arrow stream or lazy frame. Other data already iterates tables."""
    if hasattr(type(data), "collect_batches"):
        return cast(Iterable[Any], _select_lazily(data, request).collect_batches())
    if hasattr(type(data), "__arrow_c_stream__") and not hasattr(type(data), "dtype"):
        return cast(Iterable[Any], pa.RecordBatchReader.from_stream(data))
    return cast(Iterable[Any], data)


def _as_names(labels: Sequence[Any], layouts: Sequence[Sequence[str]]) -> list[str]:
    """Return column labels as names. The estimators store a column labelled 3 as x3."""
    if layouts and len(labels) and not isinstance(labels[0], str):
        numbered = [f"x{label}" for label in labels]
        if set(numbered) >= set(layouts[0]) and set(numbered) <= set(layouts[-1]):
            return numbered
    return list(map(str, labels))


def _is_cell(value: Any) -> bool:
    return isinstance(value, str | bytes) or not isinstance(value, Sized | Iterator)


def is_records(data: Any) -> bool:
    return isinstance(data, list | tuple) and all(isinstance(row, Mapping) for row in data)


def _from_short_lists(columns: dict[str, Any]) -> pa.Table | None:
    """Convert a few rows of plain values in one call to Arrow, or return None for other data.

    That is quicker than one call for each column.
    """
    if set(map(type, columns.values())) != {list}:
        return None
    if len(lengths := set(map(len, columns.values()))) > 1 or not 0 < max(lengths) <= _FEW_ROWS:
        return None
    rows = list(zip(*columns.values(), strict=True))
    found = _row_type(tuple(columns), frozenset(tuple(map(type, row)) for row in rows))
    if found is None:
        return None
    row_type, schema = found  # cached, since the encoder matches a schema fastest by identity
    try:
        records = pa.array(rows, row_type, from_pandas=True)
    except (ValueError, OverflowError):  # half a character, or a huge integer
        return None
    return pa.Table.from_batches([pa.RecordBatch.from_struct_array(records)], schema)


@lru_cache(maxsize=64)
def _row_type(
    names: tuple[str, ...], rows: frozenset[tuple[type, ...]]
) -> tuple[pa.DataType, pa.Schema] | None:
    types = [_PLAIN_TYPES.get(frozenset(kinds) - {NoneType}) for kinds in zip(*rows, strict=True)]
    if None in types:
        return None
    schema = pa.schema(zip(names, types, strict=True))
    return pa.struct(schema), schema


def named_columns(data: Any, layouts: Sequence[Sequence[str]]) -> tuple[Sequence[Any], Any]:
    """Return the column names, and a function that fetches a column by its position.

    Columns that are not fetched are never converted.
    """
    if isinstance(data, pa.Table | pa.RecordBatch):
        return data.schema.names, data.column
    if isinstance(data, Mapping):
        return list(data), list(data.values()).__getitem__
    if is_records(data):  # as in JSON Lines, a key that a row lacks is a gap
        keys = list({key: None for row in data for key in row} if data else chain(*layouts[:1]))
        if data and (rivals := rival_keys(keys, data)):
            raise InputError(f"{TABLE_NAME}: its rows spell one key in two ways, {rivals}.")
        return keys, lambda position: [row.get(keys[position]) for row in data]
    if hasattr(type(data), "iloc") and hasattr(data, "columns"):  # pandas
        return list(data.columns), lambda position: data.iloc[:, position]
    if hasattr(type(data), "to_series") and hasattr(data, "columns"):  # polars
        return data.columns, lambda position: data.to_series(position).to_arrow()
    if hasattr(data, "__arrow_c_stream__") and not hasattr(type(data), "dtype"):
        return named_columns(pa.table(data), layouts)

    if hasattr(type(data), "__dlpack__") and not isinstance(data, np.ndarray | pa.Array):
        try:
            data = np.from_dlpack(data)
        except (BufferError, RuntimeError) as error:
            raise InputError(f"{TABLE_NAME} must be on the host for this: {error}") from error
    array = np.asarray(data, object) if isinstance(data, list | tuple) else data
    if not isinstance(array, np.ndarray) or array.ndim != 2:
        got = f"shape {array.shape}" if isinstance(array, np.ndarray) else type(data).__name__
        raise InputError(
            f"A table is a dataframe, an Arrow table, a dict of columns or of one row's values, a "
            f"list of such rows, or a 2-D array; got {got}."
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
        raise InputError(f"{TABLE_NAME}: each column must be a sequence.")
    if isinstance(values, np.ndarray) and values.ndim == 2 and values.shape[1] > 1:  # vectors
        return pa.FixedSizeListArray.from_arrays(to_column(values.ravel()), values.shape[1])
    if getattr(values, "ndim", 1) != 1:
        raise InputError(f"{TABLE_NAME}: each column must have one dimension; got {values.shape}.")
    try:
        array = pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError, UnicodeError):
        has_floats = any(isinstance(value, float) and value == value for value in values)
        return to_array(values, MIXED if has_floats else pa.string())
    # After a first date, Arrow would drop the later cells' times.
    if pa.types.is_date(array.type) and datetime.datetime in set(map(type, values)):
        return to_array(values, pa.string())
    return array
