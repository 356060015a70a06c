"""Cells that are lists of numbers: typed, or written as [0.1, 0.2]."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from xf_runtime._base import Flags, Integers
from xf_runtime._cells.cells import column_array
from xf_runtime._cells.levels import as_text
from xf_runtime._cells.text import blank_missing, flags, to_numpy
from xf_runtime._tables import Batch

_NUMBER = r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|nan|inf|infinity)"
_ITEMS = rf"\s*(?:{_NUMBER}(?:(?:\s*,\s*|\s+){_NUMBER})*)?\s*"
# As JSON, Python and NumPy print a list, as Python prints a tuple, and as PostgreSQL does an array.
_LIST = rf"(?i)^\s*(?:\[{_ITEMS}\]|\({_ITEMS}\)|\{{{_ITEMS}\}})\s*$"
_CUT_SHORT = rf"^\[{_ITEMS} \.\.\.\s{_ITEMS}\]$"
_N_CHECKED = 100
_NUMPY_SCALAR = r"np\.\w+\(([^()]*)\)"


@dataclass(frozen=True)
class Lists:
    values: NDArray[Any]
    """The numbers of all the rows, end to end."""
    lengths: Integers
    """Each row's count of numbers, which is 0 for a gap."""
    is_other: Flags
    """Whether each cell is neither a gap nor a list of numbers."""


def is_number_list(data_type: pa.DataType) -> bool:
    item = getattr(getattr(data_type, "storage_type", data_type), "value_field", None)
    kinds = (pa.types.is_floating, pa.types.is_integer, pa.types.is_decimal, pa.types.is_null)
    return item is not None and any(is_kind(item.type) for is_kind in kinds)


def is_cut_short(batch: Batch, name: str) -> bool:
    """Return whether the first cells are long arrays as NumPy prints them, with no middle."""
    cells = batch.table[name][:_N_CHECKED]
    if not (pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type)):
        return False
    return bool(
        pc.all(pc.match_substring_regex(blank_missing(cells.combine_chunks()), _CUT_SHORT)).as_py()
    )


def read_lists(batch: Batch, name: str) -> Lists:
    column = batch.table[name]
    if is_number_list(column.type):
        cells = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
        cells, is_other = getattr(cells, "storage", cells), np.zeros(len(cells), np.bool_)
    else:
        cells, is_other = _split(blank_missing(as_text(column_array(batch, name))))
    values = pc.list_flatten(cells)
    if values.type != pa.float32():
        values = values.cast(pa.float64(), safe=False)
    lengths = to_numpy(pc.list_value_length(cells).fill_null(0)).astype(np.int64)
    return Lists(to_numpy(values), lengths, is_other)


def _split(text: pa.Array) -> tuple[pa.Array, Flags]:
    """Return each text's numbers as a list of texts, and whether it is no such list."""
    text = pc.replace_substring_regex(text, _NUMPY_SCALAR, r"\1")
    is_list = pc.match_substring_regex(text, _LIST)
    items = pc.ascii_trim(pc.replace_substring(text, ",", " "), "[](){} \t\r\n\f")
    items = pc.if_else(pc.and_(is_list, pc.not_equal(items, "")), items, None)
    return pc.ascii_split_whitespace(items), ~flags(is_list.fill_null(True))
