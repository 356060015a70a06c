"""Encoding of raw rows as the graph's inputs, and of targets as values or class indices."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from xf_runtime._base import Doubles, Encoded, Floats, Integers, require_choice
from xf_runtime._cells import Column, settle_marks, without_sentinels
from xf_runtime._features import KINDS, ColumnEncoder, Repairs
from xf_runtime._schema.schema import Schema
from xf_runtime._tables import Batch, has_pandas_type, pandas_types_as_text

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
            rows = slice(end, end + len(piece))
            end = rows.stop
            numbers[self.features, rows] = values - self.origins if self.has_origin else values


@dataclass(frozen=True)
class _Plan:
    """The steps that encode any table with one Arrow schema."""

    types: pa.Schema
    plain: list[_Plain]
    parsed: list[ColumnEncoder]
    """The other columns that become numbers."""
    spelled: list[ColumnEncoder]
    """The `parsed` columns that are text, and so may be written in more ways than one."""


class Encoder:
    def __init__(self, schema: Schema, on_bad_value: str = "error") -> None:
        require_choice("on_bad_value", on_bad_value, ON_BAD_VALUE)
        self._schema = schema
        self._strict = on_bad_value == "error"
        self._numeric = [KINDS[column.kind](column) for column in schema.numeric]
        self._categorical = [KINDS[column.kind](column) for column in schema.categorical]
        self._sentinels = {c.name: c.missing for c in schema.columns if c.missing}
        self._last_plan: _Plan | None = None
        self._last_plain_types: pa.Schema | None = None

    def prepared(self, batch: Batch) -> Batch:
        """Return the batch as training saw it: with periods as text, and sentinels as null."""
        types, known = batch.table.schema, self._last_plain_types
        if self._schema.periods_as_text and not (
            known and known.equals(types, check_metadata=True)
        ):
            if any(map(has_pandas_type, types)):
                batch = replace(batch, table=pandas_types_as_text(batch.table))
            else:
                self._last_plain_types = types
        return without_sentinels(batch, self._sentinels) if self._sentinels else batch

    def _plan(self, batch: Batch) -> _Plan:
        plan, types = self._last_plan, batch.table.schema
        if plan is not None and plan.types.equals(types):
            return plan
        plan = _Plan(types, [], [], [])
        groups: dict[pa.DataType, list[Column]] = {}
        for encoder in self._numeric:
            data_type = types.field(encoder.column.name).type
            if encoder.takes_as_is(data_type):
                groups.setdefault(data_type, []).append(encoder.column)
            else:
                plan.parsed.append(encoder)
                if not pa.types.is_primitive(data_type):
                    plan.spelled.append(encoder)
        for columns in groups.values():
            positions = [types.get_field_index(column.name) for column in columns]
            features = np.array([self._schema.spans[column.name].start for column in columns])
            origins = np.array([[column.origin] for column in columns])
            plan.plain.append(_Plain(positions, features, origins, bool(origins.any())))
        self._last_plan = plan
        return plan

    def learns_from(self, batch: Batch) -> bool:
        """Return whether encoding a batch may fix how later batches' numbers or dates are read."""
        source = batch.source
        return not all(
            encoder.has_decimal_mark and (source.decimal or encoder.column.name in source.marks)
            for encoder in self._plan(batch).spelled
        )

    def encode(self, batch: Batch) -> tuple[Encoded, Repairs]:
        """Return the encoded rows, with each column contiguous, and the counts of repairs."""
        batch = self.prepared(batch)
        plan = self._plan(batch)
        n_rows = len(batch.table)
        repairs = Repairs()
        if marked := [encoder.column for encoder in plan.spelled if encoder.has_decimal_mark]:
            settle_marks(batch, marked)
        numbers = np.empty((self._schema.n_column_numbers, n_rows), np.float32)
        with np.errstate(over="ignore"):
            for group in plan.plain:
                group.convert(batch.table, numbers)
            for encoder in plan.parsed:
                span = self._schema.spans[encoder.column.name]
                numbers[span] = encoder.encode(batch, repairs, strict=self._strict)
        numbers.clip(-_LARGEST, _LARGEST, out=numbers)
        codes = np.empty((len(self._categorical), n_rows), np.int32)
        for i, encoder in enumerate(self._categorical):
            (codes[i],) = encoder.encode(batch, repairs, strict=self._strict)
        return self._schema.completed(Encoded(numbers.T, codes.T)), repairs

    def read_targets(self, batch: Batch) -> Doubles:
        """Return `y_true`, [rows, k], with NaN where a row has no target."""
        if self._schema.periods_as_text:
            for name in self._schema.task.target_columns:
                index = batch.table.schema.get_field_index(name)
                cells = pandas_types_as_text(batch.table.select([name]))[0]
                batch = replace(batch, table=batch.table.set_column(index, name, cells))
        numbers = [encoder.column for encoder in self._numeric if encoder.has_decimal_mark]
        return self._schema.task.read_targets(batch, numbers)
