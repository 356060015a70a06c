"""What a model expects of a table, and what it predicts."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from xf_runtime._errors import quoted

Task = Literal["binary", "multiclass", "regression"]
Kind = Literal["number", "category", "date", "time"]
Label = str | int | float | bool


@dataclass(frozen=True)
class Column:
    name: str
    kind: Kind
    origin: float = 0.0
    """Subtracted in float64 from a number, or from a date's Unix seconds."""
    decimal_comma: bool = False
    """Whether the training file wrote numbers so, which makes a lone 12.345 unclear."""
    unit: str = ""
    """The currency or percent sign that the training file wrote beside a number."""
    levels: tuple[str, ...] = ()
    """A category's levels, most frequent first."""
    parts: tuple[str, ...] = ()
    """The numbers that a date is split into."""
    date_format: str | None = None
    day_first: bool | None = None
    """How the training file spelled dates such as 01/02/2024, if it had any."""

    @property
    def features(self) -> tuple[str, ...]:
        if self.kind == "date":
            return tuple(f"{self.name} ({part})" for part in self.parts)
        return (self.name,)


@dataclass(frozen=True)
class Target:
    name: str
    task: Task
    classes: tuple[Label, ...] = ()
    origin: float = 0.0
    """Added in float64 to the graph's output for a regression."""
    scale: float = 1.0
    """The standard deviation of a regression's target: the unit of parity errors."""
    unit: str = ""
    """As for a column."""

    def describe(self) -> str:
        labels = ", ".join(map(quoted, self.classes[:10])) + ", ..." * (len(self.classes) > 10)
        return f"{quoted(self.name)}: {self.task}" + f" with classes {labels}" * bool(labels)

    @property
    def n_outputs(self) -> int:
        return len(self.classes) or 1

    @property
    def output_name(self) -> str:
        return "probabilities" if self.classes else "values"

    @property
    def result_names(self) -> list[str]:
        return ["prediction", *(f"probability_{label}" for label in self.classes)]


@dataclass(frozen=True)
class Schema:
    columns: tuple[Column, ...]
    target: Target
    table_columns: tuple[str, ...] = ()
    """Every training column but the target and the weight, used or left out."""

    @cached_property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @cached_property
    def numeric(self) -> list[Column]:
        return [column for column in self.columns if column.kind != "category"]

    @cached_property
    def categorical(self) -> list[Column]:
        return [column for column in self.columns if column.kind == "category"]

    @cached_property
    def n_numbers(self) -> int:
        return sum(len(column.features) for column in self.numeric)

    @cached_property
    def features(self) -> list[str]:
        """The graph's inputs, the numbers and then the codes, each in the table's order."""
        return [name for column in self.numeric + self.categorical for name in column.features]

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Schema":
        return cls(
            columns=tuple(Column(**_frozen(column)) for column in data["columns"]),
            target=Target(**_frozen(data["target"])),
            table_columns=tuple(data["table_columns"]),
        )


def _frozen(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: tuple(v) if isinstance(v, list) else v for key, v in fields.items()}
