"""What pandas leaves in Arrow data: its index, periods and intervals. pandas is not needed."""

import datetime
import json
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from xf_runtime._base import InputError, quoted

_NUMPY_UNITS = {"Y": "Y", "A": "Y", "M": "M", "D": "D", "min": "m", "T": "m", "s": "s", "S": "s"}
_WEEKDAYS = ("MON", "TUE", "WED", "THU", "FRI", "SAT", "SUN")


def stored_index(schema: pa.Schema) -> frozenset[str]:
    with suppress(ValueError, TypeError, KeyError):  # there is no such note, or not pandas' own
        return frozenset(n for n in schema.pandas_metadata["index_columns"] if isinstance(n, str))
    return frozenset()


def has_pandas_type(field: pa.Field) -> bool:
    return _formatter(field) is not None


def pandas_types_as_text(table: pa.Table) -> pa.Table:
    """Return the table with each period and interval as the text that pandas writes to a CSV."""
    for i, field in enumerate(table.schema):
        if to_text := _formatter(field):
            chunks = [_as_text(chunk, to_text) for chunk in table.column(i).chunks]
            column = pa.chunked_array(chunks or [pa.array([], pa.string())])
            table = table.set_column(i, field.name, column)
    return table


def _formatter(field: pa.Field) -> Callable[[Any], str] | None:
    data_type = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
    if isinstance(data_type, pa.ExtensionType):
        name, details = data_type.extension_name.encode(), data_type.__arrow_ext_serialize__()
    else:  # until pandas registers its types, Arrow keeps them as notes on the field
        notes = field.metadata or {}
        name, details = (notes.get(b"ARROW:extension:" + key) for key in (b"name", b"metadata"))
    if name == b"pandas.period":
        return partial(_period, field.name, json.loads(details)["freq"])
    if name == b"pandas.interval":
        return partial(_interval, json.loads(details)["closed"])
    return None


def _as_text(array: pa.Array, to_text: Callable[[Any], str]) -> pa.Array:
    if isinstance(array, pa.DictionaryArray):
        return pa.DictionaryArray.from_arrays(array.indices, _as_text(array.dictionary, to_text))
    values = getattr(array, "storage", array).to_pylist()
    return pa.array([None if value is None else to_text(value) for value in values], pa.string())


def _interval(closed: str, ends: dict[str, Any]) -> str:
    opening = "[" if closed in ("left", "both") else "("
    closing = "]" if closed in ("right", "both") else ")"
    return f"{opening}{_end(ends['left'])}, {_end(ends['right'])}{closing}"


def _end(value: Any) -> str:
    if type(value) is not datetime.timedelta:
        return str(value)
    clock = (datetime.datetime.min + value % datetime.timedelta(1)).time()
    sign = "+" if value.days < 0 else ""
    return f"{value.days} days {sign}{clock}"


def _period(name: str, frequency: str, ordinal: int) -> str:
    """Return a period as pandas writes it. `ordinal` counts periods from the start of 1970."""
    unit, _, anchor = frequency.lstrip("0123456789").partition("-")
    if unit in _NUMPY_UNITS:
        return str(np.datetime64(ordinal, _NUMPY_UNITS[unit])).replace("T", " ")  # type: ignore[call-overload]
    if unit in ("h", "H"):
        return _period(name, "min", 60 * ordinal)
    if unit == "Q":
        return f"{1970 + ordinal // 4}Q{ordinal % 4 + 1}"
    if unit == "W":
        last = 7 * ordinal - 4 + (_WEEKDAYS.index(anchor) + 1) % 7
        return f"{_period(name, 'D', last - 6)}/{_period(name, 'D', last)}"
    raise InputError(
        f"Column {quoted(name)} holds periods of {quoted(frequency)}. Convert them to timestamps."
    )
