"""What `xf-score` does: files in, one file out, with a report and data-quality limits."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from xf_runtime._atomic import write_bytes
from xf_runtime._errors import DataQualityError, InputError, quoted
from xf_runtime._metrics import Evaluation
from xf_runtime._scorer import Scorer, ScoringOptions
from xf_runtime._tables.batch import Request
from xf_runtime._tables.files import find_files, read_files
from xf_runtime._tables.streams import STANDARD_STREAM
from xf_runtime._tables.writers import open_output, output_format

Report = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Job:
    model: Path
    inputs: Sequence[Path]
    out: Path
    keep: Sequence[str] = ()
    report: Path | None = None
    max_unseen: float | None = None
    max_drift: float | None = None
    evaluate: bool = False


def run_job(job: Job, options: ScoringOptions, progress: Callable[[int], object]) -> Report:
    """Score the job's files. `progress` is told the number of rows in each batch written."""
    files = find_files(job.inputs)
    _check_destinations(job, files)
    scorer = Scorer.load(job.model, options)
    target, keep = scorer.schema.target, scorer.check_keep(job.keep)
    request = Request.keeping(
        [*scorer.schema.names, *([target.name] if job.evaluate else [])], keep
    )
    evaluation, n_evaluated = Evaluation(target.task), 0

    is_csv = output_format(job.out) == "csv"
    is_limited = job.max_unseen is not None or job.max_drift is not None
    with open_output(job.out, hold_back=is_limited) as write:
        for batch, outputs in scorer.stream(read_files(files, request, options.reading)):
            if job.evaluate:
                truth = scorer.encoder.encode_target(batch) - target.origin
                known = ~np.isnan(truth)
                evaluation.add(truth[known], outputs[known])
                n_evaluated += int(known.sum())
            write(scorer.results(batch.table, keep, outputs, labels_as_text=is_csv))
            progress(len(outputs))

        report = scorer.report()
        if job.evaluate:
            report |= {"evaluated_rows": n_evaluated, "metrics": evaluation.metrics()}
        report["violations"] = violations = _violations(report, job)
        if job.report:
            write_bytes(job.report, json.dumps(report, indent=2).encode() + b"\n")
        if violations:
            raise DataQualityError("\n".join(["No output was written, because:", *violations]))
    return report


def _check_destinations(job: Job, files: list[Path]) -> None:
    output_format(job.out)
    if job.report == STANDARD_STREAM:
        raise InputError("--report needs a file's name.")
    if job.report and job.report.resolve() == job.out.resolve():
        raise InputError(f"--report and --out both name {job.out}.")
    model = [job.model, *job.model.glob("model.*"), *job.model.glob("engines/*")]
    for flag, path in (("--out", job.out), ("--report", job.report)):
        if path is None or path == STANDARD_STREAM:
            continue
        if path.is_file():
            for used in (*files, *model):
                if used.exists() and path.samefile(used):
                    raise InputError(f"{flag} names {used}, which is an input. Name another file.")
        for folder in job.inputs:
            if folder.is_dir() and path.resolve().is_relative_to(folder.resolve()):
                raise InputError(
                    f"{flag} is inside {folder}, which is an input, so the next run would read it."
                )


def _violations(report: Report, job: Job) -> list[str]:
    found = []
    # Time moves on, so a date always drifts. That is reported, but it is no fault in the data.
    drifts = {
        f"column {quoted(name)}": column["drift"]
        for name, column in report["columns"].items()
        if column["kind"] != "date"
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
