"""The values that a user names as standing for a missing value, such as -200 or 9999-12-31."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from xf_runtime._base import Flags
from xf_runtime._cells.cells import CellError, column_array, is_opaque
from xf_runtime._cells.column import Column
from xf_runtime._cells.date_text import is_date, parse_dates
from xf_runtime._cells.levels import as_text, canonical, loose_form
from xf_runtime._cells.text import flags, matches, to_numpy
from xf_runtime._tables import MIXED, Batch, Source


def without_sentinels(batch: Batch, sentinels: Mapping[str, Sequence[str]]) -> Batch:
    """Return the batch with a null in place of each sentinel. `sentinels` is by column name."""
    table = batch.table
    for name, values in sentinels.items():
        if values and not is_opaque(table[name]):
            column = table[name]
            array = column_array(batch, name)
            whole = column.combine_chunks() if column.type == MIXED else array
            array = whole.take(pa.array(np.arange(len(array)), mask=_is_sentinel(array, values)))
            array = array.dictionary_encode() if pa.types.is_dictionary(column.type) else array
            table = table.set_column(table.schema.get_field_index(name), name, array)
    return replace(batch, table=table)


def sentinel_numbers(values: Sequence[str]) -> list[float]:
    numbers = []
    for key in _keys(pa.array(values, pa.string())).drop_null().to_pylist():
        with suppress(ValueError):
            numbers.append(float(key))
    return numbers


def sentinel_instants(values: Sequence[str]) -> list[float]:
    """Return the sentinels that are dates, as Unix seconds."""
    instants = []
    for value in values:
        with suppress(CellError):
            instants += parse_dates(pa.array([value]), Column("", "date"), Source(""))[0].tolist()
    return [instant for instant in instants if not np.isnan(instant)]


def _is_sentinel(array: pa.Array, values: Sequence[str]) -> Flags:
    if is_date(array):
        seconds, _ = parse_dates(array, Column("", "date"), Source(""))
        return np.isin(seconds, sentinel_instants(values))
    if pa.types.is_floating(array.type) or pa.types.is_integer(array.type):
        numbers = to_numpy(array)
        precision = numbers.dtype if numbers.dtype.kind == "f" else np.float64
        with np.errstate(over="ignore"):
            return np.isin(numbers, np.array(sentinel_numbers(values)).astype(precision))
    encoded = array.dictionary_encode(null_encoding="encode")
    found = pc.is_in(_keys(encoded.dictionary), _keys(pa.array(values, pa.string())))
    return np.asarray(flags(found)[to_numpy(encoded.indices)])


def _keys(cells: pa.Array) -> pa.Array:
    """Return keys by which cells are matched with sentinels.

    -9999, -9,999.0 and -9999,00 share a key, as does a date with or without the time 00:00.
    """
    text = as_text(cells)
    for mark, ending in ((",", r"(?:\.\d+)?"), (".", r",\d+")):
        is_grouped = matches(text, rf"-?[1-9]\d{{0,2}}(?:[{mark}]\d{{3}})+{ending}")
        text = pc.if_else(is_grouped, pc.replace_substring(text, mark, ""), text)
    text = pc.replace_substring_regex(text, r"^(-?\d+),(\d\d?|\d{4,})$", r"\1.\2")
    text = pc.replace_substring_regex(text, r"[T ]00:00(?::00(?:\.0+)?)?Z?$", "")
    return loose_form(canonical(text, None))
