"""From paths, folders and globs to files, each with its format and its folders' columns."""

import glob
import logging
import os
from collections.abc import Iterable
from itertools import takewhile
from os import PathLike
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

from xf_runtime._base import STANDARD_STREAM, InputError, files_under, local_path, read_bytes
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


def find_files(inputs: Iterable[str | PathLike[str]]) -> list[Path]:
    """The files that paths, folders and globs stand for, in order."""
    files: list[Path] = []
    for given in map(local_path, inputs):
        matches = [given] if given == STANDARD_STREAM or given.exists() else _expand(given)
        is_folder = [path != STANDARD_STREAM and path.is_dir() for path in matches]
        # A glob may match both a folder and the files in it.
        files += dict.fromkeys(
            file
            for path, has_many in zip(matches, is_folder, strict=True)
            for file in (_tables_in(path) if has_many else [path])
        )
    if not files:
        raise InputError("No input file holds a table.")
    _refuse_logged_tables(files)
    return files


def _expand(pattern: Path) -> list[Path]:
    matches = sorted(map(Path, glob.glob(str(pattern), recursive=True)))  # noqa: PTH207
    if not matches:
        raise InputError(f"{pattern}: no such file.")
    return [p for p in matches if not any(map(_is_marker, set(p.parts) - set(pattern.parts)))]


def _refuse_logged_tables(files: Iterable[Path], *folders: Path) -> None:
    """However they were named, a table's files are its rows only as its log selects them."""
    data_files = (path for path in files if format_of(path) == "parquet")
    for folder in {*folders, *(above for path in data_files for above in path.resolve().parents)}:
        for kind, is_there in (
            ("a Delta", os.path.isdir(folder / "_delta_log")),  # noqa: PTH112 (it never raises)
            ("a Hudi", os.path.isdir(folder / ".hoodie")),  # noqa: PTH112
            ("an Iceberg", any(folder.glob("metadata/*.metadata.json*"))),
        ):
            if is_there:
                raise InputError(
                    f"{folder} is {kind} table, whose files include deleted rows. Save it as "
                    "plain Parquet in another folder, or score it with xf_runtime.spark."
                )


def _tables_in(folder: Path) -> list[Path]:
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


def format_of(path: Path) -> str:
    suffix = suffixes(path)[0]
    if suffix in FORMATS:
        return FORMATS[suffix]
    return "parquet" if path != STANDARD_STREAM and _is_parquet(path) else "csv"


def partitions(path: Path) -> dict[str, str | None]:
    """Columns that Spark and Hive keep in the names of a file's folders, as in `year=2024/`."""
    folders = list(takewhile(lambda name: "=" in name, reversed(path.parent.parts)))
    if not folders:
        return {}
    from pyarrow import dataset

    nearest = {unquote(name.partition("=")[0]): name for name in reversed(folders)}
    keys = dataset.HivePartitioning(pa.schema(dict.fromkeys(nearest, pa.string())))
    return dict(dataset.get_partition_keys(keys.parse("/".join([*nearest.values(), "file"]))))
