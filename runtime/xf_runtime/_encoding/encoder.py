"""A batch of raw rows to the graph's inputs, and its target column to values or class indices."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

import numpy as np
import pyarrow as pa

from xf_runtime._arrays import FIRST_LEVEL_CODE, UNSEEN_CODE, Doubles, Encoded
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
_PLAIN_NUMBERS = {
    data_type.id for data_type in (pa.float64(), pa.float32(), pa.int64(), pa.int32())
}
_LARGEST = np.finfo(np.float32).max


class Encoder:
    def __init__(self, schema: Schema, on_bad_value: str = "error") -> None:
        require_choice("on_bad_value", on_bad_value, ON_BAD_VALUE)
        self._schema = schema
        self._strict = on_bad_value == "error"
        self._vocabularies = [Vocabulary(column.levels) for column in schema.categorical]

    def learns_from(self, batch: Batch) -> bool:
        """Whether encoding it may settle how its source writes numbers or dates, for later ones."""
        source, types = batch.source, batch.table.schema
        for column in self._schema.numeric:
            data_type = types.field(column.name).type
            if not (
                pa.types.is_primitive(data_type) or (column.kind == "number" and source.decimal)
            ):
                return True
        return False

    def encode(self, batch: Batch) -> tuple[Encoded, Repairs]:
        schema, n_rows = self._schema, len(batch.table)
        arrays = {name: cells(batch, name) for name in schema.names}
        settle_decimal(batch.source, (arrays[c.name] for c in schema.numeric if c.kind == "number"))
        repairs: Repairs = Counter()

        # Filled a column at a time, so each column is contiguous; chunks are transposed in cache.
        numbers = np.empty((schema.n_numbers, n_rows), np.float32)
        rows = iter(numbers)
        with np.errstate(over="ignore"):
            for column in schema.numeric:
                values, n_bad = parse(batch, column, arrays[column.name], strict=self._strict)
                if n_bad:
                    repairs[column.name, "unparsable"] = n_bad
                if column.kind == "date":
                    for part in split_dates(values, column.origin, column.parts):
                        next(rows)[:] = part
                else:
                    next(rows)[:] = values - column.origin if column.origin else values
        np.clip(numbers, -_LARGEST, _LARGEST, out=numbers)

        codes = np.empty((len(schema.categorical), n_rows), np.int32)
        for row, column, vocabulary in zip(
            codes, schema.categorical, self._vocabularies, strict=True
        ):
            row[:], n_recased = vocabulary.encode(arrays[column.name], batch.source.decimal)
            if n_recased:
                repairs[column.name, "recased"] = n_recased
        return Encoded(numbers.T, codes.T), repairs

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
    if pa.types.is_nested(column.type) or pa.types.is_interval(column.type):
        problem = f"its type is {column.type}, which is not a number, text or a date."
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
    if column.kind == "number" and not column.unit and array.type.id in _PLAIN_NUMBERS:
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
