"""What a model expects of a table, and what it predicts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, compress, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xf_runtime._base import (
    FIRST_LEVEL_CODE,
    Codes,
    Doubles,
    Encoded,
    Flags,
    InputError,
    Integers,
    quoted,
)
from xf_runtime._format.crosses import Cross
from xf_runtime._format.derived import Derived
from xf_runtime._format.outputs import OUTPUTS, Label, NonNegativeQuantiles, Outputs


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
    def bypasses_layers(self) -> bool:
        """If so, its token is zero, and it acts on the prediction only after the head."""
        return bool(self.direction) or self.kind == "exposure"

    @property
    def decimal(self) -> str:
        return "," if self.decimal_comma else "."


def years_of(seconds: Doubles) -> tuple[int, ...]:
    """Of the first and last of some Unix times."""
    ends = np.array([seconds.min(), seconds.max()]).astype("datetime64[s]")
    return tuple((ends.astype("datetime64[Y]").astype(np.int64) + 1970).tolist())


@dataclass(frozen=True)
class Target:
    name: str
    task: str
    classes: tuple[Label, ...] = ()
    origin: float = 0.0
    """Added in float64 to the graph's output for a regression."""
    scale: float = 1.0
    """The standard deviation of a regression's target: the unit of parity errors."""
    unit: str = ""
    missing: tuple[str, ...] = ()
    as_fraction: bool = False
    """All three as for a column."""
    loss: str = ""
    """A regression's, unless it is the squared error."""
    loss_parameter: float = 0.0
    """Huber's delta, or a deviance's power."""
    quantiles: tuple[float, ...] = ()
    threshold: float | None = None
    """The positive class is predicted from this probability up. With none, the likelier is."""
    positive: int | None = 1
    """The place of the positive one of two classes, or None if nothing has settled it."""
    is_never_negative: bool = False
    """For quantiles: whether no training row was below zero, so that none of them may be."""
    decimal_comma: bool | None = None
    grouped: bool = False
    """Both as for a column. Formats before 5 did not record them."""

    @property
    def measured_class(self) -> int:
        """The place of the class that precision, recall and contributions are of."""
        return 1 if self.positive is None else self.positive

    def with_positive(self, place: int) -> "Target":
        """Return this target with that positive class, and a threshold that decides as before."""
        is_turned = self.threshold is not None and place != self.measured_class
        threshold = math.nextafter(1 - (self.threshold or 0), 2) if is_turned else self.threshold
        return replace(self, positive=place, threshold=threshold)

    def require_positive(self, purpose: str, option: str) -> None:
        """Refuse to guess which of two classes `purpose` is about."""
        if len(self.classes) == 2 and self.positive is None:
            first, second = map(quoted, self.classes)
            raise InputError(
                f"{purpose} could be about either {first} or {second}. "
                f"Name the class with {option}."
            )

    @property
    def objective(self) -> str:
        return self.loss or self.task

    def describe(self) -> str:
        labels = ", ".join(map(quoted, self.classes[:10])) + ", ..." * (len(self.classes) > 10)
        details = {
            f" with classes {labels}": labels,
            f" with the {self.loss} loss": self.loss,
            f" at {', '.join(map(str, self.quantiles))}": self.quantiles,
            f" and a threshold of {self.threshold or 0:.4g}": self.threshold is not None,
            f" for {quoted((self.classes or [''])[0])}": self.positive == 0,
        }
        return f"{quoted(self.name)}: {self.task}" + "".join(compress(details, details.values()))

    @cached_property
    def outputs(self) -> Outputs:
        kind = NonNegativeQuantiles if self.is_never_negative else OUTPUTS[self.objective]
        return kind(
            self.classes,
            self.origin,
            self.scale,
            self.quantiles,
            self.threshold,
            self.measured_class,
        )


@dataclass(frozen=True)
class Feature:
    """One input of the network: a column, or one of its parts."""

    column: Column
    part: str | None = None

    @property
    def name(self) -> str:
        return f"{self.column.name} ({self.part})" if self.part else self.column.name


