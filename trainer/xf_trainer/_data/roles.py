"""Which column each option names, as the table spells it."""

from dataclasses import dataclass
from itertools import combinations

from xf_runtime._base import InputError, quoted
from xf_runtime._tables import find_column
from xf_trainer._settings import COLUMN_LISTS, SINGLE_COLUMNS, Settings

_GO_TOGETHER = ({"--numeric", "--increasing"}, {"--numeric", "--decreasing"})
_SPLITS = ("--split-time", "--split-group")
_NO_FEATURES = ("--target", "--weight", "--teacher-column")


@dataclass(frozen=True)
class Roles:
    columns: dict[str, list[str]]
    """By the option's flag."""

    @classmethod
    def asked(cls, target: str, settings: Settings) -> "Roles":
        given = {name: getattr(settings, name) for name in COLUMN_LISTS}
        given |= {name: [getattr(settings, name)] for name in SINGLE_COLUMNS}
        columns = {
            f"--{name.replace('_', '-')}": [own for own in names if own is not None]
            for name, names in given.items()
        }
        return cls({"--target": [target]} | columns)

    def found_in(self, header: list[str], where: str) -> "Roles":
        found = Roles(
            {
                flag: [header[find_column(name, header, where)] for name in names]
                for flag, names in self.columns.items()
            }
        )
        for name in found.named(*found.columns):
            for first, second in combinations(found.flags(name), 2):
                is_split = (first in _SPLITS) != (second in _SPLITS) and first != "--target"
                if {first, second} not in _GO_TOGETHER and not is_split:
                    raise InputError(
                        f"Column {quoted(name)} is named by both {first} and {second}."
                    )
        return found

    def named(self, *flags: str) -> list[str]:
        return [name for flag in flags for name in self.columns[flag]]

    def one(self, flag: str) -> str | None:
        return next(iter(self.columns[flag]), None)

    def flags(self, name: str) -> list[str]:
        return [flag for flag, names in self.columns.items() if name in names]

    @property
    def target(self) -> str:
        return self.columns["--target"][0]

    @property
    def not_features(self) -> list[str]:
        return self.named(*_NO_FEATURES)

    @property
    def for_splits(self) -> list[str]:
        return self.named(*_SPLITS)
