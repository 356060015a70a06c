"""Cells as text, and the spellings of a missing value."""

import re
import unicodedata
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from xf_runtime._base import Doubles, Flags

# These mean missing in any letter case, and in every column but a target of text labels. They
# include what pandas turns into NaN, so that a file and its pandas dataframe score alike.
MISSING_SPELLINGS = (
    "",
    "?",
    "na",
    "n/a",
    "#n/a",
    "#na",
    "<na>",
    "nan",
    "-nan",
    "nat",
    "none",
    "null",
    "\\n",  # \N, from databases and Hive
)
_MISSING = "(?i)^(?:" + "|".join(map(re.escape, MISSING_SPELLINGS)) + ")$"


def decoded(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Return one array with no dictionary or extension type, and with any text as `string`."""
    array = column
    if isinstance(column, pa.ChunkedArray):
        array = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if isinstance(array, pa.DictionaryArray):
        return decoded(array.dictionary).take(array.indices)
    if isinstance(array, pa.ExtensionArray):
        return pa.array([v if v is None else str(v) for v in array.to_pylist()], pa.string())
    data_type = array.type
    if isinstance(data_type, pa.Decimal32Type | pa.Decimal64Type):  # few kernels take these
        return array.cast(pa.decimal128(data_type.precision, data_type.scale))
    return array.cast(pa.string()) if data_type.id in _TEXT_TYPES else array


_TEXT_TYPES = {
    data_type.id
    for data_type in (
        pa.null(),
        pa.large_string(),
        pa.string_view(),
        pa.binary(),
        pa.large_binary(),
        pa.binary_view(),
        pa.binary(1),  # every fixed width has this id
    )
}


def is_text(array: pa.Array) -> bool:
    return bool(pa.types.is_string(array.type))


def trim(text: pa.Array) -> pa.Array:
    return pc.utf8_trim_whitespace(text)


def normalised(text: pa.Array, form: Literal["NFC", "NFKC"]) -> pa.Array:
    """Return the text in a Unicode normal form.

    Arrow's kernel is not used: before version 26 it split off accents and did not recompose them.
    """
    if pc.all(pc.string_is_ascii(text), min_count=0).as_py():
        return text
    return pa.array(
        [cell and unicodedata.normalize(form, cell) for cell in text.to_pylist()], text.type
    )


def blank_missing(text: pa.Array) -> pa.Array:
    """Replace each spelling of a missing value with null. The text must already be trimmed."""
    return pc.if_else(pc.match_substring_regex(text, _MISSING), None, text)


def matches(text: pa.Array, pattern: str) -> Flags:
    """Return which cells match the whole of `pattern`. A null cell does not match."""
    return flags(pc.match_substring_regex(text, f"^(?:{pattern})$"))


def flags(booleans: pa.Array) -> Flags:
    """Return Arrow booleans as a numpy mask, with null as False."""
    return to_numpy(booleans.fill_null(False) if booleans.null_count else booleans)


def to_numpy(array: pa.Array) -> NDArray[Any]:
    return np.asarray(array.to_numpy(zero_copy_only=False))


def contains(text: pa.Array, character: bytes) -> bool:
    """Return whether any cell has the character. Scanning bytes is far faster than a kernel."""
    _, offsets, data = text.buffers()
    if data is None or not len(text):
        return False
    start, end = np.frombuffer(offsets, np.int32)[[text.offset, text.offset + len(text)]]
    return character in data[start:end].to_pybytes()


def group_numbers(digits: pa.Array) -> Doubles:
    """Parse a regex group's digits. A group that did not match is empty, and gives zero."""
    padded = pc.utf8_lpad(pc.replace_substring(digits, ",", "."), 1, "0")
    return to_numpy(padded.cast(pa.float64()))
