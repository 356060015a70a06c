"""A text's hashed words, word pairs and character n-grams. docs/format.md defines the hash."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from xf_runtime._base import Integers
from xf_runtime._cells.levels import as_text
from xf_runtime._cells.text import blank_missing, normalised

TERM_BITS = 22
_BASE = 0x9E3779B97F4A7C15
_MIXER = np.uint64(0xD6E8FEB86659FD93)
_NGRAM_BYTES = 5
_BYTES_AT_ONCE = 2**18
_SPACE = 32


@dataclass(frozen=True)
class Terms:
    """The distinct term hashes of each row in a span of rows, sorted by row."""

    span: slice
    rows: Integers  # from the start of the span
    hashes: Integers


def as_words(array: pa.Array) -> pa.Array:
    """Return lower-case words and lone symbols, each between single spaces, or null if missing."""
    text = normalised(blank_missing(as_text(array)), "NFKC")
    text = pc.replace_substring_regex(pc.utf8_lower(text), r"[!?\p{So}\p{Sc}]", r" \0 ")
    words = pc.replace_substring_regex(text, r"[^\pL\pN\pM!?\p{So}\p{Sc}]+", " ")
    return pc.binary_join_element_wise("", pc.ascii_trim(words, " "), "", " ")


def terms_of(words: pa.Array) -> Iterator[Terms]:
    """Yield the terms of a few rows at a time, since hashing needs 100 bytes for each byte."""
    words = words.fill_null("").cast(pa.large_string())
    _, offsets, data = words.buffers()
    ends = np.frombuffer(offsets, np.int64)[words.offset :][: len(words) + 1]
    firsts = np.unique(ends[:-1] // _BYTES_AT_ONCE, return_index=True)[1].tolist()
    for first, last in pairwise([*firsts, len(words)]):
        bounds = ends[first : last + 1]
        text = np.frombuffer(data or b"", np.uint8)[bounds[0] : bounds[-1]]
        yield Terms(slice(first, last), *_hashed(text, np.diff(bounds)))


def _hashed(text: NDArray[np.uint8], lengths: Integers) -> tuple[Integers, Integers]:
    row_of_byte = np.repeat(np.arange(len(lengths)), lengths)
    spaces = np.flatnonzero(text == _SPACE)
    char_starts = np.append(np.flatnonzero(text & 0xC0 != 0x80), len(text))
    starts = char_starts[char_starts + _NGRAM_BYTES <= len(text)]
    spans = (
        (spaces[:-1], spaces[1:] + 1),
        (spaces[:-2], spaces[2:] + 1),
        (starts, char_starts[char_starts.searchsorted(starts + _NGRAM_BYTES)]),
    )
    starts, ends = map(np.concatenate, zip(*spans, strict=True))
    is_inside = row_of_byte[starts] == row_of_byte[ends - 1]
    starts, ends = starts[is_inside], ends[is_inside]
    # Modulo 2^64, a span's polynomial is a difference of two running sums, moved back to its start.
    powers, inverses = (
        np.full(len(text), pow(_BASE, sign, 2**64), np.uint64).cumprod() for sign in (1, -1)
    )
    sums = np.append(np.uint64(0), (text * powers).cumsum())
    hashes = (sums[ends] - sums[starts]) * inverses[starts]
    hashes = ((hashes ^ hashes >> 32) * _MIXER >> 64 - TERM_BITS).astype(np.int64)
    keys = np.sort(row_of_byte[starts] << TERM_BITS | hashes)
    keys = keys[np.diff(keys, prepend=-1) > 0]
    return keys >> TERM_BITS, keys & 2**TERM_BITS - 1
