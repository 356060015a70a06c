"""Text that a spreadsheet would run as a formula on opening a CSV."""

from collections import Counter

import pyarrow as pa
import pyarrow.compute as pc

# After a sign or an @, it takes a function, a sheet's reference or a DDE link to do anything.
_CALLS = r"(?s)^\s*(?:=|[+@-].*[(!|])"
_START = r"^\s*[=+@-]"
_NUMBER = r"^\s*[+-](?:\p{Sc}?[\d.,]*\d[\d.,]*(?:[eE][+-]?\d+)?\s?[%\p{Sc}]?|(?i:inf))?\s*$"


class Formulas:
    """An escaper that puts an apostrophe before cells that look like formulas, and counts them.

    Args:
        escape: True for all text that starts like a formula, and False for none. By default, only
            for text that could call something.
    """

    def __init__(self, escape: bool | None = None) -> None:
        self._escape = escape
        self.n_escaped = Counter[str]()
        """The number of escaped cells in each column."""

    def guarded(self, name: str, column: pa.ChunkedArray) -> pa.ChunkedArray:
        if pa.types.is_dictionary(column.type):
            column = column.cast(column.type.value_type)
        if column.type not in (pa.string(), pa.large_string()) or self._escape is False:
            return column
        is_formula = pc.match_substring_regex(column, _START if self._escape else _CALLS)
        if self._escape and pc.any(is_formula).as_py():
            is_formula = pc.and_not(is_formula, pc.match_substring_regex(column, _NUMBER))
        if not (n_found := pc.sum(is_formula).as_py()):
            return column
        self.n_escaped[name] += n_found
        return pc.if_else(is_formula, pc.utf8_replace_slice(column, 0, 0, "'"), column)
