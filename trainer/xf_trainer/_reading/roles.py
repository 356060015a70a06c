"""The roles that the user gives to columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from itertools import combinations, product

from xf_runtime._base import InputError, Option, quoted
from xf_runtime._tables import find_column
from xf_trainer._settings import Settings


class Role(Enum):
    """A column's role, whose value is the name of the setting that assigns it."""

    TARGET = "target"
    TEACHER = "teacher_column"
    QUERY = "rank_within"
    DROP = "drop"
    CATEGORICAL = "categorical"
    NUMERIC = "numeric"
    TEXT = "text"
    INCREASING = "increasing"
    DECREASING = "decreasing"
    TREND = "trend"
    OFFSET = "offset"
    WEIGHT = "weight"
    EXPOSURE = "exposure"
    SPLIT_TIME = "split_time"
    SPLIT_GROUP = "split_group"

    @property
    def option(self) -> Option:
        return Option(self.value)


FORCED_KINDS = {
    Role.CATEGORICAL: "category",
    Role.NUMERIC: "number",
    Role.TEXT: "text",
    Role.EXPOSURE: "exposure",
    Role.OFFSET: "offset",
}
DIRECTIONS = {Role.INCREASING: 1, Role.DECREASING: -1}
NO_FEATURES = (Role.TARGET, Role.WEIGHT, Role.TEACHER, Role.QUERY)
WEIGHTS = (Role.WEIGHT, Role.EXPOSURE)
"""The roles whose values multiply to a row's weight in the loss."""
SLOPES = {Role.OFFSET: 1.0, Role.TREND: 0.0}
"""The slope of a column's linear path. A trend's is fitted once the rows have been split."""
MUST_BE_FEATURES = (*DIRECTIONS, *SLOPES, Role.EXPOSURE)
_SPLITS = (Role.SPLIT_TIME, Role.SPLIT_GROUP)
_COMPATIBLE = {
    *product([Role.NUMERIC], [*DIRECTIONS, Role.TREND]),
    *product(DIRECTIONS, [Role.TREND]),
}


@dataclass(frozen=True)
class Roles:
    """The names of the columns that have each role."""

    columns: dict[Role, list[str]]

    @classmethod
    def asked(cls, targets: Sequence[str], settings: Settings) -> "Roles":
        given = {role: getattr(settings, role.value, targets) for role in Role}
        return cls({r: [v] if isinstance(v, str) else list(v or ()) for r, v in given.items()})

    def found_in(self, header: list[str], where: str) -> "Roles":
        """Return the roles with each name as the table spells it. Refuse two that conflict."""
        found = Roles(
            {
                role: [header[find_column(name, header, where)] for name in names]
                for role, names in self.columns.items()
            }
        )
        for name in found.named(*Role):
            if found.targets.count(name) > 1:
                raise InputError(f"{Role.TARGET.option} names column {quoted(name)} twice.")
            for first, second in combinations(found.of(name), 2):
                is_split = (first in _SPLITS) != (second in _SPLITS) and first != Role.TARGET
                if not is_split and (first, second) not in _COMPATIBLE:
                    raise InputError(
                        f"Column {quoted(name)} is named by both {first.option} and "
                        f"{second.option}."
                    )
        return found

    def named(self, *roles: Role) -> list[str]:
        return [name for role in roles for name in self.columns[role]]

    def one(self, role: Role) -> str | None:
        return next(iter(self.columns[role]), None)

    def of(self, name: str) -> list[Role]:
        return [role for role, names in self.columns.items() if name in names]

    @property
    def targets(self) -> list[str]:
        return self.columns[Role.TARGET]

    @property
    def has_soft_targets(self) -> bool:
        return bool(self.columns[Role.TEACHER])
