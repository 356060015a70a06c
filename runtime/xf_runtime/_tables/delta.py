"""A Delta table's present rows, as its log selects them."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from xf_runtime._base import InputError, StorePath, require_extra
from xf_runtime._tables.batch import Batch, ReadOptions, Request, Source
from xf_runtime._tables.columnar import as_batches
from xf_runtime._tables.database import identifier
from xf_runtime._tables.header import select_stored


def read(path: Path, source: Source, request: Request, options: ReadOptions) -> Iterator[Batch]:
    source.name = str(path := path.parent)
    uri = str(path) if isinstance(path, StorePath) else path.resolve().as_uri()
    require_extra("delta", "deltalake", purpose=f"Reading the Delta table {path}")
    import deltalake

    try:
        # Its SQL engine follows more of the protocol than its Arrow dataset does.
        engine = deltalake.QueryBuilder().register("rows", deltalake.DeltaTable(uri))
        # Read side by side, the files' rows would come in another order each time.
        engine.execute("SET datafusion.execution.target_partitions = 1").read_all()
        names = pa.RecordBatchReader.from_stream(
            engine.execute("SELECT * FROM rows LIMIT 0")
        ).schema.names
        chosen = {name: names[i] for name, i in select_stored(names, request, source).items()}
        listed = ", ".join(map(identifier, dict.fromkeys(chosen.values())))
        stream = pa.RecordBatchReader.from_stream(engine.execute(f"SELECT {listed} FROM rows"))
        # Many readers of a kept column would not know Arrow's views.
        plain = pa.schema(
            f.with_type(pa.string()) if f.type == pa.string_view() else f for f in stream.schema
        )
        yield from as_batches(stream.cast(plain), plain, chosen, source)
    except deltalake.exceptions.DeltaError as error:
        raise InputError(f"The Delta table {path} cannot be read: {error}") from error
