"""Parquet and Arrow IPC."""

from collections.abc import Generator, Iterable, Iterator, Mapping
from functools import partial, reduce
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from xf_runtime._base import StorePath, open_for_arrow
from xf_runtime._tables.batch import (
    Batch,
    ReadOptions,
    Request,
    Source,
    rows_per_batch,
    split_table,
)
from xf_runtime._tables.header import refuse_repeated_header, select_stored
from xf_runtime._tables.pandas_types import stored_index

_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


def read_parquet(
    path: Path, source: Source, request: Request, options: ReadOptions
) -> Iterator[Batch]:
    with open_for_arrow(path) as stream:
        is_remote = isinstance(path, StorePath)
        file = _open_parquet(stream, "us", is_remote)
        schema = file.schema_arrow
        source.stored_index = stored_index(schema)
        positions = select_stored(schema.names, request, source)
        columns = {name: schema.names[i] for name, i in positions.items()}
        stored = list(dict.fromkeys(columns.values()))
        int96 = [c.path for c in file.schema if c.physical_type == "INT96" and c.path in stored]
        if int96 and _has_nanoseconds(stream, int96):
            file = _open_parquet(stream, "ns", is_remote)
        read = partial(
            file.iter_batches,
            rows_per_batch(len(columns)),
            columns=stored,
            use_threads=options.is_parallel,
        )
        groups = ([i] for i in range(file.num_row_groups)) if is_remote else [None]
        pieces = chain.from_iterable(map(read, groups))
        n_rows = yield from as_batches(pieces, schema, columns, source)
        if n_rows != file.metadata.num_rows:
            raise EOFError(f"it gave {n_rows:,} of its {file.metadata.num_rows:,} rows")


def _open_parquet(stream: pa.NativeFile, int96_unit: str, is_remote: bool = False) -> Any:
    return pq.ParquetFile(
        stream,
        pre_buffer=is_remote,  # it holds all the row groups asked for, but takes few requests
        buffer_size=2**16,
        page_checksum_verification=True,
        coerce_int96_timestamp_unit=int96_unit,
    )


def _has_nanoseconds(stream: pa.NativeFile, columns: list[str]) -> bool:
    """Return whether INT96 columns need nanoseconds and have no year past 2262, where they wrap."""
    is_needed = False
    readings = (_open_parquet(stream, unit).iter_batches(columns=columns) for unit in ("us", "ns"))
    for pieces in zip(*readings, strict=True):
        coarse, fine = (
            np.array([c.cast(pa.int64()).fill_null(0) for c in p.columns]) for p in pieces
        )
        if (abs(coarse) > np.iinfo(np.int64).max // 1_000).any():
            return False
        is_needed |= bool((fine % 1_000).any())
    return is_needed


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
        yield from as_batches(pieces, reader.schema, columns, source)


def as_batches(
    pieces: Iterable[pa.RecordBatch],
    schema: pa.Schema,
    columns: Mapping[str, object],
    source: Source,
) -> Generator[Batch, None, int]:
    """Yield the chosen columns of record batches, then return the number of rows.

    `columns` maps each requested name to that column's name or position in the pieces.
    """
    n_rows = 0
    for piece in _or_empty(pieces, schema):
        chosen = piece.select(list(columns.values())).rename_columns(list(columns))
        _refuse_repeated_header(chosen, source, n_rows)
        yield from split_table(pa.Table.from_batches([chosen]), source, n_rows)
        n_rows += len(piece)
    return n_rows


def _refuse_repeated_header(piece: pa.RecordBatch, source: Source, first_row: int) -> None:
    """Refuse a repeated header from a CSV that was converted, which leaves every column as text."""
    names = [name for name in piece.schema.names if name not in source.stored_index]
    if len(names) > 2 and all(piece[n].type in (pa.string(), pa.large_string()) for n in names):
        is_header = reduce(pc.and_, (pc.equal(piece[name], name) for name in names))
        if (row := pc.index(is_header, True).as_py()) >= 0:
            refuse_repeated_header(names, names, f"{source.name}, row {first_row + row + 1}")


def _or_empty(pieces: Iterable[pa.RecordBatch], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    """Yield the pieces, or one empty piece if there are none: the output needs the column types."""
    is_empty = True
    for piece in pieces:
        is_empty = False
        yield piece
    if is_empty:
        yield pa.RecordBatch.from_pylist([], schema)
