"""What `xf-score` does: files in, one file out, with a report and data-quality limits."""

import json
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, groupby
from pathlib import Path

import numpy as np
import pyarrow as pa

from xf_runtime._base import (
    STANDARD_STREAM,
    Database,
    DataQualityError,
    InputError,
    Place,
    ServiceError,
    atomic_write,
    background_worker,
    opt,
    quoted,
    sync,
)
from xf_runtime._cells import stored_weights
from xf_runtime._format import Bundle
from xf_runtime._monitoring import Evaluation, Totals
from xf_runtime._schema import Schema
from xf_runtime._scoring.destinations import check_destinations
from xf_runtime._scoring.explaining import ExplainOptions
from xf_runtime._scoring.gates import Gates, Report
from xf_runtime._scoring.options import ScoringOptions, check_keep, example_results
from xf_runtime._scoring.predictor import Predictor
from xf_runtime._tables import (
    Batch,
    DatabaseTable,
    Formulas,
    Request,
    Write,
    as_shown,
    find_files,
    open_output,
    output_format,
    read_files,
)
from xf_runtime._tasks import Label, is_labelled

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class ScoringJob:
    model: Path
    inputs: Sequence[Place]
    out: Place
    table: str | None = None
    append: bool = False
    keep: Sequence[str] = ()
    report: Path | None = None
    gates: Gates = field(default_factory=Gates)
    escape_formulas: bool | None = None
    label: Label | None = None
    """The class to explain, which is also the positive one if the model has not settled that."""
    evaluate: bool = False
    explaining: ExplainOptions = field(default_factory=ExplainOptions)

    @cached_property
    def destination(self) -> Path | DatabaseTable:
        if isinstance(self.out, Database) and self.table is not None:
            return DatabaseTable(self.out, self.table, self.append, self.gates.min_rows == 0)
        if isinstance(self.out, Database) or self.table is not None or self.append:
            raise InputError(
                "A database as --out needs --table, and --table and --append need a database."
            )
        return self.out


def run_job(job: ScoringJob, options: ScoringOptions, progress: Callable[[int], object]) -> Report:
    """Score the job's files. `progress` is told the number of rows in each batch written."""
    files = find_files(job.inputs)
    destination = job.destination
    output_format(destination)  # refuses an unknown suffix before any work is done
    out = job.out.file if isinstance(job.out, Database) else job.out
    outputs = {"--report": job.report, "--out": None if out == STANDARD_STREAM else out}
    # A table may be written to the database that is read, but no file may replace that database.
    read = [f for f in files if not (isinstance(f, Database) and isinstance(job.out, Database))]
    check_destinations(outputs, job.inputs, read, [job.model])
    check_destinations({"--report": job.report}, [], files, [])
    bundle = Bundle.read(job.model, options.backend, options.precision)
    schema = bundle.graph.card.schema
    formulas = Formulas(job.escape_formulas)
    if schema.task.positive is None:
        options = replace(options, positive=job.label)
    elif job.label is not None and not job.explaining:
        _require_positive_label(schema, job.label)
    options.applied_to(schema, opt.label)
    keep = check_keep(job.keep, schema, job.explaining)
    gates = job.gates.for_model(schema)
    if isinstance(destination, DatabaseTable):
        kept = dict.fromkeys(keep, pa.nulls(0))  # the types are unknown until the input is read
        destination.check(pa.table(kept | example_results(schema, job.explaining, 0)))
    failure = None
    # The order is: sync the report's draft, rename the output's draft, rename the report's draft.
    with ExitStack() as reporting:
        report_file = reporting.enter_context(atomic_write(job.report)) if job.report else None
        try:
            with (
                open_output(destination, hold_back=bool(gates), formulas=formulas) as write,
                Predictor(bundle, options) as predictor,
            ):
                report = _score(predictor, files, keep, job, write, progress)
                report["escaped"] = dict(formulas.n_escaped)
                violations = gates.violations(report) or _table_violations(destination, report)
                report["violations"] = violations
                if report_file:
                    report_file.write(json.dumps(report, indent=2).encode() + b"\n")
                    sync(report_file)
                if violations:
                    raise DataQualityError(
                        "\n".join(["No output was written, because:", *violations])
                    )
        except DataQualityError as error:
            failure = error  # raised once the report, which explains it, is saved
        try:
            reporting.close()
        except (InputError, ServiceError) as error:
            raise type(error)(f"{error} {failure or 'The output was written.'}") from None
    if failure:
        raise failure
    if job.escape_formulas is None:
        for name, count in formulas.n_escaped.items():
            logger.warning(
                "Column %s of the output: an apostrophe was put before %s cell(s) that a "
                "spreadsheet would run as a formula. --no-escape-formulas keeps every byte.",
                quoted(name),
                f"{count:,}",
            )
    return report


