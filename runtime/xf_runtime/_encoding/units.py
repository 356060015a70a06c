"""The currency and percent signs that a spreadsheet writes beside a formatted number."""

import pyarrow as pa
import pyarrow.compute as pc

from xf_runtime._encoding.text import trim

PERCENT = "%"
_ANY = r"[A-Z]{0,2}\p{Sc}|%"  # such as $, € and R$
_SIGN = r"[-+(\x{2212}]?"


def units_of(text: pa.Array) -> pa.Array:
    """Each cell's unit, or null where it is not an amount with one."""
    before = rf"^{_SIGN}(?P<unit>{_ANY})\pZ*{_SIGN}[.,]?\d"
    after = rf"\d\pZ*(?P<unit>{_ANY})\)?$"
    found = (pc.extract_regex(trim(text), pattern) for pattern in (before, after))
    return pc.coalesce(*(pc.struct_field(groups, "unit") for groups in found))


def without_unit(text: pa.Array, unit: str | None = None) -> pa.Array:
    """The cells less `unit`, or less any unit. An accountant's "$ -" is zero."""
    sign = f"(?:{_ANY})" if unit is None else rf"\Q{unit}\E"
    text = pc.replace_substring_regex(trim(text), rf"^(?:{sign}\pZ*-|-\pZ*{sign})$", "0")
    return pc.replace_substring_regex(text, rf"^({_SIGN}){sign}\pZ*|\pZ*{sign}(\)?)$", r"\1\2")
