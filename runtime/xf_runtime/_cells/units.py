"""The currency and percent signs that a spreadsheet writes beside a formatted number."""

import pyarrow as pa
import pyarrow.compute as pc

from xf_runtime._cells.text import trim

PERCENT = "%"
_CURRENCIES = (
    "AED ARS AUD BRL CAD CHF CLP CNY COP CZK DKK EUR GBP HKD HUF IDR ILS INR JPY KRW MXN MYR NOK "
    "NZD PHP PLN RON RUB SAR SEK SGD THB TRY TWD USD ZAR Ft Kč kr zł"
)
_ANY = r"[A-Z]{0,2}\p{Sc}|%|kr\.|" + _CURRENCIES.replace(" ", "|")  # such as $, R$ and CHF
_SPACE = r"[\pZ\t]*"
_SIGN = r"(?:[-+(\x{2212}\x{2013}]" + _SPACE + ")?"
_DASH = r"[-\x{2013}\x{2014}]"


def units_of(text: pa.Array) -> pa.Array:
    """Return each cell's unit, or null for a cell that is not an amount with a unit."""
    before = rf"^{_SIGN}(?P<unit>{_ANY}){_SPACE}{_SIGN}[.,]?\d[^a-zA-Z]*$"
    after = rf"^[^a-zA-Z]*\d[-)]?{_SPACE}(?P<unit>{_ANY})[-)]?$"
    found = (pc.extract_regex(trim(text), pattern) for pattern in (before, after))
    return pc.coalesce(*(pc.struct_field(groups, "unit") for groups in found))


def without_unit(text: pa.Array, unit: str | None = None) -> pa.Array:
    """Strip `unit`, or any unit if None, from the cells. An accountant's "$ -" becomes zero."""
    sign = f"(?:{_ANY})" if unit is None else rf"\Q{unit}\E"
    text = pc.replace_substring_regex(
        trim(text), rf"^(?:{sign}{_SPACE}{_DASH}|{_DASH}{_SPACE}{sign})$", "0"
    )
    return pc.replace_substring_regex(
        text, rf"^({_SIGN}){sign}{_SPACE}|{_SPACE}{sign}([-)]?)$", r"\1\2"
    )


def dashes_as_zeros(text: pa.Array, *, accounting: bool) -> pa.Array:
    """Replace a lone dash with zero in accounts, or if padded as in Excel's accounting formats.

    Elsewhere a dash is as likely to mean a missing value.
    """
    dash = rf"\s*{_DASH}\s*" if accounting else r" ?- {3}"
    return pc.replace_substring_regex(text, f"^{dash}$", "0")
