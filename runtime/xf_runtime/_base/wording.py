"""Options that a message names, kept as data until it is known who reads the message.

A message is written as f"Fix it, or pass {opt.on_bad_value('missing')}." A command then shows
`--on-bad-value missing`, and Python `on_bad_value="missing"`.
"""

import ast
import re
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass

_MARK = "\ufdd0"  # Unicode reserves it for a program's internal use


@dataclass(frozen=True)
class Option:
    """A setting by its name in Python, perhaps with the value to give it."""

    name: str
    value: str | int | bool | None = None

    def __call__(self, value: str | int | bool) -> "Option":
        return Option(self.name, value)

    def __str__(self) -> str:
        return f"{_MARK}{(self.name, self.value)!r}{_MARK}"


class _Options:
    def __getattr__(self, name: str) -> Option:
        return Option(name)


opt = _Options()
Wording = Callable[[Option], str]


def as_flag(option: Option) -> str:
    """Return an option as it is typed on a command line."""
    flag = "--from" if option.name == "init_model" else f"--{option.name.replace('_', '-')}"
    return flag if option.value is None or option.value is True else f"{flag} {option.value}"


def as_keyword(option: Option) -> str:
    """Return an option as it is passed in Python."""
    if option.value is None:
        return f"`{option.name}`"
    value = f'"{option.value}"' if isinstance(option.value, str) else option.value
    return f"{option.name}={value}"


current_wording = ContextVar[Wording]("wording", default=as_keyword)


def message_parts(template: str) -> list[str | Option]:
    """Split a message into its text and the options that were formatted into it."""
    pieces = re.split(rf"{_MARK}(\('\w+', [^{_MARK}]+\)){_MARK}", template)
    return [Option(*ast.literal_eval(p)) if i % 2 else p for i, p in enumerate(pieces)]


def worded(template: str, wording: Wording | None = None) -> str:
    """Return a message with its options spelled out, by default for the present caller."""
    spell = wording or current_wording.get()
    return "".join(p if isinstance(p, str) else spell(p) for p in message_parts(template))
