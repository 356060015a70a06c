"""Parquet and Arrow IPC."""

from collections.abc import Generator, Iterable, Iterator, Mapping
from pathlib import Path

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
from xf_runtime._tables.header import select_stored
from xf_runtime._tables.pandas_types import stored_index

_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


def read_parquet(
    path: Path, source: Source, request: Request, options: ReadOptions
) -> Iterator[Batch]:
    with open_for_arrow(path) as stream:
        file = pq.ParquetFile(
            stream,
            pre_buffer=False,  # which would hold whole row groups, however small the batches are
            buffer_size=2**16,
            page_checksum_verification=True,
            coerce_int96_timestamp_unit="us",  # nanoseconds wrap round after the year 2262
        )
        schema = file.schema_arrow
        source.stored_index = stored_index(schema)
        columns = {
            n: schema.names[i] for n, i in select_stored(schema.names, request, source).items()
        }
        stored = list(dict.fromkeys(columns.values()))
        pieces = file.iter_batches(rows_per_batch(len(columns)), columns=stored, use_threads=False)
        n_rows = yield from _batches(pieces, schema, columns, source)
        if n_rows != file.metadata.num_rows:
            raise EOFError(f"it gave {n_rows:,} of its {file.metadata.num_rows:,} rows")


def read_ipc(path: Path, source: Source, request: Request, options: ReadOptions) -> Iterator[Batch]:
    with open_for_arrow(path) as file:
        if file.read(6) == b"ARROW1":
            reader = pa.ipc.open_file(file)
            pieces = map(reader.get_batch, range(reader.num_record_batches))
        else:
            file.seek(max(file.size() - len(_END_OF_STREAM), 0))
            if file.read() != _END_OF_STREAM:  # Arrow takes a cut between batches for the end
                raise EOFError("it lacks the mark that ends an Arrow stream")
            file.seek(0)
            pieces = reader = pa.ipc.open_stream(file)
        source.stored_index = stored_index(reader.schema)
        columns = select_stored(reader.schema.names, request, source)
        yield from _batches(pieces, reader.schema, columns, source)


def _batches(
    pieces: Iterable[pa.RecordBatch],
    schema: pa.Schema,
    columns: Mapping[str, object],
    source: Source,
) -> Generator[Batch, None, int]:
    """`columns` gives each one's name or position in the pieces. Returns the number of rows."""
    n_rows = 0
    for piece in _or_empty(pieces, schema):
        chosen = piece.select(list(columns.values())).rename_columns(list(columns))
        yield from split_table(pa.Table.from_batches([chosen]), source, n_rows)
        n_rows += len(piece)
    return n_rows


def _or_empty(pieces: Iterable[pa.RecordBatch], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    """A file with no rows still has columns, and the output needs their types."""
    is_empty = True
    for piece in pieces:
        is_empty = False
        yield piece
    if is_empty:
        yield pa.RecordBatch.from_pylist([], schema)
