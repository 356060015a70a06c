"""Scoring a Spark dataframe, on its executors."""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import pyarrow as pa

from xf_runtime._base import require_extra
from xf_runtime._format import Bundle
from xf_runtime._scoring import Explaining, Predictor, ScoringOptions, check_keep, result_fields
from xf_runtime._tables import ReadOptions, Request, select_columns

__all__ = ["score"]

# A Python worker outlives its tasks, and keeps the last few models that it was asked for.
_MOST_LOADED = 4
_loaded: dict[tuple[str, ScoringOptions], Predictor] = {}
_loading = threading.Lock()


def score(
    dataframe: Any,
    model: str | PathLike[str],
    keep: Sequence[str] = (),
    *,
    backend: str = "auto",
    precision: str | None = None,
    on_bad_value: str = "error",
    date_format: str | None = None,
    decimal: str | None = None,
    threshold: float | None = None,
    **explaining: Any,
) -> Any:
    """A dataframe of the kept columns, `prediction`, and `probability_<label>` for each class.

    `model` is read on the driver and broadcast, so executors need no access to its path. They do
    need excelformer and a backend. The other arguments are those of `Predictor.load` and
    `Predictor.score`.
    """
    require_extra("spark", "pyspark", purpose="Scoring on Spark")
    from pyspark.sql.pandas.types import from_arrow_type
    from pyspark.sql.types import StructField, StructType

    options = ScoringOptions(
        backend=backend,
        precision=precision,
        on_bad_value=on_bad_value,
        threshold=threshold,
        reading=ReadOptions(date_format=date_format, decimal=decimal),
    )
    bundle = Bundle.read(Path(model), backend, precision)
    schema, asked = options.applied_to(bundle.graph.card.schema), Explaining(**explaining)
    keep = check_keep(keep, schema, asked)
    # On the driver, so that a missing column fails at once, and only needed ones are sent.
    positions = select_columns(
        dataframe.columns, Request.keeping(schema.names, keep), "the dataframe"
    )
    # By position, under plain names: Spark would take a dot in a name for a path.
    renamed = dataframe.toDF(*(f"c{i}" for i in range(len(dataframe.columns))))
    needed = renamed.select([f"c{i}" for i in positions.values()])
    names = list(positions)

    types = [dataframe.schema[positions[name]].dataType for name in keep]
    added = result_fields(schema, asked)
    types += map(from_arrow_type, added.types)
    result = StructType(list(map(StructField, [*keep, *added.names], types)))

    shared = dataframe.sparkSession.sparkContext.broadcast(bundle)
    identity = bundle.graph.sha256 + repr([engine.record for engine in bundle.engines.values()])

    def score_partition(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        tables = (batch.rename_columns(names) for batch in batches)
        for scored in _predictor(identity, shared, options).score_batches(
            tables, keep, **explaining
        ):
            yield from scored.to_batches()

    return needed.mapInArrow(score_partition, result)


def _predictor(identity: str, shared: Any, options: ScoringOptions) -> Predictor:
    """This worker's predictor, on the cores and the GPU that Spark gave the task."""
    from pyspark import TaskContext

    task = TaskContext.get()
    gpu = task.resources().get("gpu")
    options = replace(
        options, threads=task.cpus(), device_index=int(gpu.addresses[0]) if gpu else 0
    )
    with _loading:
        if (identity, options) not in _loaded:
            if len(_loaded) == _MOST_LOADED:
                del _loaded[next(iter(_loaded))]
            _loaded[identity, options] = Predictor(shared.value, options)
        return _loaded[identity, options]
