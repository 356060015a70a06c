"""A batch of raw rows to the graph's inputs, and its target column to values or class indices."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from xf_runtime._arrays import (
    FIRST_LEVEL_CODE,
    UNSEEN_CODE,
    Codes,
    Doubles,
    Encoded,
    Floats,
    Integers,
)
from xf_runtime._encoding.categories import Vocabulary, canonical
from xf_runtime._encoding.dates import parse_dates, parse_times, split_dates
from xf_runtime._encoding.numbers import parse_numbers, settle_decimal
from xf_runtime._encoding.problems import CellError
from xf_runtime._encoding.text import blank_missing, flags, is_text, plain, to_numpy
from xf_runtime._errors import InputError, quoted, require_choice
from xf_runtime._monitor import Repairs
from xf_runtime._schema import Column, Schema
from xf_runtime._tables.batch import Batch

ON_BAD_VALUE = ("error", "missing")
_LARGEST = np.finfo(np.float32).max


@dataclass(frozen=True)
class _Plain:
    """Columns of one numeric type that need no parsing, so that Arrow converts them together."""

    positions: list[int]  # in the table
    features: Integers  # among the numbers
    origins: Doubles  # [columns, 1]
    has_origin: bool

    def convert(self, table: pa.Table, numbers: Floats) -> None:
        end = 0
        for piece in filter(len, table.select(self.positions).to_batches()):
            values = piece.to_tensor(null_to_nan=True, row_major=False).to_numpy().T
            rows = slice(end, end := end + len(piece))
            numbers[self.features, rows] = values - self.origins if self.has_origin else values


@dataclass(frozen=True)
class _Plan:
    """How to encode the tables that have one Arrow schema."""

    types: pa.Schema
    plain: list[_Plain]
    parsed: list[tuple[Column, int]]
    """The other numbers, dates and times, each with the place of its first feature."""
    as_text: list[Column]
    """Those of them that may be spelled in more ways than one."""

    @classmethod
    def of(cls, schema: Schema, types: pa.Schema) -> "_Plan":
        groups: dict[pa.DataType, list[tuple[int, int, float]]] = {}
        parsed, as_text, feature = [], [], 0
        for column in schema.numeric:
            position = types.get_field_index(column.name)
            data_type = types.field(position).type
            if _is_plain(column, data_type):
                groups.setdefault(data_type, []).append((position, feature, column.origin))
            else:
                parsed.append((column, feature))
                as_text += [] if pa.types.is_primitive(data_type) else [column]
            feature += len(column.features)
        plain = [
            _Plain(list(positions), np.array(features), np.array(origins)[:, None], any(origins))
            for positions, features, origins in (zip(*g, strict=True) for g in groups.values())
        ]
        return cls(types, plain, parsed, as_text)


def _is_plain(column: Column, data_type: pa.DataType) -> bool:
    is_number = pa.types.is_integer(data_type) or data_type in (pa.float64(), pa.float32())
    return is_number and column.kind == "number" and not column.unit


class Encoder:
    def __init__(self, schema: Schema, on_bad_value: str = "error") -> None:
        require_choice("on_bad_value", on_bad_value, ON_BAD_VALUE)
        self._schema = schema
        self._strict = on_bad_value == "error"
        self._vocabularies = [Vocabulary(column.levels) for column in schema.categorical]
        self._last_plan: _Plan | None = None

    def _plan(self, batch: Batch) -> _Plan:
        plan, types = self._last_plan, batch.table.schema
        if plan is None or not plan.types.equals(types):
            plan = self._last_plan = _Plan.of(self._schema, types)
        return plan

    def learns_from(self, batch: Batch) -> bool:
        """Whether encoding it may settle how its source writes numbers or dates, for later ones."""
        has_mark = batch.source.decimal is not None
        return any(c.kind != "number" or not has_mark for c in self._plan(batch).as_text)

    def encode(self, batch: Batch) -> tuple[Encoded, Repairs]:
        """Each column of the result is contiguous, as it was in the table."""
        repairs: Repairs = Counter()
        return Encoded(self._numbers(batch, repairs).T, self._codes(batch, repairs).T), repairs

    def _numbers(self, batch: Batch, repairs: Repairs) -> Floats:
        plan, n_rows = self._plan(batch), len(batch.table)
        arrays = {column.name: cells(batch, column.name) for column, _ in plan.parsed}
        if plan.as_text:
            settle_decimal(
                batch.source, (arrays[c.name] for c in plan.as_text if c.kind == "number")
            )
        numbers = np.empty((self._schema.n_numbers, n_rows), np.float32)
        with np.errstate(over="ignore"):
            for group in plan.plain:
                group.convert(batch.table, numbers)
            for column, first in plan.parsed:
                values, n_bad = parse(batch, column, arrays[column.name], strict=self._strict)
                if n_bad:
                    repairs[column.name, "unparsable"] = n_bad
                if column.kind == "date":
                    parts = split_dates(values, column.origin, column.parts)
                    numbers[first : first + len(parts)] = parts
                else:
                    numbers[first] = values - column.origin
        return numbers.clip(-_LARGEST, _LARGEST, out=numbers)

    def _codes(self, batch: Batch, repairs: Repairs) -> Codes:
        columns = self._schema.categorical
        codes = np.empty((len(columns), len(batch.table)), np.int32)
        for i, (column, vocabulary) in enumerate(zip(columns, self._vocabularies, strict=True)):
            codes[i], n_recased = vocabulary.encode(cells(batch, column.name), batch.source.decimal)
            if n_recased:
                repairs[column.name, "recased"] = n_recased
        return codes

    @cached_property
    def _classes(self) -> Vocabulary:
        labels = pa.array([str(label) for label in self._schema.target.classes])
        return Vocabulary(canonical(labels, None).to_pylist(), missing_spellings=False)

    def encode_target(self, batch: Batch) -> Doubles:
        """Values or class indices, with NaN where a row has no target."""
        target = self._schema.target
        array = cells(batch, target.name)
        if target.task == "regression":
            settle_decimal(batch.source, [array])
            return finite_numbers(batch, target.name, target.unit)
        codes, _ = self._classes.encode(array, batch.source.decimal)
        unknown = codes == UNSEEN_CODE
        if unknown.any():
            unknown &= flags(blank_missing(canonical(array, None)).is_valid())
            with located(batch, target.name, array):
                if unknown.any():
                    raise CellError(int(unknown.argmax()), "is not a class that the model knows.")
        return np.where(codes < FIRST_LEVEL_CODE, np.nan, codes - FIRST_LEVEL_CODE)


def cells(batch: Batch, name: str) -> pa.Array:
    column = batch.table[name]
    if pa.types.is_nested(data_type := column.type) or pa.types.is_interval(data_type):
        problem = f"its type is {data_type}, which is not a number, text or a date."
    else:
        try:
            array = plain(column)
            if is_text(array):  # Parquet's writers do not all check, nor does its reader
                array.validate(full=True)
            return array
        except pa.ArrowInvalid:
            problem = "it holds bytes that are not UTF-8 text. Convert it where it is written."
    raise InputError(
        f"{batch.source.name}, column {quoted(name)}: {problem} In training, --drop leaves it out."
    )


def parse(batch: Batch, column: Column, array: pa.Array, *, strict: bool) -> tuple[Doubles, int]:
    """A number's values, or a date's or a time's seconds, and how many cells were bad."""
    if _is_plain(column, array.type):
        return to_numpy(array).astype(np.float64, copy=False), 0
    with located(batch, column.name, array):
        if column.kind == "date":
            values, bad = parse_dates(array, column, batch.source)
        elif column.kind == "time":
            values, bad = parse_times(array)
        else:
            values, bad = parse_numbers(
                array, batch.source, decimal_comma=column.decimal_comma, unit=column.unit
            )
        n_bad = 0 if bad is None else int(bad.sum())
        if bad is not None and n_bad and strict:
            remedy = "--date-format or " if column.kind == "date" else ""
            row = int(bad.argmax())
            note = _note(batch, column.unit, array[row]) if column.kind == "number" else ""
            raise CellError(
                row,
                f"is not a {column.kind}{note}. Fix it, or pass {remedy}--on-bad-value missing.",
            )
    return values, n_bad


