"""Refusing, before any work, to write where an input or another output is."""

from collections.abc import Sequence
from itertools import combinations
from pathlib import Path, PurePath

from xf_runtime._base import STANDARD_STREAM, Database, InputError, Place, StorePath


def check_destinations(
    outputs: dict[str, Path | None],
    inputs: Sequence[Place],
    files: Sequence[Place],
    models: Sequence[Path],
) -> None:
    """Refuse an output that is an input, is inside one, or is another output.

    Args:
        outputs: by their flags.
        files: those that the `inputs` stand for.
    """
    named = {flag: path for flag, path in outputs.items() if path is not None}
    used = [*files, *models]
    used += [p for model in models for glob in ("model.*", "engines/*") for p in model.glob(glob)]
    for (first, path), (second, other) in combinations(named.items(), 2):
        if _identity(path) == _identity(other):
            raise InputError(f"{first} and {second} both name {other}.")
    for flag, path in named.items():
        if path == STANDARD_STREAM:
            raise InputError(f"{flag} needs a file's name.")
        for file in used if path.is_file() else ():
            if _is_same(path, file):
                raise InputError(f"{flag} names {file}, which is an input. Name another file.")
        for folder in (place for place in inputs if isinstance(place, Path)):
            if folder.is_dir() and _identity(path).is_relative_to(_identity(folder)):
                raise InputError(
                    f"{flag} is inside {folder}, which is an input, so the next run would read it."
                )


def _is_same(path: Path, other: Place) -> bool:
    if isinstance(other, Database):
        return other.file is not None and _is_same(path, other.file)
    if isinstance(path, StorePath) or isinstance(other, StorePath):
        return _identity(path) == _identity(other)
    return other.exists() and path.samefile(other)


def _identity(path: Path) -> PurePath:
    return path.identity if isinstance(path, StorePath) else path.resolve()
