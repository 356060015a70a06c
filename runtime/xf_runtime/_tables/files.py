"""The one way in for files: paths, folders and globs to batches."""

import glob
import importlib
import logging
from collections.abc import Iterable, Iterator
from os import PathLike
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from xf_runtime._base import MAX_CELL_BYTES, STANDARD_STREAM, InputError, files_under, read_bytes
from xf_runtime._tables.batch import Batch, ReadOptions, Request, Source
from xf_runtime._tables.streams import READ_ERRORS, suffixes

logger = logging.getLogger(__name__)

FORMATS = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt"), "csv"),
    **dict.fromkeys((".parquet", ".pq", ".parq"), "parquet"),
    **dict.fromkeys((".arrow", ".arrows", ".feather", ".ipc"), "arrow"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "jsonl"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), "xlsx"),
}
TEXT_FORMATS = ("csv", "jsonl")
# Imported on first use: a job that reads CSV should not wait for Parquet's libraries to load.
_READERS = {
    "csv": ("delimited", "read"),
    "parquet": ("columnar", "read_parquet"),
    "arrow": ("columnar", "read_ipc"),
    "jsonl": ("json_lines", "read"),
    "xlsx": ("workbook", "read"),
}


def find_files(inputs: Iterable[str | PathLike[str]]) -> list[Path]:
    """The files that paths, folders and globs stand for, in order."""
    files: list[Path] = []
    for given in map(Path, inputs):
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
    return files


def _expand(pattern: Path) -> list[Path]:
    matches = sorted(map(Path, glob.glob(str(pattern), recursive=True)))  # noqa: PTH207
    if not matches:
        raise InputError(f"{pattern}: no such file.")
    return [p for p in matches if not any(map(_is_marker, set(p.parts) - set(pattern.parts)))]


def _tables_in(folder: Path) -> list[Path]:
    if any((folder / log).is_dir() for log in ("_delta_log", ".hoodie")):
        raise InputError(
            f"{folder} is a Delta or Hudi table, whose files include deleted rows. Save it as "
            "plain Parquet, or score it with xf_runtime.spark."
        )
    files = [
        p for p in files_under(folder) if not any(map(_is_marker, p.relative_to(folder).parts))
    ]
    # Hive names its Parquet files with no suffix. Passing over one would lose its rows in silence.
    tables = [path for path in files if suffixes(path)[0] in FORMATS or _is_parquet(path)]
    if not tables:
        raise InputError(f"{folder} holds no table files.")
    if len({_format_of(path) for path in tables}) > 1:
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


def _format_of(path: Path) -> str:
    suffix = suffixes(path)[0]
    if suffix in FORMATS:
        return FORMATS[suffix]
    return "parquet" if path != STANDARD_STREAM and _is_parquet(path) else "csv"


def read_files(files: Iterable[Path], request: Request, options: ReadOptions) -> Iterator[Batch]:
    """Each file gives at least one batch, whose columns bear the requested names."""
    for path in files:
        name = "standard input" if path == STANDARD_STREAM else str(path)
        source = Source(name, options.decimal, options.date_format)
        try:
            module, function = _READERS[_format_of(path)]
            read = getattr(importlib.import_module(f"{__package__}.{module}"), function)
            for batch in read(path, source, request, options):
                check_cell_sizes(batch)
                yield batch
        except READ_ERRORS as error:
            if isinstance(error, PermissionError):
                raise InputError(f"{name} cannot be read: permission denied.") from error
            raise InputError(
                f"{name} is damaged, truncated, or not in the format that its name says: "
                f"{str(error).splitlines()[0] if str(error) else type(error).__name__}"
            ) from error
        if source.empty_rows:
            logger.warning("%s: passed over %d empty rows.", name, source.empty_rows)


def check_cell_sizes(batch: Batch) -> None:
    for name, column in zip(batch.table.column_names, batch.table.columns, strict=True):
        is_text = pa.types.is_string(column.type) or pa.types.is_large_string(column.type)
        if is_text and column.nbytes > MAX_CELL_BYTES:
            row = pc.index(pc.greater(pc.binary_length(column), MAX_CELL_BYTES), True).as_py()
            if row >= 0:
                raise InputError(
                    f"{batch.place(row, name)}: the cell is past the limit of "
                    f"{MAX_CELL_BYTES // 2**20} MiB. Shorten it, or remove the column."
                )
