"""From loaded rows to a finished model: the one path behind `xf-train` and the estimators."""

import hashlib
import logging
import time
from contextlib import nullcontext
from dataclasses import asdict, dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
import torch

from xf_runtime._base import BackendError, InputError, Integers, format_table, thread_count, worded
from xf_runtime._encoding import Verdict
from xf_runtime._format import CARD_FILE, WEIGHTS_FILE, GraphFile
from xf_runtime._monitoring import describe_metrics
from xf_trainer._data import (
    Dataset,
    Loaded,
    Split,
    Splitter,
    add_crosses,
    mutual_information,
    select_features,
)
from xf_trainer._fitting import (
    Ensemble,
    Problem,
    Stage,
    Teach,
    distill,
    fit_teacher,
    make_teacher,
    on_one_thread,
    train_ensemble,
)
from xf_trainer._objectives import Objective
from xf_trainer._pipeline.packaging import describe_speed, outputs_of, package
from xf_trainer._report import Findings, investigate, render
from xf_trainer._settings import (
    Deadline,
    Recipe,
    Settings,
    Shape,
    choose_recipe,
    member_recipes,
    student_recipe,
)
from xf_trainer._workspace import REPORT_FILE, Progress

logger = logging.getLogger(__name__)

_VALIDATION_SHARE = 0.2
_MOST_VALIDATION_ROWS = 20_000
_FINISHING_SECONDS = 5
_SCREENING_SHARE = 0.3  # of the time left
_HURRIED = 0.5  # of the planned steps
_FREE_TO_CHANGE_ON_RESUME = ("time_limit", "threads")


@dataclass(frozen=True)
class Trained:
    graph: GraphFile
    weights: bytes
    findings: Findings

    def files(self) -> dict[str, bytes]:
        """The model's folder."""
        card = self.graph.card
        return {
            CARD_FILE: card.to_text().encode(),
            WEIGHTS_FILE: self.weights,
            self.graph.name: self.graph.content,
            REPORT_FILE: render(card, self.findings).encode(),
        }


def choose_device(name: str) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        raise BackendError(
            "--device cuda was asked for, but torch finds no GPU. Check the driver with "
            "nvidia-smi, and that torch is a CUDA build."
        )
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


def train(loaded: Loaded, settings: Settings, progress: Progress, deadline: Deadline) -> Trained:
    # The long stages share out the threads themselves. The rest is quickest on one.
    with on_one_thread() if settings.teacher is None else nullcontext():  # it may want them all
        return _train(loaded, settings, progress, deadline)


