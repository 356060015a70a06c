"""From paths, folders and globs to files, each with its format and its folders' columns."""

import glob
import logging
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import takewhile
from os import PathLike
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

from xf_runtime._base import (
    STANDARD_STREAM,
    Database,
    InputError,
    Place,
    StorePath,
    files_in,
    files_under,
    fingerprint,
    place_of,
    read_bytes,
    remembering_listings,
)
from xf_runtime._tables.streams import suffixes

logger = logging.getLogger(__name__)

FORMATS = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt"), "csv"),
    **dict.fromkeys((".parquet", ".pq", ".parq"), "parquet"),
    **dict.fromkeys((".arrow", ".arrows", ".feather", ".ipc"), "arrow"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "jsonl"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), "xlsx"),
}
TEXT_FORMATS = ("csv", "jsonl")
_DELTA_LOG = "_delta_log"
_ELSEWHERE = "Save it as plain Parquet in another folder, or score it with xf_runtime.spark."
# Tables whose log says which of their files count: the log's folder, its files, and what to do.
_LOGGED_TABLES = {
    "a Delta": (_DELTA_LOG, "*", "Name that folder itself, and its log will be followed."),
    "a Hudi": (".hoodie", "*", _ELSEWHERE),
    "an Iceberg": ("metadata", "*.metadata.json*", _ELSEWHERE),
}


@remembering_listings()
def find_files(inputs: Iterable[str | PathLike[str] | Database]) -> list[Place]:
    """Return the files that paths, folders and globs stand for, in order.

    A database, or standard input, stands for itself.
    """
    found: list[Place] = []
    for given in map(place_of, inputs):
        if isinstance(given, Database) or given == STANDARD_STREAM:
            found.append(given)
            continue
        matches = _expand(given)
        folders = [path for path, is_folder in matches.items() if is_folder]
        tables = {folder: _tables_in(folder) for folder in folders}
        # A glob may match both a folder and the files in it.
        files = dict.fromkeys(file for path in matches for file in tables.get(path, [path]))
        _refuse_logged_tables(
            {above for path in files if format_of(path) == "parquet" for above in _above(path)}
        )
        found += files
    if not found:
        raise InputError("No input file holds a table.")
    return found


def _expand(pattern: Path) -> dict[Path, bool]:
    """Return each match, and whether it is a folder. A path that exists is no glob."""
    if (is_folder := pattern.is_dir()) or pattern.exists():
        return {pattern: is_folder}
    if isinstance(pattern, StorePath):
        matches: list[Path] = sorted(StorePath(*pattern.parts[:2]).glob(pattern.key or "*"))
    else:
        matches = sorted(map(Path, glob.glob(str(pattern), recursive=True)))  # noqa: PTH207
    if not matches:
        raise InputError(f"{pattern}: no such file.")
    wanted = (p for p in matches if not any(map(_is_marker, set(p.parts) - set(pattern.parts))))
    return {path: path.is_dir() for path in wanted}


def _above(path: Path) -> Sequence[Path]:
    """Return the folders that hold a file. In a store, the last is its bucket."""
    parents = path.resolve().parents
    return parents[: len(path.parts) - 2] if isinstance(path, StorePath) else parents


def _refuse_logged_tables(folders: Iterable[Path]) -> None:
    """Refuse any folder that is a Delta, Hudi or Iceberg table, however its files were named.

    Only such a table's log says which of the rows in its files are current.
    """
    for folder in sorted(folders, reverse=True):
        for kind, (log, pattern, remedy) in _LOGGED_TABLES.items():
            if _holds(folder / log, pattern):
                raise InputError(
                    f"{folder} is {kind} table, whose files include deleted rows. {remedy}"
                )


def _holds(folder: Path, pattern: str) -> bool:
    with suppress(OSError, InputError):  # a folder above the files may be closed to us
        if pattern == "*" and not isinstance(folder, StorePath):
            return folder.is_dir()
        return bool(files_in(folder, pattern))
    return False


def _tables_in(folder: Path) -> list[Path]:
    if _holds(folder / _DELTA_LOG, "*"):
        return [folder / _DELTA_LOG]
    files = [
        p for p in files_under(folder) if not any(map(_is_marker, p.relative_to(folder).parts))
    ]
    _refuse_logged_tables([folder])
    # Hive names its Parquet files with no suffix. Passing over one would lose its rows in silence.
    tables = [path for path in files if suffixes(path)[0] in FORMATS or _is_parquet(path)]
    if not tables:
        raise InputError(f"{folder} holds no table files.")
    if len({format_of(path) for path in tables}) > 1:
        _refuse_logged_tables({above for path in tables for above in _above(path)})
        raise InputError(
            f"{folder} holds tables in several formats. Name the files, as in '{folder}/*.parquet'."
        )
    if others := sorted(set(files) - set(tables)):
        logger.warning(
            "Passed over %d files not named as tables, such as %s.", len(others), others[0]
        )
    return tables


def _is_marker(name: str) -> bool:
    """Return whether a name is that of `_SUCCESS`, a checksum, a draft or an Excel lock file."""
    return name.startswith(("_", ".", "~$")) and "=" not in name


def _is_parquet(path: Path) -> bool:
    return path.is_file() and _starts_as_parquet(path, fingerprint(path, as_listed=True))


@lru_cache(maxsize=2**16)
def _starts_as_parquet(path: Path, version: object) -> bool:
    """Read a file's first bytes once for each version of it, since in a store that is a request."""
    return read_bytes(path, 4) == b"PAR1"


def format_of(path: Place) -> str:
    if isinstance(path, Database):
        return "database"
    suffix = suffixes(path)[0]
    if path.name == _DELTA_LOG:  # the log stands for its table
        return "delta"
    if suffix in FORMATS:
        return FORMATS[suffix]
    return "parquet" if path != STANDARD_STREAM and _is_parquet(path) else "csv"


def partitions(path: Place) -> dict[str, str | None]:
    """Return the columns that Spark and Hive keep in a file's folder names, as in `year=2024/`."""
    above = () if isinstance(path, Database) else path.parent.parts
    folders = list(takewhile(lambda name: "=" in name, reversed(above)))
    if not folders:
        return {}
    from pyarrow import dataset

    nearest = {unquote(name.partition("=")[0]): name for name in reversed(folders)}
    keys = dataset.HivePartitioning(pa.schema(dict.fromkeys(nearest, pa.string())))
    return dict(dataset.get_partition_keys(keys.parse("/".join([*nearest.values(), "file"]))))
