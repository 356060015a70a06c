"""The inputs of `model.raw.onnx`: one for each column, encoded inside the graph.

That graph is for plain onnxruntime on a CPU, so it may use strings, float64 and `ai.onnx.ml`.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from xf_export._onnx.builder import Builder, Value
from xf_runtime._base import (
    FIRST_LEVEL_CODE,
    MISSING_CODE,
    UNSEEN_CODE,
    Encoded,
    InputError,
    quoted,
)
from xf_runtime._cells import MISSING_SPELLINGS, Column, Vocabulary
from xf_runtime._features import (
    RADIX,
    RADIXES,
    ColumnEncoder,
    Cross,
    Derived,
    Generated,
    Relative,
    VectorEncoder,
)
from xf_runtime._schema import Schema

_DAY = 86_400
_OPERATORS = {"-": "Sub", "/": "Div", "+": "Add", "*": "Mul"}
_UNSEEN = "(no such level)"


def encode_raw(g: Builder, schema: Schema, source: Callable[[Column], Value]) -> dict[str, Value]:
    """Return `numbers` and `codes`, from each column as [batch, 1] strings or float64.

    A vector is [batch, length].
    """
    features = {
        name: _COLUMN_LOWERINGS.get(encoder.kind, _number)(g, encoder, source(encoder.column))
        for name, encoder in schema.column_encoders.items()
    }
    groups = defaultdict[str, list[Value]](list)
    for encoder, _ in schema.encoders:
        group = groups["codes" if encoder.n_codes else "numbers"]
        if isinstance(encoder, Generated):
            if encoder.kind not in GENERATED_LOWERINGS:
                raise InputError(f"{quoted(encoder.name)} cannot be computed in the raw graph.")
            inputs = [features[name][0] for name in encoder.columns]
            group.append(GENERATED_LOWERINGS[encoder.kind](g, encoder, inputs))
        else:
            group += features[encoder.name]
    return {name: g.join(values, 1) for name, values in groups.items()}


def _number(g: Builder, encoder: ColumnEncoder, cells: Value) -> list[Value]:
    """Lower any kind whose one feature is a number less its origin, or a date's instant."""
    origin = g.constant(encoder.column.origin, np.float64)
    return [g.cast(g.op("Sub", _without_sentinels(g, cells, encoder), origin), np.float32)]


def _date(g: Builder, encoder: ColumnEncoder, seconds: Value) -> list[Value]:
    parts = _date_parts(g, _without_sentinels(g, seconds, encoder), encoder.parts[1:])
    return [*_number(g, encoder, seconds), *(g.cast(part, np.float32) for part in parts)]


def _text(g: Builder, encoder: ColumnEncoder, cells: Value) -> list[Value]:
    raise InputError(
        f"Column {quoted(encoder.name)} is text, which standard ONNX operators cannot split "
        "into terms. Score this model with xf-score or Predictor."
    )


def _vector(g: Builder, encoder: VectorEncoder, cells: Value) -> list[Value]:
    weights, bias = (g.constant(array, np.float64) for array in encoder.projection)
    return [g.cast(g.op("Add", g.op("MatMul", cells, weights), bias), np.float32)]


def _without_sentinels(g: Builder, x: Value, encoder: ColumnEncoder) -> Value:
    values = encoder.sentinels()
    # A fraction that came as float32 is not quite the same number.
    for value in sorted({*values, *(float(np.float32(v)) for v in values if v % 1)}):
        is_missing = g.op("Equal", x, g.constant(value, np.float64))
        x = g.op("Where", is_missing, g.constant(np.nan, np.float64), x)
    return x


def _category(g: Builder, encoder: ColumnEncoder, text: Value) -> list[Value]:
    """Lower a category to a lookup of its levels, their spellings in training, and missing text."""
    column = encoder.column
    codes = {level: FIRST_LEVEL_CODE + i for i, level in enumerate(column.levels)}
    for level, code in list(codes.items()):
        if level in ("true", "false"):
            codes |= {level.title(): code, level.upper(): code}
    written = pa.array(column.spellings, pa.string())
    written_codes = Vocabulary(column.levels).encode(written, None)[0].tolist()
    codes |= zip(column.spellings, written_codes, strict=True)
    for spelling in (*MISSING_SPELLINGS, "NaN", "NaT", *column.missing):
        codes = dict.fromkeys((spelling, spelling.upper(), spelling.title()), MISSING_CODE) | codes
    encoded = g.op(
        "LabelEncoder",
        text,
        domain="ai.onnx.ml",
        keys_strings=list(codes),
        values_int64s=list(codes.values()),
        default_int64=UNSEEN_CODE,
    )
    return [g.cast(encoded, np.int32)]


def _finite(g: Builder, x: Value) -> Value:
    """Replace infinity by the largest float, as the encoder does."""
    largest = g.constant(np.finfo(np.float32).max, np.float32)
    return g.op("Where", g.op("IsInf", x), g.op("Mul", g.op("Sign", x), largest), x)


