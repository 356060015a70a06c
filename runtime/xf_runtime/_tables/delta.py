"""A Delta table's present rows, as its log selects them."""

import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

import pyarrow as pa

from xf_runtime._base import (
    InputError,
    ServiceError,
    StorePath,
    Timeouts,
    redacted,
    require_extra,
    require_version,
)
from xf_runtime._tables.batch import Batch, ReadOptions, Request, Source
from xf_runtime._tables.columnar import as_batches
from xf_runtime._tables.databases import identifier
from xf_runtime._tables.header import select_stored

_OUTAGE = r"status code: (?:5\d\d|429|408)|HTTP error|error sending request|timed out"


def read(path: Path, source: Source, request: Request, options: ReadOptions) -> Iterator[Batch]:
    path = path.parent  # `find_files` gives the folder of the log, which is inside the table's
    source.name = str(path)
    require_extra("delta", "deltalake", purpose=f"Reading the Delta table {path}")
    require_version("deltalake", "1.6.6", fault="can return deleted rows, and drop others")
    import deltalake

    if isinstance(path, StorePath):
        with path.reaching() as bucket:
            uri, settings = bucket.for_deltalake(quote(path.key))
        settings = settings | {"retry_timeout": f"{Timeouts.store}s"}
    else:
        uri, settings = path.resolve().as_uri(), {}
    try:
        table = deltalake.DeltaTable(uri, storage_options=settings)
        # Its SQL engine follows more of the protocol than its Arrow dataset does.
        engine = deltalake.QueryBuilder().register("rows", table)
        # If read in parallel, the files' rows would come in another order each time.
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
    except MemoryError:
        raise
    except (deltalake.exceptions.DeltaError, OSError, pa.ArrowException) as error:
        kind = ServiceError if re.search(_OUTAGE, str(error)) else InputError
        raise kind(f"The Delta table {path} cannot be read: {redacted(error)}") from None
