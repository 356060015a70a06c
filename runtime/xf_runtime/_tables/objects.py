"""Columns of Python objects, whose types may be mixed, as Arrow arrays."""

import datetime
import json
import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_EXACT_IN_FLOAT = 2**53
MIXED = pa.struct([("as_shown", pa.string()), ("as_number", pa.string())])
"""The type of a column with floats among text.

In `as_number`, 2.125 is written 2125e-3, which reads the same under any decimal mark.
"""


def cell_kind(value: Any) -> str | None:
    match value:
        case None:
            return None
        case bool():
            return "bool"
        case int():
            size = abs(value)
            return "int" if size <= _EXACT_IN_FLOAT else "long" if size < 2**63 else "text"
        case float():
            return "float"
        case datetime.datetime():
            return "text" if value.tzinfo else "time"
        case datetime.date():
            return "date"
    return "text"


def common_type(kinds: Iterable[str | None]) -> pa.DataType:
    """Return the type that holds all these kinds of cell without loss. Text holds any kind."""
    present = set(kinds) - {None}
    for held, data_type in (
        ({"text"}, pa.string()),
        ({"bool"}, pa.bool_()),
        ({"int", "long"}, pa.int64()),
        ({"int", "float"}, pa.float64()),
        ({"date"}, pa.date32()),
        ({"time"}, pa.timestamp("us")),
    ):
        if present <= held:
            return data_type
    return MIXED if "float" in present else pa.string()


def to_array(values: Iterable[Any], data_type: pa.DataType) -> pa.Array:
    if data_type == MIXED:
        cells = list(values)
        both = (to_array(each, pa.string()) for each in (cells, map(_with_no_mark, cells)))
        return pa.StructArray.from_arrays(list(both), fields=list(MIXED))
    is_text = pa.types.is_string(data_type)
    return pa.array([_text(value) for value in values] if is_text else values, data_type)


def as_shown(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.struct_field(column, "as_shown") if column.type == MIXED else column


def _with_no_mark(value: Any) -> Any:
    if not (isinstance(value, float) and math.isfinite(value)):
        return value
    digits, _, exponent = str(value).partition("e")
    whole, _, fraction = digits.partition(".")
    return f"{whole}{fraction}e{int(exponent or 0) - len(fraction)}"


def _text(value: Any) -> str | None:
    if value is None or value is np.ma.masked or (isinstance(value, float) and math.isnan(value)):
        return None
    value = value.tolist() if isinstance(value, np.ndarray) else value  # `str` would abridge it
    text = json.dumps(value, default=str) if isinstance(value, list | dict) else str(value)
    return text.encode(errors="backslashreplace").decode()  # half an emoji is not UTF-8
