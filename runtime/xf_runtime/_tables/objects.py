"""Columns of Python objects, whose types may be mixed, as Arrow arrays."""

import datetime
import json
import math
import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

_EXACT_IN_FLOAT = 2**53
_LIKE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")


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
    """The type that holds all these kinds of cell without loss. Text holds any."""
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
    return pa.string()


def to_array(values: Iterable[Any], data_type: pa.DataType) -> pa.Array:
    is_text = pa.types.is_string(data_type)
    return pa.array([_text(value) for value in values] if is_text else values, data_type)


def _text(value: Any) -> str | None:
    if value is None or value is np.ma.masked or (isinstance(value, float) and math.isnan(value)):
        return None
    if isinstance(value, float) and _LIKE_THOUSANDS.fullmatch(str(value)):
        return f"{value}0"  # which no decimal mark can make a thousand times as large
    text = json.dumps(value, default=str) if isinstance(value, list | dict) else str(value)
    return text.encode(errors="backslashreplace").decode()  # half an emoji is not UTF-8