def _note(batch: Batch, unit: str, cell: pa.Scalar) -> str:
    """What a cell that is not a number may have got wrong."""
    decimal = batch.source.decimal
    if unit and unit not in str(cell):
        return f" written with {quoted(unit)}, as the training file's were"
    if decimal and {".": ",", ",": "."}[decimal] in str(cell):
        return f" with {quoted(decimal)} as the decimal mark (see --decimal)"
    return ""


def finite_numbers(batch: Batch, name: str, unit: str = "") -> Doubles:
    """A target or a weight: such a column may have gaps, but nothing in it can be clamped."""
    array = cells(batch, name)
    with located(batch, name, array):
        values, bad = parse_numbers(array, batch.source, unit=unit)
        bad = (abs(values) > 1e30) | (False if bad is None else bad)
        if bad.any():
            row = int(bad.argmax())
            note = _note(batch, unit, array[row])
            raise CellError(row, f"is not a finite number{note}. Fix it, or leave it empty.")
    return values


@contextmanager
def located(batch: Batch, name: str, array: pa.Array) -> Iterator[None]:
    """Turn a parser's complaint into an error that gives the file, row, column and value."""
    try:
        yield
    except CellError as error:
        raise InputError(
            f"{batch.place(error.row, name)}: {quoted(array[error.row])} {error}"
        ) from None
