"""From paths, folders and globs to files, each with its format and its folders' columns."""

import glob
import logging
from collections.abc import Iterable
from contextlib import suppress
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
    files_under,
    place_of,
    read_bytes,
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


def find_files(inputs: Iterable[str | PathLike[str] | Database]) -> list[Place]:
    """The files that paths, folders and globs stand for, in order. Other tables are themselves."""
    found: list[Place] = []
    for given in map(place_of, inputs):
        if isinstance(given, Database):
            found.append(given)
            continue
        matches = (
            {given: _is_folder(given)}
            if given == STANDARD_STREAM or given.exists()
            else _expand(given)
        )
        # A glob may match both a folder and the files in it.
        files = dict.fromkeys(
            file
            for path, is_folder in matches.items()
            for file in (_tables_in(path) if is_folder else [path])
        )
        _refuse_logged_tables(files)
        found += files
    if not found:
        raise InputError("No input file holds a table.")
    return found


def _is_folder(path: Path) -> bool:
    return path != STANDARD_STREAM and path.is_dir()


def _expand(pattern: Path) -> dict[Path, bool]:
    """Each match, and whether it is a folder."""
    if isinstance(pattern, StorePath):
        bucket = StorePath(*pattern.parts[:2])
        matches: list[Path] = (
            sorted(bucket.glob("/".join(pattern.parts[2:]))) if bucket.exists() else []
        )
    else:
        matches = sorted(map(Path, glob.glob(str(pattern), recursive=True)))  # noqa: PTH207
    if not matches:
        raise InputError(f"{pattern}: no such file.")
    wanted = (p for p in matches if not any(map(_is_marker, set(p.parts) - set(pattern.parts))))
    return {path: _is_folder(path) for path in wanted}


def _refuse_logged_tables(files: Iterable[Path], *folders: Path) -> None:
    """However they were named, a table's files are its rows only as its log selects them."""
    data_files = (path for path in files if format_of(path) == "parquet")
    elsewhere = "Save it as plain Parquet in another folder, or score it with xf_runtime.spark."
    for folder in {*folders, *(above for path in data_files for above in path.resolve().parents)}:
        for kind, marker, remedy in (
            ("a Delta", _DELTA_LOG, "Name that folder itself, and its log will be followed."),
            ("a Hudi", ".hoodie", elsewhere),
            ("an Iceberg", "metadata/*.metadata.json*", elsewhere),
        ):
            if _holds(folder, marker):
                raise InputError(
                    f"{folder} is {kind} table, whose files include deleted rows. {remedy}"
                )


def _holds(folder: Path, pattern: str) -> bool:
    with suppress(OSError, InputError):  # a folder above the files may be closed to us
        return any(folder.glob(pattern)) if "*" in pattern else (folder / pattern).is_dir()
    return False


def _tables_in(folder: Path) -> list[Path]:
    if _holds(folder, _DELTA_LOG):
        return [folder / _DELTA_LOG]
    files = [
        p for p in files_under(folder) if not any(map(_is_marker, p.relative_to(folder).parts))
    ]
    _refuse_logged_tables(files, folder)
    # Hive names its Parquet files with no suffix. Passing over one would lose its rows in silence.
    tables = [path for path in files if suffixes(path)[0] in FORMATS or _is_parquet(path)]
    if not tables:
        raise InputError(f"{folder} holds no table files.")
    if len({format_of(path) for path in tables}) > 1:
        raise InputError(
            f"{folder} holds tables in several formats. Name the files, as in '{folder}/*.parquet'."
        )
    if others := sorted(set(files) - set(tables)):
        logger.warning(
            "Passed over %d files not named as tables, such as %s.", len(others), others[0]
        )
    return tables


def _is_marker(name: str) -> bool:
    """`_SUCCESS`, checksums, unfinished outputs and Excel's lock files."""
    return name.startswith(("_", ".", "~$")) and "=" not in name


def _is_parquet(path: Path) -> bool:
    return path.is_file() and read_bytes(path, 4) == b"PAR1"


def format_of(path: Place) -> str:
    if isinstance(path, Database):
        return "database"
    suffix = suffixes(path)[0]
    if path.name == _DELTA_LOG:  # which stands for its table
        return "delta"
    if suffix in FORMATS:
        return FORMATS[suffix]
    return "parquet" if path != STANDARD_STREAM and _is_parquet(path) else "csv"


def partitions(path: Place) -> dict[str, str | None]:
    """Columns that Spark and Hive keep in the names of a file's folders, as in `year=2024/`."""
    above = () if isinstance(path, Database) else path.parent.parts
    folders = list(takewhile(lambda name: "=" in name, reversed(above)))
    if not folders:
        return {}
    from pyarrow import dataset

    nearest = {unquote(name.partition("=")[0]): name for name in reversed(folders)}
    keys = dataset.HivePartitioning(pa.schema(dict.fromkeys(nearest, pa.string())))
    return dict(dataset.get_partition_keys(keys.parse("/".join([*nearest.values(), "file"]))))
