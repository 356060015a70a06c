"""Scoring a Spark dataframe on its executors, in a classic session or through Spark Connect."""

import json
import os
import re
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any

import pyarrow as pa

from xf_runtime._backends import gpu_backends
from xf_runtime._base import BackendError, quoted, require_extra
from xf_runtime._format import Bundle
from xf_runtime._monitoring import Monitor
from xf_runtime._scoring import (
    Explainer,
    Explaining,
    Gates,
    GivenLimits,
    Predictor,
    ScoringOptions,
    check_keep,
    result_fields,
)
from xf_runtime._tables import ReadOptions, Request, select_columns
from xf_runtime._tasks import Label

__all__ = ["report", "score"]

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
    time_zone: str | None = None,
    positive: Label | None = None,
    **explaining: Any,
) -> Any:
    """A lazy dataframe with the columns that `Predictor.score` gives.

    `model` is read here and sent with the job, so executors need no access to its path. They do
    need excelformer. The other arguments are those of `Predictor.load` and `Predictor.score`.
    `time_zone` is by default the model's if training was given one, and else the session's.
    """
    job = _Job.of(
        dataframe,
        model,
        date_format=date_format,
        decimal=decimal,
        time_zone=time_zone,
        positive=positive,
        backend=backend,
        precision=precision,
        on_bad_value=on_bad_value,
        threshold=threshold,
    )
    from pyspark.sql.pandas.types import from_arrow_type
    from pyspark.sql.types import StructField, StructType

    schema, asked = job.options.applied_to(job.bundle.graph.card.schema), Explaining(**explaining)
    keep = check_keep(keep, schema, asked)
    if asked:
        Explainer(
            job.bundle.graph, schema, asked, lambda rows: rows.numbers
        )  # to fail here, and at once
    needed, names = job.columns_of(dataframe, keep)
    added = result_fields(schema, asked)
    types = [
        *(needed.schema[names.index(name)].dataType for name in keep),
        *map(from_arrow_type, added.types),
    ]

    def score_partition(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        tables = (batch.rename_columns(names) for batch in batches)
        for scored in job.predictor().score_batches(tables, keep, **explaining):
            yield from scored.to_batches()

    return needed.mapInArrow(
        score_partition, StructType(list(map(StructField, [*keep, *added.names], types)))
    )


def report(
    dataframe: Any,
    model: str | PathLike[str],
    *,
    max_unseen: GivenLimits = None,
    max_drift: GivenLimits = None,
    min_rows: int | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Score the rows now, and return only the report of them all, with the gates' `violations`.

    Each task's counts are its result, of which Spark keeps one however often the task is tried. The
    other arguments are `score`'s. A limit may be a mapping from columns, with None for the rest.
    """
    job, start = _Job.of(dataframe, model, **options), time.perf_counter()
    limits = Gates(max_unseen=max_unseen, max_drift=max_drift, min_rows=min_rows)
    gates = limits.for_model(job.bundle.graph.card.schema)
    needed, names = job.columns_of(dataframe)

    def count_partition(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        (predictor := job.predictor()).reset_report()
        for batch in batches:
            predictor.predict(batch.rename_columns(names))
        yield pa.record_batch(
            {"counts": [json.dumps([predictor._setup, predictor._monitor.to_json()])]}
        )

    monitor, setups = Monitor(job.bundle.graph.card), Counter[str]()
    for (result,) in needed.mapInArrow(count_partition, "counts string").collect():
        setup, counts = json.loads(result)
        monitor.merge(counts)
        setups[f"{setup['backend']}, {setup['precision']}, {setup['hardware']}"] += 1
    found: dict[str, Any] = monitor.report() | {
        "model_sha256": job.bundle.graph.sha256,
        "tasks": dict(setups),
    }
    seconds = time.perf_counter() - start
    found |= {"seconds": seconds, "rows_per_second": found["rows"] / seconds}
    return found | {"violations": gates.violations(found)}


@dataclass(frozen=True)
class _Job:
    """What every task is sent. Spark Connect has no broadcasts; classic Spark makes one of this."""

    bundle: Bundle
    options: ScoringOptions

    @classmethod
    def of(
        cls,
        dataframe: Any,
        model: str | PathLike[str],
        *,
        date_format: str | None = None,
        decimal: str | None = None,
        time_zone: str | None = None,
        **given: Any,
    ) -> "_Job":
        require_extra("spark", "pandas", purpose="Scoring on Spark")
        options = ScoringOptions(**given)
        bundle = Bundle.read(model, options.backend, options.precision)
        clocks = [column for column in bundle.graph.card.schema.columns if column.zoned is not None]
        if time_zone is None and clocks and not any(column.time_zone for column in clocks):
            time_zone = _zone_name(dataframe.sparkSession.conf.get("spark.sql.session.timeZone"))
        reading = ReadOptions(date_format=date_format, decimal=decimal, time_zone=time_zone)
        return cls(bundle, replace(options, reading=reading))

    def columns_of(self, dataframe: Any, keep: Sequence[str] = ()) -> tuple[Any, list[str]]:
        """Only those that are needed, and their names. A missing one fails here, not in a task."""
        header, request = (
            dataframe.columns,
            Request.keeping(self.bundle.graph.card.schema.names, keep),
        )
        positions = select_columns(header, request, "the dataframe")
        # By position, under plain names: Spark would take a dot in a name for a path.
        renamed = dataframe.toDF(*(f"c{i}" for i in range(len(header))))
        return renamed.selectExpr(
            *(f"c{i} AS d{j}" for j, i in enumerate(positions.values()))
        ), list(positions)

    def predictor(self) -> Predictor:
        """This worker's, on the cores and the GPU that Spark gave the task."""
        from pyspark import TaskContext

        task, bundle = TaskContext.get(), self.bundle
        options = replace(self.options, threads=task.cpus())
        if (gpu := task.resources().get("gpu")) and (ready := gpu_backends(bundle)):
            # By name, so that a GPU that fails is an error, and not a slow job that nobody notices.
            backend = ready[0] if options.backend == "auto" else options.backend
            options = replace(options, backend=backend, device_index=_ordinal(gpu.addresses[0]))
        key = (
            bundle.graph.sha256 + repr([engine.record for engine in bundle.engines.values()]),
            options,
        )
        with _loading:
            if key not in _loaded:
                if len(_loaded) == _MOST_LOADED:
                    del _loaded[next(iter(_loaded))]
                _loaded[key] = Predictor(bundle, options)
            return _loaded[key]


def _zone_name(java_name: str) -> str:
    """Java also writes UTC as Z, and an offset as GMT+8."""
    if found := re.fullmatch(r"(?:GMT|UTC?)?([+-])(\d\d?):?(\d\d)?(?::00)?", java_name):
        return f"{found[1]}{int(found[2]):02}:{found[3] or '00'}"
    return "UTC" if java_name in ("Z", "UT") else java_name


def _ordinal(address: str) -> int:
    """Spark names a GPU as the machine does, and CUDA counts only those that it may see."""
    visible = [
        name.strip() for name in os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",") if name
    ]
    if address in visible:
        return visible.index(address)
    if address.isdigit() and (
        not visible or (not visible[0].isdigit() and int(address) < len(visible))
    ):
        return int(address)
    raise BackendError(
        f"Spark gave this task the GPU {quoted(address)}, which is not among those in the "
        f"executor's CUDA_VISIBLE_DEVICES, {visible}. List it there as Spark names it."
    )
