"""Advice in the terms of the caller. Messages name a command's flags; Python has keywords."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_in_a_command = ContextVar("in_a_command", default=False)

_PHRASES = {
    "pass --task regression": "use ExcelFormerRegressor",
    "--from": "`init_model`",
    "pass --task multiclass": "use ExcelFormerClassifier",
    "--decimal . or --decimal ,": 'decimal="." or decimal=","',
    **{f"--{name}": f"{name}=True" for name in ("overwrite", "trt", "fused")},
}
_USERS_TEXT = r'"[^"]*"'
_COMMAND_LINE = r"\bxf-[a-z]+ .*?(?:\. |$)"
_FLAG = r"(?<![^\s(])--([a-z][a-z-]+)(?: (missing|int8|cuda|poisson|huber|tweedie)\b| (\d+))?"
_PATTERN = re.compile("|".join([_USERS_TEXT, _COMMAND_LINE, *map(re.escape, _PHRASES), _FLAG]))


@contextmanager
def worded_for_a_command() -> Iterator[None]:
    token = _in_a_command.set(True)
    try:
        yield
    finally:
        _in_a_command.reset(token)


def worded(message: str) -> str:
    """Outside a command, `--on-bad-value missing` becomes `on_bad_value="missing"`."""
    return message if _in_a_command.get() else _PATTERN.sub(_as_keyword, message)


def _as_keyword(found: re.Match[str]) -> str:
    flag, word, number = found.groups()
    if flag is None:
        return _PHRASES.get(found[0], found[0])
    keyword, value = flag.replace("-", "_"), f'"{word}"' if word else number
    return f"{keyword}={value}" if value else f"`{keyword}`"
