"""What `xf-evaluate` does: models and a labelled table in, metrics and their differences out."""

import json
import logging
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xf_runtime._base import (
    Doubles,
    InputError,
    Integers,
    Place,
    atomic_write,
    opt,
    quoted,
    require_choice,
)
from xf_runtime._cells import stored_weights
from xf_runtime._format import Bundle
from xf_runtime._monitoring import Bootstrap, Judged
from xf_runtime._schema import Encoder, Schema
from xf_runtime._scoring.contenders import OF_LABELS, Contender, of_columns, of_model
from xf_runtime._scoring.destinations import check_destinations
from xf_runtime._scoring.groups import group_rows
from xf_runtime._scoring.options import ScoringOptions
from xf_runtime._scoring.predictor import Predictor
from xf_runtime._tables import Batch, Request, find_files, read_files
from xf_runtime._tasks import (
    HIGHER_IS_BETTER,
    LOWER_IS_BETTER,
    ONE_CLASS_METRICS,
    format_number,
    is_labelled,
)

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class EvaluationJob:
    models: Sequence[Path]
    data: Sequence[Place]
    target: str | None = None
    weight: str | None = None
    against: Sequence[str] = ()
    by: str | None = None
    metric: str | None = None
    no_worse: bool = False
    json: Path | None = None


@dataclass(frozen=True)
class _Rows:
    """Those that have a target and a weight."""

    truth: Doubles
    weights: Doubles
    outputs: list[NDArray[Any]]
    groups: dict[str, Integers]
    weight: str | None
    """The weights' column."""


def run_evaluation(job: EvaluationJob, options: ScoringOptions) -> dict[str, Any]:
    """The findings, ready for JSON. Their `violations` are for the caller to act on."""
    if job.no_worse and len(job.models) + len(job.against) < 2:
        raise InputError("--no-worse needs a second model, or --against, to compare with.")
    files = find_files(job.data)
    check_destinations({"--json": job.json}, job.data, files, job.models)
    with ExitStack() as stack:
        json_file = stack.enter_context(atomic_write(job.json)) if job.json else None
        predictors = [
            stack.enter_context(
                Predictor(Bundle.read(model, options.backend, options.precision), options)
            )
            for model in job.models
        ]
        contenders, rows = _predict(job, predictors, files, options)
        findings = _findings(job, contenders, rows)
        if json_file:
            json_file.write(json.dumps(findings, indent=2).encode() + b"\n")
    return findings


def _predict(
    job: EvaluationJob, predictors: list[Predictor], files: list[Place], options: ScoringOptions
) -> tuple[list[Contender], _Rows]:
    schema = predictors[0]._schema
    task = replace(schema.task, target=job.target or schema.task.target)
    encoder = Encoder(replace(schema, task=task))
    contenders = [of_model(str(m), p, task) for m, p in zip(job.models, predictors, strict=True)]
    others = [name for predictor in predictors[1:] for name in predictor.columns]
    others += filter(None, [*job.against, job.by, job.weight])
    stored = [p._bundle.graph.card.provenance.weight for p in predictors if not job.weight]
    request = Request.keeping([*schema.names, task.target], others)
    request = replace(request, optional=list(filter(None, stored)))
    parts: list[list[NDArray[Any]]] = []
    keys: list[Batch] = []
    weight_names = set[str | None]()
    for batch in read_files(files, request, options.reading):
        contenders += [] if parts else of_columns(job.against, task, batch)
        truth = encoder.read_targets(batch)
        present = (name for name in stored if name in batch.table.column_names)
        weight_names.add(weight := job.weight or next(present, None))
        if len(weight_names) > 1:
            raise InputError(
                f"{batch.source.name}: some of the files have the weights that the model learned "
                f"with, {quoted(max(weight_names, key=bool))}, and some do not."
            )
        weights = stored_weights(batch, weight, has_target := is_labelled(truth))
        counts = has_target & (weights > 0)
        task.check_targets(
            batch,
            np.where(counts[:, None], truth, np.nan),
            partial(_multipliers, encoder, schema, batch),
        )
        parts.append(
            [truth[counts], weights[counts], *(c.outputs(batch, counts) for c in contenders)]
        )
        if job.by:
            keys.append(Batch(batch.table.select([job.by]).filter(counts), batch.source))
    truth, weights, *outputs = map(np.concatenate, zip(*parts, strict=True))
    if not len(truth):
        raise InputError(
            f"{files[0]} has no rows with a value of {quoted(task.target)} to judge by."
        )
    for contender, found in zip(contenders, outputs, strict=True):
        if not contender.is_model:
            task.check_direction(contender.name, truth, found)
    groups = group_rows(job.by, keys) if job.by else {}
    return contenders, _Rows(truth, weights, outputs, groups, weight_names.pop())