def _derived(g: Builder, number: Derived, inputs: list[Value]) -> Value:
    result, *others = (_finite(g, x) for x in inputs)
    for symbol, other in zip(number.operation, others, strict=True):
        result = g.op(_OPERATORS[symbol], result, other)
    return g.op("Where", g.op("IsInf", result), g.constant(np.nan, np.float32), result)


def _relative(g: Builder, number: Relative, inputs: list[Value]) -> Value:
    x, codes = inputs
    places = g.op("Min", codes, g.constant(len(number.table) - 1, np.int32))
    return g.op("Sub", _finite(g, x), g.op("Gather", g.constant(number.table, np.float32), places))


def _cross(g: Builder, cross: Cross, inputs: list[Value]) -> Value:
    """Lower `Cross.values`, for categories or for one column of whole numbers."""
    if base := RADIXES.get(len(inputs)):
        keys, *others = (g.cast(codes, np.int64) for codes in inputs)
        for codes in others:
            keys = g.op("Add", g.op("Mul", keys, g.constant(base, np.int64)), codes)
    else:
        (x,) = inputs
        radix = g.constant(RADIX, np.float32)
        is_whole = g.op(
            "And", g.op("Equal", g.op("Floor", x), x), g.op("Less", g.op("Abs", x), radix)
        )
        keys = g.cast(g.op("Where", is_whole, x, radix), np.int64)
    encoded = g.op(
        "LabelEncoder",
        keys,
        domain="ai.onnx.ml",
        keys_int64s=list(cross.keys),
        values_int64s=list(range(FIRST_LEVEL_CODE, FIRST_LEVEL_CODE + len(cross.keys))),
        default_int64=UNSEEN_CODE,
    )
    return g.cast(encoded, np.int32)


def _date_parts(g: Builder, seconds: Value, parts: tuple[str, ...]) -> list[Value]:
    """Return the named parts of Gregorian dates, in float64 so that a NaN passes through."""

    def apply(op_type: str) -> Callable[[Value, Value | float], Value]:
        return lambda x, y: g.op(
            op_type, x, y if isinstance(y, Value) else g.constant(y, np.float64)
        )

    add, subtract, times, over = map(apply, ("Add", "Sub", "Mul", "Div"))

    def divide(x: Value, y: float) -> tuple[Value, Value]:
        whole = g.op("Floor", over(x, y))
        return whole, subtract(x, times(whole, y))

    days, time_of_day = divide(seconds, _DAY)
    # Count from 1 March of the year 0, so that a leap day is the last of its year. Then a century
    # is 146,097 / 4 days, a year is 1,461 / 4, and five months are 153.
    _, in_century = divide(add(times(add(days, 719_468), 4), 3), 146_097)
    _, in_year = divide(add(times(divide(in_century, 4)[0], 4), 3), 1_461)
    from_march, in_month = divide(add(times(divide(in_year, 4)[0], 5), 2), 153)
    values = {
        "month": add(divide(add(from_march, 2), 12)[1], 1),
        "day": add(divide(in_month, 5)[0], 1),
        "weekday": divide(add(days, 3), 7)[1],
        "hour": over(time_of_day, 3_600),
    }
    return [values[part] for part in parts]


_COLUMN_LOWERINGS: dict[str, Callable[[Builder, Any, Value], list[Value]]] = {
    "category": _category,
    "date": _date,
    "text": _text,
    "vector": _vector,
}
GENERATED_LOWERINGS: dict[str, Callable[[Builder, Any, list[Value]], Value]] = {
    "derived": _derived,
    "relative": _relative,
    "cross": _cross,
}


def raw_rows(schema: Schema, rows: Encoded) -> tuple[dict[str, NDArray[Any]], Encoded]:
    """Return raw inputs made from encoded rows, and the runtime's encoding of those inputs.

    That encoding differs from `rows` in the generated features, which a probe draws independently.
    """
    feeds: dict[str, NDArray[Any]] = {}
    numbers = rows.numbers.copy()
    for column in schema.numeric:
        span = schema.spans[column.name]
        values = numbers[:, span.start].astype(np.float64)
        if column.parts:
            values = values.clip(-1e10, 1e10)
        raw = values + column.origin
        if isinstance(encoder := schema.column_encoders[column.name], VectorEncoder):
            weights, bias = encoder.projection
            raw = (numbers[:, span].clip(-1e6, 1e6) - bias) @ np.linalg.pinv(weights, 1e-4)
        feeds[column.name] = raw.reshape(len(raw), -1)
        parts = encoder.features(raw) if column.parts else [values]
        numbers[:, span] = np.stack(parts, axis=1)
    for column, codes in zip(schema.categorical, rows.codes.T, strict=False):
        feeds[column.name] = np.array(["", _UNSEEN, *column.levels], object)[codes][:, None]
    return feeds, schema.completed(Encoded(numbers, rows.codes))