def _train(loaded: Loaded, settings: Settings, progress: Progress, deadline: Deadline) -> Trained:
    started, device, seed = time.monotonic(), choose_device(settings.device), settings.seed
    teacher = (
        None if settings.teacher is None else make_teacher(settings.teacher, loaded.dataset.schema)
    )
    split = Splitter(loaded.dataset, seed).hold_out(_VALIDATION_SHARE, _MOST_VALIDATION_ROWS)
    information = mutual_information(loaded.dataset, split[0], seed)
    n_offered = len(information)
    if progress.folder:
        progress.belongs_to(_identity(loaded.dataset, settings, device))
    loaded, information = select_features(
        loaded, split, information, settings, deadline.share(_SCREENING_SHARE), progress
    )
    dataset, is_screened = loaded.dataset, len(information) < n_offered
    if settings.crosses and settings.preset != "paper" and settings.max_features is None:
        dataset = add_crosses(dataset, split[0], seed)
    if dataset.schema.crosses:
        information = mutual_information(dataset, split[0], seed)
    _log_columns(dataset, loaded.verdicts)

    shape = Shape(len(split[0]), len(information))
    recipe = (choose_recipe if teacher is None else student_recipe)(settings, shape)
    rows, splits = _splits(dataset, split, recipe, settings)
    if recipe.folds > 1 or len(rows) == len(split[0]):
        recipe = replace(recipe, refit=False)
    problem = Problem.of(dataset, rows, information, recipe, device, seed)
    stage = Stage(
        "network", seed, thread_count(settings.threads), _leaving_time_to_finish(deadline), progress
    )
    if settings.tune:
        from xf_trainer._tuning import tune  # Optuna is slow to import

        recipe = tune(problem, recipe, split, settings, stage.part("tuning", 0.7))
    own_teacher, taught = None, dataset.teacher_outputs
    if teacher is None:
        _log_plan(recipe, splits, device)
        share = 0.6 if settings.distill else 1
        recipes = member_recipes(recipe, settings, len(splits))
        ensemble = train_ensemble(problem, recipes, splits, stage.part(stage.name, share))
        if not settings.distill and is_screened:
            # The training rows' labels chose the features, so even out of fold they would flatter.
            ensemble = Ensemble.of(problem, ensemble.members, among=split[1])
        ensemble = ensemble.unbiased(rows)
        taught = None if taught is None else taught[ensemble.held_out]
    if settings.has_student:
        own_teacher = ensemble if teacher is None else None
        teach: Teach = own_teacher.outputs if own_teacher else fit_teacher(teacher, dataset, rows)
        recipe, taught = student_recipe(settings, shape), teach(dataset.rows[split[1]])
        recipe = replace(recipe, refit=recipe.refit and not dataset.n_given_for_validation)
        rows = np.arange(len(dataset)) if recipe.refit else rows
        ensemble = distill(problem, teach, recipe, split, stage.part("student", 1)).unbiased(rows)

    facts = _facts(ensemble, recipe, settings, rows, device)
    if taught is not None:
        facts["teacher"] = {
            "metrics": problem.objective.metrics(dataset, ensemble.held_out, taught)
        }
    graph, weights = package(ensemble, rows, facts, seed)
    predict = outputs_of(ensemble.members[0].held_out_network, ensemble, graph.card)
    findings = investigate(ensemble, predict, loaded.verdicts, seed, deadline)
    _log_results(facts, problem.objective, time.monotonic() - started)
    if own_teacher:
        _log_speeds(own_teacher, graph, rows, seed)
    return Trained(graph, weights, findings)


def _leaving_time_to_finish(deadline: Deadline) -> Deadline:
    """Exporting and the report take a few seconds, which a time limit must leave."""
    left = deadline.seconds_left
    return deadline.share(min(0.97, 1 - _FINISHING_SECONDS / max(left, 3 * _FINISHING_SECONDS)))


def _splits(
    dataset: Dataset, split: Split, recipe: Recipe, settings: Settings
) -> tuple[Integers, list[Split]]:
    """The rows that the model may learn from, and each member's split."""
    everything = np.arange(len(dataset))
    if recipe.folds == 1:
        is_kept_apart = dataset.n_given_for_validation or settings.has_student or not recipe.refit
        if is_kept_apart or recipe.members <= 2:
            return split[0] if is_kept_apart else everything, [split] * recipe.members
        # A small table's fifth is a poor guide, so each member stops and is measured by another.
        splits = Splitter(dataset, settings.seed).hold_outs(
            _VALIDATION_SHARE, _MOST_VALIDATION_ROWS
        )
        return everything, list(islice(splits, recipe.members))
    rows = split[0] if settings.distill else everything  # a student needs rows that no teacher saw
    if dataset.n_given_for_validation and not settings.distill:
        logger.info(
            "The validation rows join the others, and all are shared out between the folds."
        )
    if recipe.folds > len(rows):
        raise InputError(f"There are {recipe.folds} folds, but only {len(rows)} rows to share out.")
    return rows, Splitter(dataset, settings.seed).folds(rows, recipe.folds) * recipe.members


