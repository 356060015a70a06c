"""Finding a table's header, and the wanted columns in it."""

import difflib
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

from xf_runtime._base import MAX_COLUMNS, InputError, listed, quoted
from xf_runtime._tables.batch import Request, Source

_MOST_LISTED = 8


def tidy_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip().removeprefix("\ufeff")


def _folded(name: str) -> str:
    return tidy_name(name).strip('"').casefold()


def header_score(cells: Sequence[str], names: Sequence[str]) -> tuple[int, bool, int, int]:
    """Return a score that is higher for a row more like a header. Of equals, the first row wins."""
    found = {_folded(cell) for cell in cells} & {_folded(name) for name in names}
    n_filled = sum(bool(cell.strip()) for cell in cells)
    is_title = n_filled <= 1
    # The first cell is not counted at the end: pandas leaves it blank, above its index.
    return len(found), not is_title, len(cells), n_filled - bool("".join(cells[:1]).strip())


def find_column(name: str, header: Sequence[str], where: str) -> int:
    """Return the position of one column in `header`."""
    return select_columns(header, Request([name]), where)[name]


def select_stored(header: Sequence[str], request: Request, source: Source) -> dict[str, int]:
    """Return the position of each requested column that a file stores.

    Requested partition columns, which are in its folders' names, are noted in `source` instead.
    """
    in_file = set(map(tidy_name, header)) if source.partitions else set()
    folders = [name for name in source.partitions if name not in in_file]
    chosen = select_columns([*header, *folders], request, source.name)
    source.from_partitions = {
        name: source.partitions[folders[i - len(header)]]
        for name, i in chosen.items()
        if i >= len(header)
    }
    read = set(chosen.values())
    source.unread = [tidy_name(cell) for i, cell in enumerate(header) if cell and i not in read]
    # Rows cannot be counted without a column.
    return {name: i for name, i in chosen.items() if i < len(header)} or {"": 0}


def rival_keys(keys: Sequence[Any], rows: Sequence[Mapping[Any, Any]]) -> str | None:
    """Return, for a message, two keys that match one name and never share a row, or else None.

    Read as two columns, each would have missing values.
    """
    seen: dict[str, Any] = {}
    for key in keys:
        first = seen.setdefault(_folded(str(key)), key)
        if first != key and not any(first in row and key in row for row in rows):
            return f"{quoted(first)} and {quoted(key)}"
    return None


def refuse_repeated_header(cells: Sequence[str], header: Sequence[str], where: str) -> None:
    named = [pair for pair in zip(cells, header, strict=False) if pair[1]]  # not pandas' index
    found = sorted(_folded(cell) for cell, _ in named)
    if len(named) > 1 and found == sorted(_folded(name) for _, name in named):
        raise InputError(
            f"{where} repeats the header, as when tables are joined end to end. Remove it if the "
            "columns are in the same order, or give the tables as separate files."
        )


def select_columns(header: Sequence[str], request: Request, where: str) -> dict[str, int]:
    """Return the position in `header` of each column to read, by the name it will be given."""
    if len(header) > MAX_COLUMNS:
        raise InputError(
            f"{where} has {len(header):,} columns, past the limit of {MAX_COLUMNS:,}. "
            "Save only the columns that you need."
        )
    if request.optional:
        present = set(map(_folded, header))
        names = [*request.names, *(name for name in request.optional if _folded(name) in present)]
        request = replace(request, names=list(dict.fromkeys(names)), optional=())
    if not request.with_others:  # a fast path for exact names, since one-row calls must be quick
        positions = {cell: i for i, cell in enumerate(header)}
        if _is_tidy(tuple(header)) and positions.keys() >= set(request.names):
            return {name: positions[name] for name in request.names}
    # A blank gets the name that pandas would give it.
    tidied = [tidy_name(cell) or f"Unnamed: {i}" for i, cell in enumerate(header)]
    exact = _positions(tidied)
    # A column that one name matches exactly is not also a near match for another name.
    claimed = {tidy_name(name) for name in request.names if name not in request.only_kept}
    chosen, missing = {}, []
    loose = None
    for name in request.names:
        matches = exact.get(tidy_name(name))
        if matches is None:
            loose = loose or _positions([_folded(cell) for cell in header])
            matches = [i for i in loose.get(_folded(name), []) if tidied[i] not in claimed]
        if len(matches) > 1:
            raise _duplicated(name, matches, where)
        if matches:
            chosen[name] = matches[0]
        else:
            missing.append(name)
    if missing:
        raise _missing(missing, [cell for cell in tidied if cell not in claimed], tidied, where)
    if not request.with_others:
        return chosen

    for name, count in Counter(tidied).items():
        if count > 1:
            raise _duplicated(name, exact[name], where)
    return {name: i for i, name in enumerate(tidied)}


@lru_cache(maxsize=16)
def _is_tidy(header: tuple[str, ...]) -> bool:
    return len(set(header)) == len(header) and all(
        cell and tidy_name(cell) == cell for cell in header
    )


def _positions(names: Sequence[str]) -> dict[str, list[int]]:
    positions: dict[str, list[int]] = {}
    for i, name in enumerate(names):
        positions.setdefault(name, []).append(i)
    return positions


def _duplicated(name: str, positions: list[int], where: str) -> InputError:
    numbers = ", ".join(str(i + 1) for i in positions[:_MOST_LISTED])
    return InputError(
        f"{where}: column {quoted(name)} is duplicated, at positions {numbers}. "
        "Rename or remove all but one."
    )


def _missing(names: list[str], spare: list[str], header: list[str], where: str) -> InputError:
    candidates = {_folded(cell): cell for cell in spare}

    def with_nearest(name: str) -> str:
        nearest = difflib.get_close_matches(_folded(name), candidates, n=1, cutoff=0.5)
        return quoted(name) + (f" (nearest: {quoted(candidates[nearest[0]])})" if nearest else "")

    noun = "column" if len(names) == 1 else "columns"
    present = listed(header, _MOST_LISTED, lambda cell: quoted(cell, 30))
    return InputError(
        f"{where}: missing {noun} {listed(names, _MOST_LISTED, with_nearest)}. "
        f"It has {present or 'no columns'}."
    )
