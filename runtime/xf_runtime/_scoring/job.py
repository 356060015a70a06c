"""What `xf-score` does: files in, one file out, with a report and data-quality limits."""

import json
from collections.abc import Callable, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from xf_runtime._base import (
    STANDARD_STREAM,
    DataQualityError,
    atomic_write,
    quoted,
    sync,
)
from xf_runtime._format import Bundle
from xf_runtime._monitoring import Decisions, Evaluation, Totals, main_metrics
from xf_runtime._scoring.destinations import check_destinations
from xf_runtime._scoring.explaining import Explaining
from xf_runtime._scoring.options import ScoringOptions, check_keep
from xf_runtime._scoring.predictor import Predictor
from xf_runtime._tables import Request, Write, find_files, open_output, output_format, read_files

Report = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class ScoringJob:
    model: Path
    inputs: Sequence[Path]
    out: Path
    keep: Sequence[str] = ()
    report: Path | None = None
    max_unseen: float | None = None
    max_drift: float | None = None
    min_rows: int | None = None
    escape_formulas: bool = False
    evaluate: bool = False
    explaining: Explaining = field(default_factory=Explaining)

    @property
    def is_gated(self) -> bool:
        return any(limit is not None for limit in (self.max_unseen, self.max_drift, self.min_rows))


def run_job(job: ScoringJob, options: ScoringOptions, progress: Callable[[int], object]) -> Report:
    """Score the job's files. `progress` is told the number of rows in each batch written."""
    files = find_files(job.inputs)
    output_format(job.out)
    out = None if job.out == STANDARD_STREAM else job.out
    check_destinations({"--report": job.report, "--out": out}, job.inputs, files, [job.model])
    bundle = Bundle.read(job.model, options.backend, options.precision)
    keep = check_keep(job.keep, bundle.graph.card.schema, job.explaining)
    failure = None
    # The report is on disk before the output takes its name, and takes its own only after that.
    with (
        Predictor(bundle, options) as predictor,
        atomic_write(job.report) if job.report else nullcontext() as report_file,
    ):
        try:
            with open_output(
                job.out, hold_back=job.is_gated, escape_formulas=job.escape_formulas
            ) as write:
                report = _score(predictor, files, keep, job, write, progress)
                report["violations"] = violations = _violations(report, job)
                if report_file:
                    report_file.write(json.dumps(report, indent=2).encode() + b"\n")
                    sync(report_file)
                if violations:
                    raise DataQualityError(
                        "\n".join(["No output was written, because:", *violations])
                    )
        except DataQualityError as error:
            failure = error  # which the report must live to explain
    if failure:
        raise failure
    return report


def _score(
    predictor: Predictor,
    files: list[Path],
    keep: list[str],
    job: ScoringJob,
    write: Write,
    progress: Callable[[int], object],
) -> Report:
    schema, is_csv = predictor._schema, output_format(job.out) == "csv"
    target = schema.target
    request = Request.keeping([*schema.names, *([target.name] if job.evaluate else [])], keep)
    evaluation, n_evaluated = Evaluation(target), 0
    decisions = Decisions(target)
    with closing(
        predictor._stream(read_files(files, request, predictor._options.reading), job.explaining)
    ) as stream:
        for _, of_one_file in groupby(stream, lambda scored: id(scored.batch.source)):
            totals = Totals(schema)
            for batch, rows, outputs, explanations in of_one_file:
                totals.add(rows.numbers)
                decisions.add(outputs)
                if job.evaluate:
                    truth = predictor._encoder.encode_target(batch) - target.origin
                    known = ~np.isnan(truth)
                    evaluation.add(truth[known], outputs[known])
                    n_evaluated += int(known.sum())
                write(
                    predictor._results(
                        batch.table, keep, job.explaining, outputs, explanations, as_text=is_csv
                    )
                )
                progress(len(outputs))
            totals.warn(batch.source.name)
    decisions.warn("rows")
    report = predictor.report()
    if job.evaluate:
        report |= {
            "evaluated_rows": n_evaluated,
            "metrics": main_metrics(evaluation.metrics(), target),
        }
    return report


def _violations(report: Report, job: ScoringJob) -> list[str]:
    found = []
    if job.min_rows is not None and report["rows"] < job.min_rows:
        found.append(f"there are {report['rows']:,} rows, fewer than --min-rows {job.min_rows}")
    elif not report["rows"] and job.is_gated and job.min_rows is None:
        found.append("there are no rows to judge. --min-rows 0 accepts that")
    drifts = {
        f"column {quoted(name)}": column.get("gap_drift", column["drift"])
        for name, column in report["columns"].items()
    } | {"the predictions": report["prediction_drift"]}
    for name, column in report["columns"].items():
        share = column["unseen"] / max(report["rows"], 1)
        if job.max_unseen is not None and share > job.max_unseen:
            found.append(
                f"column {quoted(name)}: an unseen level is in {share:.2%} of rows, past "
                f"--max-unseen {job.max_unseen:g}"
            )
    for subject, drift in drifts.items():
        if job.max_drift is not None and drift > job.max_drift:
            found.append(
                f"{subject}: drift (PSI) is {drift:.3g}, past --max-drift {job.max_drift:g}"
            )
    return found
