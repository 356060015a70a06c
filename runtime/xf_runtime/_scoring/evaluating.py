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
from xf_runtime._monitoring import Bootstrap, BootstrapMetrics
from xf_runtime._schema import Encoder, Schema
from xf_runtime._scoring.contenders import (
    LABEL_METRICS,
    Contender,
    column_contenders,
    model_contender,
)
from xf_runtime._scoring.destinations import check_destinations
from xf_runtime._scoring.groups import group_rows
from xf_runtime._scoring.options import ScoringOptions
from xf_runtime._scoring.predictor import Predictor
from xf_runtime._tables import Batch, Request, find_files, read_files
from xf_runtime._tasks import (
    ONE_CLASS_METRICS,
    Ranking,
    direction_of,
    format_number,
    is_labelled,
)

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class EvaluationJob:
    models: Sequence[Path]
    data: Sequence[Place]
    target: str | None = None
    rank_within: str | None = None
    weight: str | None = None
    against: Sequence[str] = ()
    by: str | None = None
    metric: str | None = None
    no_worse: bool = False
    json: Path | None = None


@dataclass(frozen=True)
class _Rows:
    """The rows that are evaluated, which are those with a target and a positive weight."""

    y_true: Doubles
    weights: Doubles
    outputs: list[NDArray[Any]]
    groups: dict[str, Integers]
    weight: str | None
    """The name of the column of weights."""


def run_evaluation(job: EvaluationJob, options: ScoringOptions) -> dict[str, Any]:
    """Return the findings, ready for JSON. The caller must act on their `violations`."""
    if job.no_worse and len(job.models) + len(job.against) < 2:
        raise InputError("--no-worse needs a second model, or --against, to compare with.")
    files = find_files(job.data)
    check_destinations({"--json": job.json}, job.data, files, job.models)
    with ExitStack() as stack:
        json_file = stack.enter_context(atomic_write(job.json)) if job.json else None
        predictors = []
        for model in job.models:
            bundle = Bundle.read(model, options.backend, options.precision)
            predictors.append(stack.enter_context(Predictor(bundle, options)))
        contenders, rows = _predict(job, predictors, files, options)
        findings = _findings(job, contenders, rows)
        if json_file:
            json_file.write(json.dumps(findings, indent=2).encode() + b"\n")
    return findings


def _predict(
    job: EvaluationJob, predictors: list[Predictor], files: list[Place], options: ScoringOptions
) -> tuple[list[Contender], _Rows]:
    schema = predictors[0]._schema
    task = schema.task.for_column(job.target) if job.target else schema.task
    if job.rank_within:
        task.require_one_target(opt.rank_within, opt.target)
    task = (Ranking.of(task, job.rank_within) if job.rank_within else task).measuring(job.metric)
    encoder = Encoder(replace(schema, task=task))
    contenders = [
        model_contender(str(m), p, task) for m, p in zip(job.models, predictors, strict=True)
    ]
    others = [name for predictor in predictors[1:] for name in predictor.columns]
    others += filter(None, [*job.against, job.by, job.weight])
    stored = [p._bundle.graph.card.provenance.weight for p in predictors if not job.weight]
    request = Request.keeping([*schema.names, *task.target_columns], others)
    targets = [n for p in predictors if len(p.targets) > 1 for n in p.targets]  # for `Overlap`
    request = replace(request, optional=[*filter(None, stored), *targets])
    parts: list[list[NDArray[Any]]] = []
    keys: list[Batch] = []
    weight_names = set[str | None]()
    for batch in read_files(files, request, options.reading):
        if not parts:  # the first batch
            contenders += column_contenders(job.against, task, batch)
        y_true = encoder.read_targets(batch)
        present = (name for name in stored if name in batch.table.column_names)
        weight = job.weight or next(present, None)
        weight_names.add(weight)
        if len(weight_names) > 1:
            raise InputError(
                f"{batch.source.name}: some of the files have the weights that the model learned "
                f"with, {quoted(max(weight_names, key=bool))}, and some do not."
            )
        has_target = is_labelled(y_true)
        weights = stored_weights(batch, weight, has_target)
        is_used = has_target & (weights > 0)
        used_targets = np.where(is_used[:, None], y_true, np.nan)
        task.check_targets(batch, used_targets, partial(_multipliers, encoder, schema, batch))
        parts.append(
            [y_true[is_used], weights[is_used], *(c.outputs(batch, is_used) for c in contenders)]
        )
        if job.by:
            keys.append(Batch(batch.table.select([job.by]).filter(is_used), batch.source))
    y_true, weights, *outputs = map(np.concatenate, zip(*parts, strict=True))
    if not len(y_true):
        raise InputError(
            f"{files[0]} has no rows with a value of {quoted(task.target)} to judge by."
        )
    for contender, y_pred in zip(contenders, outputs, strict=True):
        if not contender.is_model:
            task.check_direction(contender.name, y_true, y_pred)
    groups = group_rows(job.by, keys) if job.by else {}
    return contenders, _Rows(y_true, weights, outputs, groups, weight_names.pop())


