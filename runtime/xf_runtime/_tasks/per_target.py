"""Options that take a value for every target, or [TARGET=]VALUE for one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from xf_runtime._base import InputError, quoted
from xf_runtime._tables import tidy_name


def as_items(given: Any) -> tuple[Any, ...]:
    """Return an option's values as the command line gives them, from one, a list or a mapping."""
    if isinstance(given, Mapping):
        return tuple(f"{target}={value}" for target, value in given.items())
    if isinstance(given, list | tuple):
        return tuple(given)
    return () if given is None else (given,)


@dataclass(frozen=True)
class PerTarget:
    shared: Any
    """The value that names no target, or None."""
    named: tuple[Any, ...]
    """For each target, the value that names it, or None."""

    @classmethod
    def read(cls, option: object, given: Any, targets: Sequence[str]) -> "PerTarget":
        values: dict[str | None, Any] = {}
        names = list(map(tidy_name, targets))
        for item in as_items(given):
            target, value = _split(item, names)
            if values.setdefault(target, value) != value:
                subject = "every target" if target is None else quoted(target)
                raise InputError(f"{option} gives two values for {subject}. Keep one.")
        return cls(values.get(None), tuple(map(values.get, names)))

    def of(self, index: int, *, takes_shared: bool = True) -> Any:
        """Return a target's value. One that the option does not suit takes no shared value."""
        value = self.named[index]
        return self.shared if value is None and takes_shared else value


def _split(item: Any, targets: Sequence[str]) -> tuple[str | None, Any]:
    """Return the target that an item names, if any, and its value. Either may contain "="."""
    if isinstance(item, str):
        for end in reversed([i for i, character in enumerate(item) if character == "="]):
            if (target := tidy_name(item[:end])) in targets:
                return target, item[end + 1 :].strip()
    return None, item
