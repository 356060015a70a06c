"""Scoring a Spark dataframe on its executors, in a classic session or through Spark Connect."""

import json
import os
import re
import threading
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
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
    ExplainOptions,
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
    threshold: float | Mapping[str, float] | None = None,
    time_zone: str | None = None,
    positive: Label | Mapping[str, Label] | None = None,
    **explaining: Any,
) -> Any:
    """Return a lazy dataframe with the columns that `Predictor.score` gives.

    Args:
        dataframe: the Spark dataframe to score.
        model: a model's folder or one `.onnx` file. It is read here and sent with the job, so
            executors need no access to its path. They do need excelformer.
        keep: the columns of `dataframe` to copy to the result.
        backend, precision, on_bad_value, date_format, decimal, threshold, positive: as for
            `Predictor.load`.
        time_zone: where the times that state no zone are. By default the model's zone if training
            was given one, and else the session's.
        explaining: `explain`, `reasons`, `label` and `effort`, as for `Predictor.score`.

    Example:
        >>> from xf_runtime.spark import score
        >>> scores = score(dataframe, "model", keep=["id"])
        >>> scores.columns
        ['id', 'prediction', 'probability_no', 'probability_yes']
        >>> scores.count()
        600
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

    schema = job.options.applied_to(job.bundle.graph.card.schema)
    asked = ExplainOptions(**explaining)
    keep = check_keep(keep, schema, asked)
    if asked:  # an explainer checks the request, which should fail here and not in a task
        Explainer(job.bundle.graph, schema, asked, lambda rows: rows.numbers)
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

    Each task returns its counts as its result, so a task that Spark retries is counted once.

    Args:
        dataframe: the Spark dataframe to score.
        model: a model's folder or one `.onnx` file, as for `score`.
        max_unseen: the limit on a column's share of rows with an unseen level. It may be a mapping
            from columns to limits, in which the key None stands for the other columns.
        max_drift: the limit on drift (PSI), in the same forms.
        min_rows: the fewest rows to accept.
        options: the arguments that `score` shares with `Predictor.load`, such as `backend`.

    Example:
        >>> from xf_runtime.spark import report
        >>> summary = report(dataframe, "model", min_rows=1000)
        >>> summary["rows"], len(summary["violations"])
        (600, 1)
    """
    job = _Job.of(dataframe, model, **options)
    start = time.perf_counter()
    limits = Gates(max_unseen=max_unseen, max_drift=max_drift, min_rows=min_rows)
    gates = limits.for_model(job.bundle.graph.card.schema)
    needed, names = job.columns_of(dataframe)

    def count_partition(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        predictor = job.predictor()
        predictor.reset_report()
        for batch in batches:
            predictor.predict(batch.rename_columns(names))
        counts = json.dumps([predictor._setup, predictor._monitor.to_json()])
        yield pa.record_batch({"counts": [counts]})

    monitor = Monitor(job.bundle.graph.card)
    setups = Counter[str]()
    for (result,) in needed.mapInArrow(count_partition, "counts string").collect():
        setup, counts = json.loads(result)
        monitor.merge(counts)
        setups[f"{setup['backend']}, {setup['precision']}, {setup['hardware']}"] += 1
    summary: dict[str, Any] = monitor.report() | {
        "model_sha256": job.bundle.graph.sha256,
        "tasks": dict(setups),
    }
    seconds = time.perf_counter() - start
    summary |= {"seconds": seconds, "rows_per_second": summary["rows"] / seconds}
    return summary | {"violations": gates.violations(summary)}


@dataclass(frozen=True)
class _Job:
    """The model and the options that every task is sent.

    They travel with the task, since Spark Connect has no broadcasts. Classic Spark broadcasts them
    by itself.
    """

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
        time_columns = [
            column for column in bundle.graph.card.schema.columns if column.zoned is not None
        ]
        if (
            time_zone is None
            and time_columns
            and not any(column.time_zone for column in time_columns)
        ):
            time_zone = _zone_name(dataframe.sparkSession.conf.get("spark.sql.session.timeZone"))
        reading = ReadOptions(date_format=date_format, decimal=decimal, time_zone=time_zone)
        return cls(bundle, replace(options, reading=reading))

    def columns_of(self, dataframe: Any, keep: Sequence[str] = ()) -> tuple[Any, list[str]]:
        """Return a dataframe of only the needed columns, and their names.

        A missing column fails here, and not in a task.
        """
        header = dataframe.columns
        request = Request.keeping(self.bundle.graph.card.schema.names, keep)
        positions = select_columns(header, request, "the dataframe")
        # By position, under plain names: Spark would take a dot in a name for a path.
        renamed = dataframe.toDF(*(f"c{i}" for i in range(len(header))))
        selected = (f"c{i} AS d{j}" for j, i in enumerate(positions.values()))
        return renamed.selectExpr(*selected), list(positions)

    def predictor(self) -> Predictor:
        """Return this worker's predictor, on the cores and the GPU that Spark gave the task."""
        from pyspark import TaskContext

        task = TaskContext.get()
        bundle = self.bundle
        options = replace(self.options, threads=task.cpus())
        if (gpu := task.resources().get("gpu")) and (ready := gpu_backends(bundle)):
            # The backend is named, so that a failing GPU is an error and not a silently slow job.
            backend = ready[0] if options.backend == "auto" else options.backend
            options = replace(options, backend=backend, device_index=_ordinal(gpu.addresses[0]))
        records = [engine.record for engine in bundle.engines.values()]
        key = (bundle.graph.sha256 + repr(records), options)
        with _loading:
            if key not in _loaded:
                if len(_loaded) == _MOST_LOADED:
                    del _loaded[next(iter(_loaded))]
                _loaded[key] = Predictor(bundle, options)
            return _loaded[key]


def _zone_name(java_name: str) -> str:
    """Return Arrow's name for a Java time zone. Java also writes UTC as Z, and +08:00 as GMT+8."""
    if found := re.fullmatch(r"(?:GMT|UTC?)?([+-])(\d\d?):?(\d\d)?(?::00)?", java_name):
        return f"{found[1]}{int(found[2]):02}:{found[3] or '00'}"
    return "UTC" if java_name in ("Z", "UT") else java_name


def _ordinal(address: str) -> int:
    """Return CUDA's index for the GPU that Spark names by `address`.

    Spark names a GPU as the machine does, but CUDA counts only the visible ones.
    """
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
