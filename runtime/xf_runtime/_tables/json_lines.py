"""JSON Lines: one object for each row.

The file is read twice. The first pass finds every key and the type that holds all its values, so
that neither depends on what the first rows happen to contain.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from xf_runtime._base import MAX_COLUMNS, MAX_ROW_BYTES, InputError
from xf_runtime._tables.batch import Batch, ReadOptions, Request, Source, rows_per_batch
from xf_runtime._tables.header import select_stored
from xf_runtime._tables.objects import cell_kind, common_type, to_array
from xf_runtime._tables.streams import open_text

_Line = tuple[int, dict[str, Any], int]  # its number, its object and its length
_MOST_CHARACTERS = 2**21


def read(path: Path, source: Source, request: Request, options: ReadOptions) -> Iterator[Batch]:
    if not path.is_file():
        raise InputError(f"{path} is a pipe, and JSON Lines is read twice. Save it to a file.")
    kinds: dict[str, set[str | None]] = {}
    for _, row, _ in _objects(path, source, options):
        for key, value in row.items():
            kinds.setdefault(key, set()).add(cell_kind(value))
        if len(kinds) > MAX_COLUMNS:
            break
    keys = list(kinds or request.names)  # with no rows there are no keys, and none is missing
    columns = {name: keys[i] for name, i in select_stored(keys, request, source).items()}
    types = {key: common_type(kinds.get(key, ())) for key in columns.values()}

    n_rows = 0
    for chunk in _chunks(_objects(path, source, options), rows_per_batch(4 * len(keys))):
        arrays = {
            name: to_array([row.get(key) for _, row, _ in chunk], types[key])
            for name, key in columns.items()
        }
        yield Batch(pa.table(arrays), source, n_rows, [line for line, _, _ in chunk].__getitem__)
        n_rows += len(chunk)


def _chunks(objects: Iterator[_Line], most_rows: int) -> Iterator[list[_Line]]:
    """Yield at least one chunk of lines, bounded in rows and in characters.

    Characters are bounded because parsed objects take many times the memory of their text.
    """
    chunk: list[_Line] = []
    length = 0
    for line in objects:
        if len(chunk) == most_rows or length > _MOST_CHARACTERS:
            yield chunk
            chunk, length = [], 0
        chunk.append(line)
        length += line[2]
    yield chunk


def _objects(path: Path, source: Source, options: ReadOptions) -> Iterator[_Line]:
    with open_text(path, source.name, options.encoding) as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_ROW_BYTES), ""), start=1):
            text = line.removeprefix("\ufeff").strip()
            if not text:
                continue
            try:
                row = json.loads(text)
            except (ValueError, RecursionError):
                row = None
            if not isinstance(row, dict):
                raise InputError(
                    f"{source.name}, line {number}: not a whole JSON object. JSON Lines has one "
                    f"object on each line, of at most {MAX_ROW_BYTES // 2**20} MiB."
                )
            yield number, row, len(text)