def _table_violations(table: Path | DatabaseTable, report: Report) -> list[str]:
    if report["rows"] or not isinstance(table, DatabaseTable) or table.append or table.may_empty:
        return []
    refusal = f"there are no rows to replace those of {table}. --min-rows 0 empties it"
    return [refusal] if table.has_rows() else []


def _checked_against(
    table: DatabaseTable, batches: Iterator[Batch], keep: list[str], job: ScoringJob, schema: Schema
) -> Iterator[Batch]:
    """Return the batches, once it is sure that the table can hold the results of the first."""
    first = next(batches)
    kept = {name: as_shown(first.table[name]) for name in keep}
    table.origins = first.source.database_types
    table.check(pa.table(kept | example_results(schema, job.explaining, len(first.table))))
    return chain([first], batches)


def _require_positive_label(schema: Schema, label: Label) -> None:
    """Refuse any label but the model's positive class. A job that explains does not call this."""
    task = schema.task
    if task.class_index(label, opt.label) != task.positive or task.measured_label is None:
        raise InputError(
            "--label is for --explain or --reasons, or for a model whose positive class is not "
            f"settled. This one's target is {task.describe()}."
        )


def _score(
    predictor: Predictor,
    files: list[Place],
    keep: list[str],
    job: ScoringJob,
    write: Write,
    progress: Callable[[int], object],
) -> Report:
    schema = predictor._schema
    task = schema.task
    is_csv = output_format(job.destination) == "csv"
    names = [*schema.names, *task.target_columns] if job.evaluate else schema.names
    weight = predictor._bundle.graph.card.provenance.weight if job.evaluate else None
    request = replace(Request.keeping(names, keep), optional=[weight] if weight else [])
    evaluation = Evaluation(task)
    n_evaluated = 0
    decisions = task.count_decisions(np.zeros((0, task.width), np.float32))
    # Reading and writing get more threads only with a GPU, since scoring then leaves cores idle.
    is_parallel = predictor._runner.device == "gpu" and predictor._threads > 1
    reading = replace(predictor._options.reading, is_parallel=is_parallel)
    batches = read_files(files, request, reading)
    if isinstance(job.destination, DatabaseTable):
        batches = _checked_against(job.destination, batches, keep, job, schema)
    with (
        background_worker(write) if is_parallel else nullcontext(write) as write,
        closing(predictor._stream(batches, job.explaining)) as stream,
    ):
        for _, file_batches in groupby(stream, lambda scored: id(scored.batch.source)):
            totals = Totals(schema)
            for batch, rows, outputs, explanations in file_batches:
                totals.add(rows.numbers)
                decisions = decisions + task.count_decisions(outputs)
                if job.evaluate:
                    y_true = predictor._encoder.read_targets(batch)
                    known = is_labelled(y_true)
                    weights = stored_weights(batch, weight, known)
                    evaluation.add(y_true[known], outputs[known], weights[known])
                    n_evaluated += int(known.sum())
                write(
                    predictor._results(
                        batch.table, keep, job.explaining, outputs, explanations, as_text=is_csv
                    )
                )
                progress(len(outputs))
            totals.warn(batch.source.name)
    task.warn_of_decisions(decisions, "rows")
    report = predictor.report()
    if job.evaluate:
        metrics = task.main_metrics(evaluation.metrics())
        (_, overall), *by_target = task.metric_lines("", metrics)
        report |= {
            "evaluated_rows": n_evaluated,
            "metrics": metrics,
            "metrics_text": "\n".join([overall, *map(": ".join, by_target)]),
        }
    return report
