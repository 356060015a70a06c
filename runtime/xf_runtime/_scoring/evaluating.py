"""What `xf-evaluate` does: models and a labelled table in, metrics and their differences out."""

import json
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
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
    quoted,
    require_choice,
)
from xf_runtime._encoding import Encoder, check_for_loss, given_weights
from xf_runtime._format import Bundle
from xf_runtime._monitoring import (
    HIGHER_IS_BETTER,
    LOWER_IS_BETTER,
    Bootstrap,
    Judged,
    Measures,
    format_number,
    threshold_table,
)
from xf_runtime._scoring.contenders import Contender, of_columns, of_model
from xf_runtime._scoring.destinations import check_destinations
from xf_runtime._scoring.groups import group_rows
from xf_runtime._scoring.options import ScoringOptions
from xf_runtime._scoring.predictor import Predictor
from xf_runtime._tables import Batch, Request, find_files, read_files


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
    schema = replace(schema, target=replace(schema.target, name=job.target or schema.target.name))
    target, encoder = schema.target, Encoder(schema)
    contenders = [of_model(str(m), p, target) for m, p in zip(job.models, predictors, strict=True)]
    others = [name for predictor in predictors[1:] for name in predictor.columns]
    others += filter(None, [*job.against, job.by, job.weight])
    parts: list[list[NDArray[Any]]] = []
    keys: list[Batch] = []
    for batch in read_files(
        files, Request.keeping([*schema.names, target.name], others), options.reading
    ):
        contenders += [] if parts else of_columns(job.against, schema, batch)
        truth = encoder.encode_target(batch) - target.origin
        weights = (
            given_weights(batch, job.weight, ~np.isnan(truth))
            if job.weight
            else np.ones(len(truth))
        )
        counts = ~np.isnan(truth) & (weights > 0)
        if target.outputs.link == "log":
            is_exposed = (
                schema.exposed(np.ones((len(truth), 1)), encoder.encode(batch)[0])[:, 0] > 0
            )
            check_for_loss(batch, target, np.where(counts, truth, np.nan), is_exposed)
        parts.append(
            [truth[counts], weights[counts], *(c.outputs(batch, counts) for c in contenders)]
        )
        if job.by:
            keys.append(Batch(batch.table.select([job.by]).filter(counts), batch.source))
    truth, weights, *outputs = map(np.concatenate, zip(*parts, strict=True))
    if not len(truth):
        raise InputError(
            f"{files[0]} has no rows with a value of {quoted(target.name)} to judge by."
        )
    return contenders, _Rows(truth, weights, outputs, group_rows(job.by, keys) if job.by else {})


def _findings(job: EvaluationJob, contenders: list[Contender], rows: _Rows) -> dict[str, Any]:
    judged = _judged(contenders, rows, slice(None))
    shared = [name for name in judged[0].values if all(name in own.values for own in judged)]
    offered = [name for name in shared if name in HIGHER_IS_BETTER + LOWER_IS_BETTER]
    loss = Measures.of(contenders[0].target).loss
    metric = job.metric or (loss if loss in offered else offered[0])
    require_choice("--metric", metric, offered)
    described = _described(contenders, judged)
    for entry, contender, outputs in zip(described, contenders, rows.outputs, strict=True):
        if len(contender.target.classes) == 2 and contender.metrics is None:
            entry["thresholds"] = threshold_table(
                contender.target, rows.truth, outputs[:, 1], rows.weights
            )
    groups = [
        {
            "group": name,
            "rows": len(own),
            "models": _described(contenders, _judged(contenders, rows, own)),
        }
        for name, own in rows.groups.items()
    ]
    return {
        "target": contenders[0].target.name,
        "rows": len(rows.truth),
        "metric": metric,
        "models": described,
        "by": job.by,
        "groups": groups,
        "violations": _violations(contenders, judged, metric) if job.no_worse else [],
    }


def _judged(contenders: list[Contender], rows: _Rows, among: slice | Integers) -> list[Judged]:
    bootstrap = Bootstrap(rows.truth[among], rows.weights[among])
    each = (
        bootstrap.judge(c.target, own[among])
        for c, own in zip(contenders, rows.outputs, strict=True)
    )
    return [
        own.only(c.metrics) if c.metrics else own for c, own in zip(contenders, each, strict=True)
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
                f"{contenders[i].name} {relation} {contenders[j].name} in {metric}: "
                f"{ours} against {theirs}"
                + ". There may be too few rows, or another --metric may do"
                * (not verdict)
            )
    return found
