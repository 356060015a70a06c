"""What `xf-score` does: files in, one file out, with a report and data-quality limits."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from xf_runtime._base import STANDARD_STREAM, DataQualityError, InputError, quoted, write_bytes
from xf_runtime._encoding import KINDS
from xf_runtime._format import Bundle
from xf_runtime._monitoring import Evaluation
from xf_runtime._scoring.options import ScoringOptions, check_keep
from xf_runtime._scoring.predictor import Predictor
from xf_runtime._tables import Request, find_files, open_output, output_format, read_files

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
    evaluate: bool = False


def run_job(job: ScoringJob, options: ScoringOptions, progress: Callable[[int], object]) -> Report:
    """Score the job's files. `progress` is told the number of rows in each batch written."""
    files = find_files(job.inputs)
    _check_destinations(job, files)
    bundle = Bundle.read(job.model, options.backend, options.precision)
    predictor, target = Predictor(bundle, options), bundle.graph.card.schema.target
    keep = check_keep(job.keep, target)
    request = Request.keeping([*predictor.columns, *([target.name] if job.evaluate else [])], keep)
    evaluation, n_evaluated = Evaluation.of(target.outputs), 0

    is_csv = output_format(job.out) == "csv"
    is_limited = job.max_unseen is not None or job.max_drift is not None
    with open_output(job.out, hold_back=is_limited) as write:
        for batch, outputs in predictor._stream(read_files(files, request, options.reading)):
            if job.evaluate:
                truth = predictor._encoder.encode_target(batch) - target.origin
                known = ~np.isnan(truth)
                evaluation.add(truth[known], outputs[known])
                n_evaluated += int(known.sum())
            write(predictor._results(batch.table, keep, outputs, labels_as_text=is_csv))
            progress(len(outputs))

        report = predictor.report()
        if job.evaluate:
            report |= {"evaluated_rows": n_evaluated, "metrics": evaluation.metrics()}
        report["violations"] = violations = _violations(report, job)
        if job.report:
            write_bytes(job.report, json.dumps(report, indent=2).encode() + b"\n")
        if violations:
            raise DataQualityError("\n".join(["No output was written, because:", *violations]))
    return report


def _check_destinations(job: ScoringJob, files: list[Path]) -> None:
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


def _violations(report: Report, job: ScoringJob) -> list[str]:
    found = []
    drifts = {
        f"column {quoted(name)}": column["drift"]
        for name, column in report["columns"].items()
        if not KINDS[column["kind"]].always_drifts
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