def _identity(dataset: Dataset, settings: Settings, device: torch.device) -> dict[str, Any]:
    digest = hashlib.sha256(repr((dataset.schema, dataset.n_given_for_validation)).encode())
    taught = [] if dataset.teacher_outputs is None else [dataset.teacher_outputs]
    for array in (
        dataset.rows.numbers,
        dataset.rows.codes,
        dataset.truth,
        dataset.weights,
        *taught,
    ):
        digest.update(np.ascontiguousarray(array).view(np.uint8).reshape(-1).data)
    fixed = {k: v for k, v in asdict(settings).items() if k not in _FREE_TO_CHANGE_ON_RESUME}
    return fixed | {"data": digest.hexdigest(), "device": device.type}


def _facts(
    ensemble: Ensemble, recipe: Recipe, settings: Settings, rows: Integers, device: torch.device
) -> dict[str, Any]:
    histories = [member.history for member in ensemble.members]
    pace = min(float(np.mean([history.pace for history in histories])), 1)
    if pace < _HURRIED:
        logger.warning(
            worded(
                "The --time-limit left %.3g of the %.3g epochs planned, in %d steps. The model may "
                "be far from its best: allow more time, or fewer features with --max-features."
            ),
            pace * recipe.epochs,
            recipe.epochs,
            histories[0].step,
        )
    return {
        "preset": settings.preset,
        "seed": settings.seed,
        "device": device.type,
        "tune": settings.tune,
        "recipe": asdict(recipe) | ({"epochs": pace * recipe.epochs} if pace < 0.999 else {}),
        "planned_epochs": recipe.epochs,
        "epochs_run": [history.epochs[-1] for history in histories],
        "steps": [history.step for history in histories],
        "rows": len(rows),
        "measured_on": "out of fold"
        if len({m.split[1][0] for m in ensemble.members}) > 1
        else "validation",
        "measured_rows": len(ensemble.held_out),
        "metrics": ensemble.metrics(),
        "baseline": ensemble.constant_metrics(),
        "temperature": ensemble.temperature,
    }


def _log_columns(dataset: Dataset, verdicts: list[Verdict]) -> None:
    target = dataset.schema.target
    lines = [
        (v.name, v.kind, f"{v.missing_share:.1%}" if v.missing_share else "", v.note)
        for v in verdicts
    ]
    lines += [(c.name, "cross", "", f"{len(c.keys):,} levels") for c in dataset.schema.crosses]
    logger.info("%s", format_table([("column", "kind", "missing", "notes"), *lines]))
    logger.info("Target %s (--task overrides), %s rows.", target.describe(), f"{len(dataset):,}")


def _log_plan(recipe: Recipe, splits: list[Split], device: torch.device) -> None:
    logger.info(
        "Training %d x ExcelFormer (d = %d, layers = %d) for up to %.3g epochs on %s.",
        len(splits),
        recipe.d_model,
        recipe.n_layers,
        recipe.epochs,
        device.type,
    )


def _log_results(facts: dict[str, Any], objective: Objective, seconds: float) -> None:
    lines = [("ExcelFormer", facts["metrics"]), ("constant baseline", facts["baseline"])]
    if "teacher" in facts:
        lines.insert(0, ("teacher", facts["teacher"]["metrics"]))
    logger.info(
        "Trained in %.0f s. Metrics, %s (%s rows):\n%s",
        seconds,
        facts["measured_on"],
        f"{facts['measured_rows']:,}",
        format_table([(name, describe_metrics(metrics)) for name, metrics in lines]),
    )
    if facts["recipe"]["refit"]:
        logger.info("After they were measured, the model learned from those rows too.")
    if objective.mean_loss(facts["metrics"]) >= objective.mean_loss(facts["baseline"]):
        logger.warning("The model is no better than a constant on the held-out rows.")


def _log_speeds(teacher: Ensemble, student: GraphFile, rows: Integers, seed: int) -> None:
    graphs = {"teacher": package(teacher, rows, {}, seed)[0], "student": student}
    sample = teacher.problem.dataset.rows[rows[np.arange(4096) % len(rows)]]
    lines = [(name, describe_speed(graph, sample)) for name, graph in graphs.items()]
    logger.info("The student is the model saved.\n%s", format_table(lines))
