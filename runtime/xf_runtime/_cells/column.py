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
    """Whether the training file wrote this column's numbers with a decimal comma."""
    unit: str = ""
    """The currency or percent sign that the training file wrote beside a number."""
    levels: tuple[str, ...] = ()
    """A category's levels, most frequent first."""
    parts: tuple[str, ...] = ()
    """The names of the numeric features that a date, a text or a vector is split into."""
    date_format: str | None = None
    day_first: bool | None = None
    """How the training file spelled dates such as 01/02/2024, if it had any."""
    grouped: bool = False
    """Whether the training file wrote the numbers with a thousands separator."""
    accounting: bool = False
    """Whether the training file used an accounting format, in which a lone dash is zero."""
    as_fraction: bool = False
    """Whether 12.5% is 0.125, as in a workbook."""
    years: tuple[int, ...] = ()
    """The first and last year of the training dates, which give a two-digit year its century."""
    zoned: bool | None = None
    """Whether the training times stated a time zone, or None if that is unknown."""
    missing: tuple[str, ...] = ()
    """The values that the user named as standing for a missing value."""
    direction: int = 0
    """1 if the prediction may only rise with this number, and -1 if it may only fall."""
    projection: str = field(default="", repr=False)
    """The weights that make a text's or a vector's parts, packed as docs/format.md describes."""
    time_zone: str | None = None
    """The time zone in which the column's times are expressed, if training was given one."""
    spellings: tuple[str, ...] = ()
    """The other ways in which the training table wrote a category's levels."""
    keeps_rare_levels: bool = False
    """Whether the user named the column as a category, and so allowed levels of a few rows."""
    slope: float | None = None
    """For an offset or a trend, what each unit past the origin adds before the link."""
    length: int = 0
    """The count of the numbers in a vector."""

    @property
    def decimal(self) -> str:
        return "," if self.decimal_comma else "."


def years_of(seconds: Doubles) -> tuple[int, ...]:
    """Return the years of the earliest and the latest of some Unix times."""
    ends = np.array([seconds.min(), seconds.max()]).astype("datetime64[s]")
    return tuple((ends.astype("datetime64[Y]").astype(np.int64) + 1970).tolist())
