"""The inputs of `model.raw.onnx`: one for each column, encoded inside the graph.

That graph is for plain onnxruntime on a CPU, so it may use strings, float64 and `ai.onnx.ml`.
"""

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
from xf_runtime._encoding import KINDS, MISSING_SPELLINGS, Vocabulary, split_dates
from xf_runtime._format import RADIX, Column, Cross, Derived, Schema

_DAY = 86_400
_OPERATORS = {"-": "Sub", "/": "Div", "+": "Add", "*": "Mul"}
_UNSEEN = "(no such level)"


def encode_raw(g: Builder, schema: Schema, source: Callable[[Column], Value]) -> dict[str, Value]:
    """`numbers` and `codes`, from each column as [batch, 1] strings or float64."""
    numbers, codes, first = [], [], dict[str, Value]()
    for column in schema.columns:
        if column.kind == "text":
            raise InputError(
                f"Column {quoted(column.name)} is text, which standard ONNX operators cannot split "
                "into terms. Score this model with xf-score or Predictor."
            )
        if column.levels:
            codes.append(_code(g, column, source(column)))
            first[column.name] = codes[-1]
            continue
        x = _without_sentinels(g, source(column), column)
        shifted = g.op("Sub", x, g.constant(column.origin, np.float64))
        parts = _date_parts(g, x, column.parts[1:]) if column.parts else []
        numbers += [g.cast(value, np.float32) for value in (shifted, *parts)]
        first[column.name] = numbers[-1 - len(parts)]
    numbers += [_derived(g, own, [first[name] for name in own.columns]) for own in schema.derived]
    codes += [
        _crossed(g, cross, [first[name] for name in cross.columns]) for cross in schema.crosses
    ]
    groups = {"numbers": numbers, "codes": codes}
    return {name: g.join(values, 1) for name, values in groups.items() if values}


def _without_sentinels(g: Builder, x: Value, column: Column) -> Value:
    values = KINDS[column.kind](column).sentinels()
    # A fraction that came as float32 is not quite the same number.
    for value in sorted({*values, *(float(np.float32(v)) for v in values if v % 1)}):
        is_gap = g.op("Equal", x, g.constant(value, np.float64))
        x = g.op("Where", is_gap, g.constant(np.nan, np.float64), x)
    return x


def _code(g: Builder, column: Column, text: Value) -> Value:
    """Levels, their other spellings in training and the spellings of a gap are listed outright."""
    codes = {level: FIRST_LEVEL_CODE + i for i, level in enumerate(column.levels)}
    for level, code in list(codes.items()):
        if level in ("true", "false"):
            codes |= {level.title(): code, level.upper(): code}
    written = pa.array(column.spellings, pa.string())
    codes |= zip(
        column.spellings, Vocabulary(column.levels).encode(written, None)[0].tolist(), strict=True
    )
    for spelling in (*MISSING_SPELLINGS, "NaN", "NaT", *column.missing):
        codes = dict.fromkeys((spelling, spelling.upper(), spelling.title()), MISSING_CODE) | codes
    found = g.op(
        "LabelEncoder",
        text,
        domain="ai.onnx.ml",
        keys_strings=list(codes),
        values_int64s=list(codes.values()),
        default_int64=UNSEEN_CODE,
    )
    return g.cast(found, np.int32)


def _derived(g: Builder, number: Derived, inputs: list[Value]) -> Value:
    """As `Derived.values`, of inputs that are made finite as the encoder makes them."""
    largest, gap = (g.constant(value, np.float32) for value in (np.finfo(np.float32).max, np.nan))
    finite = (
        g.op("Where", g.op("IsInf", x), g.op("Mul", g.op("Sign", x), largest), x) for x in inputs
    )
    found = g.op(_OPERATORS[number.operation], *finite)
    return g.op("Where", g.op("IsInf", found), gap, found)


def _crossed(g: Builder, cross: Cross, inputs: list[Value]) -> Value:
    """As `Cross.codes`."""
    if len(inputs) == 2:
        first, second = (g.cast(codes, np.int64) for codes in inputs)
        keys = g.op("Add", g.op("Mul", first, g.constant(RADIX, np.int64)), second)
    else:
        (x,), radix = inputs, g.constant(RADIX, np.float32)
        is_whole = g.op(
            "And", g.op("Equal", g.op("Floor", x), x), g.op("Less", g.op("Abs", x), radix)
        )
        keys = g.cast(g.op("Where", is_whole, x, radix), np.int64)
    found = g.op(
        "LabelEncoder",
        keys,
        domain="ai.onnx.ml",
        keys_int64s=list(cross.keys),
        values_int64s=list(range(FIRST_LEVEL_CODE, FIRST_LEVEL_CODE + len(cross.keys))),
        default_int64=UNSEEN_CODE,
    )
    return g.cast(found, np.int32)


def _date_parts(g: Builder, seconds: Value, parts: tuple[str, ...]) -> list[Value]:
    """The Gregorian calendar in float64, through which a NaN passes unharmed."""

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


def raw_rows(schema: Schema, rows: Encoded) -> tuple[dict[str, NDArray[Any]], Encoded]:
    """Raw inputs made from encoded rows, and how the runtime would encode them in turn.

    The two differ in the features that are made of others, which a probe draws independently.
    """
    feeds: dict[str, NDArray[Any]] = {}
    numbers = rows.numbers.copy()
    for column in schema.numeric:
        span = schema.spans[column.name]
        values = numbers[:, span.start].astype(np.float64)
        if column.parts:
            values = values.clip(-1e10, 1e10)
        feeds[column.name] = (raw := values + column.origin)[:, None]
        parts = split_dates(raw, column.origin, column.parts) if column.parts else [values]
        numbers[:, span] = np.stack(parts, axis=1)
    for column, codes in zip(schema.categorical, rows.codes.T, strict=False):
        feeds[column.name] = np.array(["", _UNSEEN, *column.levels], object)[codes][:, None]
    return feeds, schema.completed(Encoded(numbers, rows.codes))
