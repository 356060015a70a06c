"""Categories: one spelling for each level, whatever type or file it came from."""

from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from xf_runtime._base import FIRST_LEVEL_CODE, MISSING_CODE, UNSEEN_CODE, Codes
from xf_runtime._cells.text import (
    blank_missing,
    contains,
    flags,
    is_text,
    matches,
    normalised,
    to_numpy,
    trim,
)

_WHOLE = r"-?(?:0|[1-9]\d*)"  # with no leading zero: "007" is a name, not the number 7
_FEW_CELLS = 16


def as_text(array: pa.Array) -> pa.Array:
    """Return cells of any type as trimmed text, with blanks and NaN as null."""
    if pa.types.is_floating(array.type):
        wide = array.cast(pa.float64())
        whole = pc.and_(pc.equal(pc.trunc(wide), wide), pc.less(pc.abs(wide), 2.0**63))
        integers = pc.if_else(whole, wide, 0.0).cast(pa.int64(), safe=False).cast(pa.string())
        text = pc.if_else(whole, integers, array.cast(pa.string()))
        return pc.if_else(pc.is_nan(wide), None, text)
    if not is_text(array):
        return array.cast(pa.string())
    text = normalised(trim(array), "NFC")
    return pc.if_else(pc.equal(text, ""), None, text)


def canonical(array: pa.Array, decimal: str | None) -> pa.Array:
    """Return each cell's level: 7, 7.0, "7" and " 7" give "7", and True gives "true"."""
    text = as_text(array)
    if not is_text(array) and not pa.types.is_decimal(array.type):
        return text
    if decimal == ",":
        text = pc.replace_substring_regex(text, rf"^({_WHOLE}),(\d+)$", r"\1.\2")
    text = pc.replace_substring_regex(text, rf"^({_WHOLE})\.0+$", r"\1")
    lower = pc.ascii_lower(text)
    return pc.if_else(pc.match_substring_regex(lower, "^(?:true|false)$"), lower, text)


def loose_form(levels: pa.Array) -> pa.Array:
    """Return levels without their case, character width, stray quotes or trailing zeros."""
    text = pc.utf8_lower(pc.utf8_upper(pc.utf8_trim(normalised(levels, "NFKC"), '"')))
    if contains(text, b"%"):  # a workbook holds 0.05 where its CSV has 5.0%
        is_percent = matches(text, r"-?\d{1,9}(?:\.\d{1,9})?%")
        shares = pc.if_else(is_percent, pc.replace_substring(text, "%", "e-2"), None)
        text = pc.coalesce(as_text(shares.cast(pa.float64())), text)
    text = pc.replace_substring_regex(text, rf"^({_WHOLE}\.\d+?)0+$", r"\1")
    text = pc.replace_substring_regex(text, "^true$", "1")
    return pc.replace_substring_regex(text, "^false$", "0")


class Vocabulary:
    """A map from cells to codes: 0 for missing, 1 for unseen, then each level in order."""

    def __init__(self, levels: Sequence[str], *, missing_spellings: bool = True) -> None:
        self._levels = pa.array(levels, pa.string())
        self._lookup = pc.SetLookupOptions(self._levels)
        self._missing_spellings = missing_spellings

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle the levels alone, because Arrow's options cannot be."""
        rebuild = partial(Vocabulary, missing_spellings=self._missing_spellings)
        return rebuild, (self._levels.to_pylist(),)

    @cached_property
    def _exact_codes(self) -> dict[str | None, int]:
        levels = self._levels.to_pylist()
        return {None: MISSING_CODE} | {level: i for i, level in enumerate(levels, FIRST_LEVEL_CODE)}

    @cached_property
    def _loose_levels(self) -> pa.Array:
        """Each level's loose form, or null where two levels share one, so that neither matches."""
        loose = loose_form(self._levels)
        groups = to_numpy(loose.dictionary_encode().indices)
        return pc.if_else(np.bincount(groups)[groups] == 1, loose, None)

    def encode(self, array: pa.Array, decimal: str | None) -> tuple[Codes, int]:
        """Return the codes, and the number of cells that matched a level only loosely."""
        has_text = is_text(array)
        if has_text or pa.types.is_integer(array.type) or pa.types.is_boolean(array.type):
            text = array if has_text else array.cast(pa.string())
            if len(text) <= _FEW_CELLS:  # Arrow would hash every level anew for each small call
                known = list(map(self._exact_codes.get, text.to_pylist()))
                if None not in known:
                    return np.array(known, np.int32), 0
            indices = pc.call_function("index_in", [text], self._lookup)
            if indices.null_count == array.null_count:
                return self._codes(indices, MISSING_CODE), 0

        encoded = array.dictionary_encode(null_encoding="encode")
        text = canonical(encoded.dictionary, None)
        exact = pc.index_in(text, self._levels)
        if decimal != "." and contains(text, b","):  # 2,5 may be the level 2.5
            exact = pc.coalesce(exact, pc.index_in(canonical(text, ","), self._levels))
        if self._missing_spellings:
            text = blank_missing(text)
        loose = pc.index_in(loose_form(text), self._loose_levels, skip_nulls=True)
        codes = self._codes(pc.coalesce(exact, loose), UNSEEN_CODE)
        codes[flags(text.is_null()) & flags(exact.is_null())] = MISSING_CODE
        recased = flags(exact.is_null()) & flags(loose.is_valid())
        rows = to_numpy(encoded.indices)
        return codes[rows], int(recased[rows].sum())

    @staticmethod
    def _codes(indices: pa.Array, otherwise: int) -> Codes:
        if indices.null_count:
            indices = indices.fill_null(otherwise - FIRST_LEVEL_CODE)
        return np.asarray(to_numpy(indices) + FIRST_LEVEL_CODE, np.int32)
