"""What training learned of one column: its kind, and how its cells are written."""

from dataclasses import dataclass, field

import numpy as np

from xf_runtime._base import Doubles


@dataclass(frozen=True)
class Column:
    name: str
    kind: str
    origin: float = 0.0
    """Subtracted in float64 from a number, or from a date's Unix seconds."""
    decimal_comma: bool = False
    """Whether the training file wrote this column's numbers so."""
    unit: str = ""
    """The currency or percent sign that the training file wrote beside a number."""
    levels: tuple[str, ...] = ()
    """A category's levels, most frequent first."""
    parts: tuple[str, ...] = ()
    """The numbers that a date or a text is split into."""
    date_format: str | None = None
    day_first: bool | None = None
    """How the training file spelled dates such as 01/02/2024, if it had any."""
    grouped: bool = False
    """Whether it wrote them with a mark between the thousands."""
    accounting: bool = False
    """Whether it wrote them as accounts do, where a lone dash is zero."""
    as_fraction: bool = False
    """Whether 12.5% is 0.125, as in a workbook."""
    years: tuple[int, ...] = ()
    """A date's first and last in training, which give a two-digit year its century."""
    zoned: bool | None = None
    """Whether its times had a zone, if that is known."""
    missing: tuple[str, ...] = ()
    """The values that the user named as standing for a gap."""
    direction: int = 0
    """1 if the prediction may only rise with this number, and -1 if it may only fall."""
    projection: str = field(default="", repr=False)
    """A text's terms and their weights, packed as docs/format.md describes."""
    time_zone: str | None = None
    """The zone whose clock its times are on, if training was told one."""
    spellings: tuple[str, ...] = ()
    """The other ways in which the training table wrote a category's levels."""
    keeps_rare_levels: bool = False
    """Whether the user named it as a category, and so allowed levels of a few rows."""

    @property
    def decimal(self) -> str:
        return "," if self.decimal_comma else "."


def years_of(seconds: Doubles) -> tuple[int, ...]:
    """Of the first and last of some Unix times."""
    ends = np.array([seconds.min(), seconds.max()]).astype("datetime64[s]")
    return tuple((ends.astype("datetime64[Y]").astype(np.int64) + 1970).tolist())