def _multipliers(encoder: Encoder, schema: Schema, batch: Batch) -> NDArray[Any]:
    return schema.multipliers(encoder.encode(batch)[0])


def _findings(job: EvaluationJob, contenders: list[Contender], rows: _Rows) -> dict[str, Any]:
    judged = _judged(contenders, rows, slice(None))
    shared = [name for name in judged[0].values if all(name in own.values for own in judged)]
    offered = [name for name in shared if name in HIGHER_IS_BETTER + LOWER_IS_BETTER]
    task = contenders[0].task
    metric = job.metric or (task.loss_metric if task.loss_metric in offered else offered[0])
    require_choice("--metric", metric, offered)
    if job.metric in ONE_CLASS_METRICS:
        task.require_positive(f"--metric {job.metric}", "--positive")
    flattered = [c.overlap.complaint(c.name) for c in contenders if c.overlap]
    violations = list(filter(None, flattered))
    if job.no_worse:
        violations += _violations(contenders, judged, metric)
        if job.metric is None and metric == "accuracy" and task.measured_label is not None:
            violations += _violations_in_the_rarer_class(contenders, rows)
    for complaint in () if job.no_worse else violations:
        logger.warning("%s.", complaint)
    described = _described(contenders, judged)
    for entry, contender, outputs in zip(described, contenders, rows.outputs, strict=True):
        if not contender.gives_labels(outputs):
            entry |= contender.task.tables(rows.truth, outputs, rows.weights)
    groups = [
        {
            "group": name,
            "rows": len(own),
            "models": _described(contenders, _judged(contenders, rows, own)),
        }
        for name, own in rows.groups.items()
    ]
    return {
        "target": task.target,
        "positive": task.measured_label,
        "weight": rows.weight,
        "rows": len(rows.truth),
        "metric": metric,
        "models": described,
        "by": job.by,
        "groups": groups,
        "violations": violations if job.no_worse else [],
    }


def _judged(contenders: list[Contender], rows: _Rows, among: slice | Integers) -> list[Judged]:
    bootstrap = Bootstrap(rows.truth[among], rows.weights[among])
    each = (
        bootstrap.judge(c.task, own[among]) for c, own in zip(contenders, rows.outputs, strict=True)
    )
    return [
        found.only(OF_LABELS) if contender.gives_labels(outputs) else found
        for contender, outputs, found in zip(contenders, rows.outputs, each, strict=True)
    ]


def _described(contenders: list[Contender], judged: list[Judged]) -> list[dict[str, Any]]:
    first = judged[0]
    return [
        {
            "name": contender.name,
            "metrics": {name: asdict(own.estimate(name)) for name in own.values},
            "differences": {
                name: asdict(own.less(first, name)) | {"verdict": own.verdict(first, name)}
                for name in own.values
                if own is not first and name in first.values
            },
        }
        for contender, own in zip(contenders, judged, strict=True)
    ]


def _violations_in_the_rarer_class(contenders: list[Contender], rows: _Rows) -> list[str]:
    """Never predicting a rare class can beat sound decisions in accuracy, but not in F1."""
    rarer = contenders[0].task.classes[
        int(np.average(rows.truth[:, 0], weights=rows.weights) < 0.5)
    ]
    turned = [replace(c, task=c.task.with_positive(rarer, opt.positive)) for c in contenders]
    return _violations(turned, _judged(turned, rows, slice(None)), "f1")


def _violations(contenders: list[Contender], judged: list[Judged], metric: str) -> list[str]:
    """The later models are the candidates; or the first is, if it is alone."""
    n_models = sum(contender.is_model for contender in contenders)
    candidates = range(n_models > 1, n_models)
    found = []
    for i, j in product(candidates, (j for j in range(len(judged)) if j not in candidates)):
        if (verdict := judged[i].verdict(judged[j], metric)) in ("worse", None):
            ours, theirs = (format_number(judged[k].estimate(metric).value) for k in (i, j))
            relation = "is worse than" if verdict else "cannot be compared with"
            found.append(
                f"{contenders[i].name} {relation} {contenders[j].name} in "
                f"{contenders[i].task.metric_title(metric)}: "
                f"{ours} against {theirs}"
                + ". There may be too few rows, or another --metric may do"
                * (not verdict)
            )
    return found