def _multipliers(encoder: Encoder, schema: Schema, batch: Batch) -> NDArray[Any]:
    return schema.multipliers(encoder.encode(batch)[0])


def _findings(job: EvaluationJob, contenders: list[Contender], rows: _Rows) -> dict[str, Any]:
    judged = _judged(contenders, rows, slice(None))
    shared = [name for name in judged[0].values if all(name in other.values for other in judged)]
    offered = [name for name in shared if direction_of(name)]
    task = contenders[0].task
    metric = job.metric or (task.loss_metric if task.loss_metric in offered else offered[0])
    require_choice("--metric", metric, offered)
    if job.metric in ONE_CLASS_METRICS:
        task.require_positive(f"--metric {job.metric}", "--positive")
    violations = list(filter(None, (c.overlap.warning(c.name) for c in contenders if c.overlap)))
    if job.no_worse:
        violations += _violations(contenders, judged, metric)
        if job.metric is None and metric == "accuracy" and task.measured_label is not None:
            violations += _violations_in_the_rarer_class(contenders, rows)
    else:
        for warning in violations:
            logger.warning("%s.", warning)
    described = _described(contenders, judged)
    for entry, contender, outputs in zip(described, contenders, rows.outputs, strict=True):
        if not contender.gives_labels(outputs):
            entry |= contender.task.tables(rows.y_true, outputs, rows.weights)
    groups = [
        {
            "group": name,
            "rows": len(indices),
            "models": _described(contenders, _judged(contenders, rows, indices)),
        }
        for name, indices in rows.groups.items()
    ]
    return {
        "target": task.target,
        "positive": task.measured_label,
        "weight": rows.weight,
        "rows": len(rows.y_true),
        "metric": metric,
        "models": described,
        "by": job.by,
        "groups": groups,
        "violations": violations if job.no_worse else [],
    }


def _judged(
    contenders: list[Contender], rows: _Rows, among: slice | Integers
) -> list[BootstrapMetrics]:
    bootstrap = Bootstrap(contenders[0].task, rows.y_true[among], rows.weights[among])
    judged = []
    for contender, outputs in zip(contenders, rows.outputs, strict=True):
        metrics = bootstrap.judge(contender.task, outputs[among])
        judged.append(metrics.only(LABEL_METRICS) if contender.gives_labels(outputs) else metrics)
    return judged


def _described(contenders: list[Contender], judged: list[BootstrapMetrics]) -> list[dict[str, Any]]:
    first = judged[0]
    return [
        {
            "name": contender.name,
            "metrics": {name: asdict(result.estimate(name)) for name in result.values},
            "differences": {
                name: asdict(result.less(first, name)) | {"verdict": result.verdict(first, name)}
                for name in result.values
                if result is not first and name in first.values
            },
        }
        for contender, result in zip(contenders, judged, strict=True)
    ]


def _violations_in_the_rarer_class(contenders: list[Contender], rows: _Rows) -> list[str]:
    """Return the violations in the F1 of the rarer class.

    Never predicting a rare class can beat sound decisions in accuracy, but not in F1.
    """
    second_share = np.average(rows.y_true[:, 0], weights=rows.weights)
    rarer = contenders[0].task.classes[int(second_share < 0.5)]
    relabelled = [replace(c, task=c.task.with_positive(rarer, opt.positive)) for c in contenders]
    return _violations(relabelled, _judged(relabelled, rows, slice(None)), "f1")


def _violations(
    contenders: list[Contender], judged: list[BootstrapMetrics], metric: str
) -> list[str]:
    """Return a message for each candidate that is worse than a baseline, or not comparable.

    The candidates are the models after the first, or the first if it is the only model. Every other
    contender is a baseline.
    """
    n_models = sum(contender.is_model for contender in contenders)
    candidates = range(1 if n_models > 1 else 0, n_models)
    messages = []
    for i, j in product(candidates, (j for j in range(len(judged)) if j not in candidates)):
        if (verdict := judged[i].verdict(judged[j], metric)) in ("worse", None):
            ours, theirs = (format_number(judged[k].estimate(metric).value) for k in (i, j))
            relation = "is worse than" if verdict else "cannot be compared with"
            advice = "" if verdict else ". There may be too few rows, or another --metric may do"
            messages.append(
                f"{contenders[i].name} {relation} {contenders[j].name} in "
                f"{contenders[i].task.metric_title(metric)}: {ours} against {theirs}{advice}"
            )
    return messages
