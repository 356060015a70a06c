"""Parquet and Arrow IPC."""

from collections.abc import Iterable, Iterator
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from xf_runtime._base import open_for_arrow
from xf_runtime._tables.batch import (
    Batch,
    ReadOptions,
    Request,
    Source,
    rows_per_batch,
    split_table,
)
from xf_runtime._tables.header import select_columns


def read_parquet(
    path: Path, source: Source, request: Request, options: ReadOptions
) -> Iterator[Batch]:
    # Pre-buffering would hold whole row groups in memory, however small the batches are.
    with open_for_arrow(path) as stream:
        file = pq.ParquetFile(
            stream, pre_buffer=False, buffer_size=2**16, page_checksum_verification=True
        )
        schema = file.schema_arrow
        partitions = {k: v for k, v in _partitions(path).items() if k not in schema.names}
        header = [*schema.names, *partitions]
        columns = {
            name: header[i] for name, i in select_columns(header, request, source.name).items()
        }
        stored = list(dict.fromkeys(name for name in columns.values() if name not in partitions))
        pieces = file.iter_batches(rows_per_batch(len(columns)), columns=stored, use_threads=False)

        def arrange(piece: pa.RecordBatch) -> pa.Table:
            return pa.table(
                {
                    name: pa.repeat(pa.scalar(partitions[key], pa.string()), len(piece))
                    if key in partitions
                    else piece[key]
                    for name, key in columns.items()
                }
            )

        yield from _numbered(map(arrange, _or_empty(pieces, schema)), source)


def _partitions(path: Path) -> dict[str, str | None]:
    """Columns that Spark and Hive keep in the names of a file's folders, as in `year=2024/`."""
    folders = list(takewhile(lambda name: "=" in name, reversed(path.parent.parts)))
    if not folders:
        return {}
    from pyarrow import dataset

    nearest = {unquote(name.partition("=")[0]): name for name in reversed(folders)}
    keys = dataset.HivePartitioning(pa.schema(dict.fromkeys(nearest, pa.string())))
    return dict(dataset.get_partition_keys(keys.parse("/".join([*nearest.values(), "file"]))))


def read_ipc(path: Path, source: Source, request: Request, options: ReadOptions) -> Iterator[Batch]:
    with open_for_arrow(path) as file:
        is_stream = file.read(6) != b"ARROW1"
        file.seek(0)
        if is_stream:
            pieces = reader = pa.ipc.open_stream(file)
        else:
            reader = pa.ipc.open_file(file)
            pieces = map(reader.get_batch, range(reader.num_record_batches))
        columns = select_columns(reader.schema.names, request, source.name)
        tables = (
            pa.table({name: piece.column(i) for name, i in columns.items()})
            for piece in _or_empty(pieces, reader.schema)
        )
        yield from _numbered(tables, source)


def _or_empty(pieces: Iterable[pa.RecordBatch], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    """A file with no rows still has columns, and the output needs their types."""
    is_empty = True
    for piece in pieces:
        is_empty = False
        yield piece
    if is_empty:
        yield pa.RecordBatch.from_pylist([], schema)


def _numbered(tables: Iterable[pa.Table], source: Source) -> Iterator[Batch]:
    n_rows = 0
    for table in tables:
        yield from split_table(table, source, n_rows)
        n_rows += len(table)
