"""Text that a spreadsheet would run as a formula on opening a CSV."""

import logging

import pyarrow as pa
import pyarrow.compute as pc

from xf_runtime._base import quoted

logger = logging.getLogger(__name__)

_START = r"^\s*[=+@-]"
_HARMLESS = r"^\s*[+-](?:\p{Sc}?[\d.,]*\d[\d.,]*(?:[eE][+-]?\d+)?\s?[%\p{Sc}]?|(?i:inf))?\s*$"


class Formulas:
    """Escapes such cells with an apostrophe, or else warns once for each column."""

    def __init__(self, *, escape: bool) -> None:
        self._escape = escape
        self._warned: set[str] = set()

    def guarded(self, name: str, column: pa.ChunkedArray) -> pa.ChunkedArray:
        if pa.types.is_dictionary(column.type):
            column = column.cast(column.type.value_type)
        if column.type not in (pa.string(), pa.large_string()) or name in self._warned:
            return column
        is_formula = pc.match_substring_regex(column, _START)
        if pc.any(is_formula).as_py():
            is_formula = pc.and_not(is_formula, pc.match_substring_regex(column, _HARMLESS))
        if not pc.any(is_formula).as_py():
            return column
        if self._escape:
            return pc.if_else(is_formula, pc.utf8_replace_slice(column, 0, 0, "'"), column)
        self._warned.add(name)
        logger.warning(
            "Column %s of the output holds text such as %s, which a spreadsheet would run as a "
            "formula. --escape-formulas makes it plain text.",
            quoted(name),
            quoted(column.filter(is_formula)[0]),
        )
        return column