@dataclass(frozen=True)
class Schema:
    """A column with levels becomes a code. Any other becomes a number, or one for each part."""

    columns: tuple[Column, ...]
    target: Target
    table_columns: tuple[str, ...] = ()
    """Every training column but the target and the weight, used or left out."""
    periods_as_text: bool = True
    """Whether pandas' periods and intervals are read as a CSV shows them, or as they are stored."""
    crosses: tuple[Cross, ...] = ()
    """Each becomes one more code, after the columns' own."""
    derived: tuple[Derived, ...] = ()
    """Each becomes one more number, after the columns' own."""

    @cached_property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @cached_property
    def numeric(self) -> list[Column]:
        return [column for column in self.columns if not column.levels]

    @cached_property
    def categorical(self) -> list[Column]:
        return [column for column in self.columns if column.levels]

    @cached_property
    def features(self) -> list[Feature]:
        """The graph's inputs, the numbers and then the codes, each in the table's order."""
        columns = self.numeric + [Column(number.name, "derived") for number in self.derived]
        columns += self.categorical + [Column(cross.name, "cross") for cross in self.crosses]
        return [Feature(column, part) for column in columns for part in column.parts or [None]]

    @cached_property
    def spans(self) -> dict[str, slice]:
        """Where each column's features are among `features`, in their order."""
        spans: dict[str, slice] = {}
        for columns, start in ((self.numeric, 0), (self.categorical, self.n_numbers)):
            ends = accumulate((len(column.parts) or 1 for column in columns), initial=start)
            spans |= {c.name: slice(*own) for c, own in zip(columns, pairwise(ends), strict=True)}
        return spans

    @cached_property
    def generated(self) -> dict[int, Derived | Cross]:
        """The derived numbers and the crosses, by their places among `features`."""
        first_cross = len(self.features) - len(self.crosses)
        return dict(
            [*enumerate(self.derived, self.n_own_numbers), *enumerate(self.crosses, first_cross)]
        )

    @cached_property
    def n_numbers(self) -> int:
        return len(self.features) - self.n_categories

    @cached_property
    def n_own_numbers(self) -> int:
        return self.n_numbers - len(self.derived)

    @cached_property
    def n_categories(self) -> int:
        return len(self.categorical) + len(self.crosses)

    @cached_property
    def code_counts(self) -> list[int]:
        levels = [*(column.levels for column in self.categorical), *(c.keys for c in self.crosses)]
        return [FIRST_LEVEL_CODE + len(own) for own in levels]

    @cached_property
    def code_starts(self) -> Codes:
        """Where each category's codes begin in a list of them all."""
        return np.cumsum([0, *self.code_counts], dtype=np.int32)[:-1]

    @cached_property
    def monotone(self) -> list[int]:
        """The places of the numbers that have a direction. They are the last tokens, in turn."""
        return [i for i, feature in enumerate(self.features) if feature.column.direction]

    @cached_property
    def exposure(self) -> int | None:
        """The place of the number by which every output is multiplied."""
        return next((self.spans[c.name].start for c in self.columns if c.kind == "exposure"), None)

    def exposed(self, rates: NDArray[Any], rows: Encoded) -> NDArray[Any]:
        """Outputs, from those for one unit of exposure."""
        return rates if self.exposure is None else rates * rows.numbers[:, [self.exposure]]

    def inputs_of(self, names: Sequence[str], rows: Encoded) -> list[NDArray[Any]]:
        """Each column's first feature."""
        places, n = (self.spans[name].start for name in names), self.n_numbers
        return [rows.numbers[:, i] if i < n else rows.codes[:, i - n] for i in places]

    def completed(self, rows: Encoded) -> Encoded:
        """With the derived numbers and the crosses made anew from the columns' own features."""
        numbers, codes = rows.numbers, rows.codes
        if made := [own.values(self.inputs_of(own.columns, rows)) for own in self.derived]:
            numbers = np.vstack([numbers.T[: self.n_own_numbers], *made]).T
        if made := [own.codes(self.inputs_of(own.columns, rows)) for own in self.crosses]:
            codes = np.vstack([codes.T[: len(self.categorical)], *made]).T
        return Encoded(numbers, codes)

    @cached_property
    def owners(self) -> Integers:
        """For each of the columns' own features, its column's place in `columns`."""
        places = {name: i for i, name in enumerate(self.names)}
        return np.array(
            [places[name] for name, s in self.spans.items() for _ in range(s.start, s.stop)]
        )

    def spliced(self, is_own: Flags, own: Encoded, others: Encoded) -> Encoded:
        """Rows whose every column comes from one of two, as `is_own` [..., n_columns] says.

        The three are broadcast together, and then flattened.
        """
        parts, m, n = [], self.n_own_numbers, len(self.categorical)
        for owners, mine, theirs in (
            (self.owners[:m], own.numbers[..., :m], others.numbers[..., :m]),
            (self.owners[m:], own.codes[..., :n], others.codes[..., :n]),
        ):
            cells = np.where(is_own[..., owners], mine, theirs)
            parts.append(cells.reshape(math.prod(cells.shape[:-1]), len(owners)))
        return self.completed(Encoded(*parts))

    def with_features(self, is_kept: Flags) -> "Schema":
        kept = ((column, is_kept[self.spans[column.name]]) for column in self.columns)
        columns = (replace(c, parts=tuple(compress(c.parts, own))) for c, own in kept if own.any())
        return replace(self, columns=tuple(columns))
