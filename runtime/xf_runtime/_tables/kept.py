"""The types of kept columns, which must reach an output with every value unchanged."""

import uuid
from collections.abc import Sequence
from contextlib import suppress

import pyarrow as pa

from xf_runtime._base import InputError, quoted

_PLAINER_TYPES = (
    (pa.types.is_string_view, pa.string()),
    (pa.types.is_binary_view, pa.binary()),
    (pa.types.is_fixed_size_binary, pa.binary()),
    (pa.types.is_float16, pa.float32()),
)
# A cast within one family keeps a value's meaning, if it can be cast back.
_FAMILIES = (
    lambda kind: pa.types.is_timestamp(kind) and kind.tz is not None,
    lambda kind: pa.types.is_timestamp(kind) or pa.types.is_date(kind),
    pa.types.is_time,
    pa.types.is_duration,
    pa.types.is_boolean,
)


def plain(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return a column without dictionaries, views or extension types, which few writers know."""
    if pa.types.is_dictionary(column.type):
        return plain(column.cast(column.type.value_type))
    if column.type == pa.uuid():
        texts = [str(cell) if isinstance(cell, uuid.UUID) else None for cell in column.to_pylist()]
        return pa.chunked_array([texts], pa.string())
    if isinstance(column.type, pa.BaseExtensionType):
        return plain(column.cast(column.type.storage_type))
    plainer = next((kind for applies, kind in _PLAINER_TYPES if applies(column.type)), None)
    return column if plainer is None else column.cast(plainer)


def widest_type(columns: Sequence[pa.ChunkedArray]) -> pa.DataType:
    """Return a type for all these pieces of a column, or else that of the first with a value."""
    filled = [column for column in columns if column.null_count < len(column)] or columns
    types = list(dict.fromkeys(column.type for column in filled))
    if len(types) > 1:
        with suppress(pa.ArrowException):
            schemas = [pa.schema([("column", kind)]) for kind in types]
            return pa.unify_schemas(schemas, promote_options="permissive")[0].type
    return types[0]


def cast_exactly(column: pa.ChunkedArray, field: pa.Field) -> pa.ChunkedArray:
    """Return a column in the field's type. Refuse it if a value or its meaning would change."""
    if column.type == field.type:
        return column
    if column.null_count == len(column):
        return pa.chunked_array([pa.nulls(len(column), field.type)])
    if pa.types.is_floating(column.type) and field.type == pa.float64():
        return column.cast(field.type)  # exact, and NaN would fail the comparison below
    with suppress(pa.ArrowException):
        values = plain(column)
        wanted = plain(pa.chunked_array([], field.type)).type
        converted = values.cast(wanted)
        is_text = pa.types.is_string(wanted) or pa.types.is_string(values.type)
        is_alike = is_text or _family(wanted) == _family(values.type)
        if is_alike and converted.cast(values.type).equals(values):
            return converted.cast(field.type)
    raise InputError(
        f"Kept column {quoted(field.name)} is {field.type} in one input and {column.type} in "
        "another. Give it one type, or score the files one by one."
    )


def _family(kind: pa.DataType) -> int | None:
    return next((i for i, applies in enumerate(_FAMILIES) if applies(kind)), None)
