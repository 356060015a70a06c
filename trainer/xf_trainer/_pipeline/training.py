"""From loaded rows to a finished model: the one path behind `xf-train` and the estimators."""

import hashlib
import logging
import time
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import asdict, dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
import torch

from xf_runtime._base import (
    BackendError,
    Doubles,
    GpuMemoryError,
    InputError,
    Integers,
    thread_count,
    worded,
)
from xf_runtime._format import CARD_FILE, WEIGHTS_FILE, GraphFile
from xf_runtime._monitoring import Evaluation, Metrics, main_metrics
from xf_trainer._data import (
    Dataset,
    EarlierModel,
    Loaded,
    Split,
    Splitter,
    add_crosses,
    add_derived,
    mutual_information,
    select_features,
    warn_of_leaks,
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
    with_fitted_threshold,
)
from xf_trainer._pipeline.account import log_columns, log_plan, log_results, log_speeds
from xf_trainer._pipeline.packaging import outputs_of, package, predictor_for
from xf_trainer._report import Findings, investigate, render
from xf_trainer._settings import (
    Deadline,
    Recipe,
    Settings,
    Shape,
    choose_recipe,
    member_recipes,
    read_class_weights,
    read_threshold,
    student_recipe,
    update_recipe,
)
from xf_trainer._workspace import REPORT_FILE, Progress

logger = logging.getLogger(__name__)

_FINISHING_SECONDS = 7
_SCREENING_SHARE = 0.3  # of the time left
_HURRIED = 0.5  # of the planned steps
_RARE_ROWS = 20  # of a category's levels, on average
_RECORDED = ("class_weight", "metric", "split_time", "split_group")
_FREE_TO_CHANGE_ON_RESUME = ("time_limit", "threads", "mlflow")


@dataclass(frozen=True)
class Trained:
    graph: GraphFile
    weights: bytes
    findings: Findings

    def files(self) -> dict[str, bytes]:
        """The model's folder."""
        card = self.graph.card
        try:
            with on_one_thread():
                report = render(self.graph, predictor_for(card, self.weights), self.findings)
        except Exception:  # no picture is worth a training run
            logger.exception(report := "The report could not be made. The model is whole.")
        return {
            CARD_FILE: card.to_text().encode(),
            WEIGHTS_FILE: self.weights,
            self.graph.name: self.graph.content,
            REPORT_FILE: report.encode(),
        }


def choose_device(name: str) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        raise BackendError(
            "--device cuda was asked for, but torch finds no GPU. Check the driver with "
            "nvidia-smi, and that torch is a CUDA build."
        )
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


def train(loaded: Loaded, progress: Progress, deadline: Deadline) -> Trained:
    # The long stages share out the threads themselves. The rest is quickest on one.
    # A teacher may want them all.
    with on_one_thread() if loaded.settings.teacher is None else nullcontext():
        try:
            return _train(loaded, progress, deadline)
        except torch.OutOfMemoryError as error:
            raise GpuMemoryError(
                "The GPU is out of memory. Stop what else uses it (nvidia-smi lists that), lower "
                "batch_size, or train with --device cpu."
            ) from error


def _train(loaded: Loaded, progress: Progress, deadline: Deadline) -> Trained:
    settings, n_offered = loaded.settings, len(loaded.dataset.schema.features)
    started, device, seed = time.monotonic(), choose_device(settings.device), settings.seed
    teacher = (
        None if settings.teacher is None else make_teacher(settings.teacher, loaded.dataset.schema)
    )
    split = Splitter(loaded.dataset, seed).hold_out()
    if progress.folder:
        progress.belongs_to(_identity(loaded, device))
    with on_one_thread():  # a teacher or not: on a busy machine, small trees' threads only wait
        loaded, information = _features(loaded, split, progress, deadline)
    dataset = loaded.dataset
    is_screened = len(dataset.schema.owners) < n_offered and not loaded.earlier
    log_columns(dataset, loaded.verdicts)

    shape = Shape(len(split[0]), len(information))
    before = None
    if loaded.earlier:
        before = _metrics_of(loaded.earlier, dataset, split[1])
        recipe = update_recipe(settings, shape, loaded.earlier.surprise(before))
    else:
        recipe = (choose_recipe if teacher is None else student_recipe)(settings, shape)
    recipe, rows, splits = _splits(dataset, split, recipe, settings)
    problem = Problem.of(loaded, rows, information, recipe, device)
    stage = Stage(
        "network", seed, thread_count(settings.threads), _leaving_time_to_finish(deadline), progress
    )
    if settings.tune:
        from xf_trainer._tuning import tune  # Optuna is slow to import

        recipe = tune(problem, recipe, split, settings, stage.part("tuning", 0.7))
    own_teacher, taught = None, dataset.teacher_outputs
    student = _student_recipe(loaded, shape) if settings.has_student else None
    if teacher is None:
        if student:  # one that ends on all the rows needs a teacher that has too
            recipe = replace(recipe, refit=student.refit)
        log_plan(recipe, splits, shape.n_features, device)
        share = 0.6 if settings.distill else 1
        recipes = member_recipes(recipe, settings, len(splits))
        ensemble = train_ensemble(problem, recipes, splits, stage.part(stage.name, share))
        if not settings.distill and is_screened:
            # The training rows' labels chose the features, so even out of fold they would flatter.
            ensemble = Ensemble.of(problem, ensemble.members, among=split[1])
        ensemble = ensemble.unbiased(rows)
        taught = None if taught is None else taught[ensemble.held_out]
    if student:
        if teacher is None:
            own_teacher = ensemble
            teach, teach_all = _teaching(own_teacher, rows)
        else:
            teach, teach_all = fit_teacher(teacher, dataset, rows), None
        recipe, taught = student, teach(dataset.rows[split[1]])
        rows = np.arange(len(dataset)) if recipe.refit else rows
        ensemble = distill(problem, teach, recipe, split, stage.part("student", 1), teach_all)
        ensemble = ensemble.unbiased(rows)

    if (
        settings.threshold is not None
        and (rule := read_threshold(settings.threshold)).name != "fixed"
    ):
        ensemble = with_fitted_threshold(ensemble, rule)

    facts = _facts(ensemble, recipe, settings, rows, device)
    if taught is not None:
        facts["teacher"] = {"metrics": ensemble.metrics(taught)}
    if before is not None:
        facts["earlier"] = {"metrics": main_metrics(before, dataset.schema.target, settings.metric)}
    ensemble, rescue = (
        ensemble.on_cpu(),
        progress.folder and progress.folder.with_name("unexported"),
    )
    graph, weights = package(ensemble, rows, facts, seed, rescue)
    predict = outputs_of(ensemble.members[0].held_out_network, ensemble, graph.card)
    with on_one_thread():
        findings = investigate(ensemble, predict, loaded.verdicts, seed, deadline)
    log_results(facts, ensemble, time.monotonic() - started)
    if own_teacher:
        log_speeds(own_teacher, graph, rows, seed)
    return Trained(graph, weights, findings)


def _student_recipe(loaded: Loaded, shape: Shape) -> Recipe:
    recipe = student_recipe(loaded.settings, shape)
    return replace(recipe, refit=recipe.refit and not loaded.dataset.n_given_for_validation)


def _teaching(teacher: Ensemble, rows: Integers) -> tuple[Teach, Teach | None]:
    """What it says after its training `rows` alone, and after all the rows if it has had them."""
    if teacher.is_refitted:
        return teacher.before_refit().unbiased(rows).outputs, teacher.outputs
    return teacher.outputs, None


def _leaving_time_to_finish(deadline: Deadline) -> Deadline:
    """Exporting and the report take a few seconds, which a time limit must leave."""
    left = deadline.seconds_left
    return deadline.share(min(0.97, 1 - _FINISHING_SECONDS / max(left, 3 * _FINISHING_SECONDS)))


def _features(
    loaded: Loaded, split: Split, progress: Progress, deadline: Deadline
) -> tuple[Loaded, Doubles]:
    """Those that the networks will take, and their mutual information."""
    settings, seed = loaded.settings, loaded.settings.seed
    if loaded.earlier:
        loaded.earlier.warn_of_new_ranges(loaded.dataset)
        return loaded, np.array(loaded.earlier.card.mutual_information)
    information = mutual_information(loaded.dataset, split[0], seed)
    warn_of_leaks(loaded.dataset, split, information, seed)
    loaded, information = select_features(
        loaded, split, information, settings, deadline.share(_SCREENING_SHARE), progress
    )
    if settings.crosses and settings.preset != "paper" and settings.max_features is None:
        dataset = add_derived(loaded.dataset, split[0], information, seed)
        loaded = replace(loaded, dataset=add_crosses(dataset, split[0], seed))
    if len(loaded.dataset.schema.features) > len(information):
        information = mutual_information(loaded.dataset, split[0], seed)
    return loaded, information


def _metrics_of(earlier: EarlierModel, dataset: Dataset, rows: Integers) -> Metrics:
    evaluation, (truth, weights) = Evaluation(dataset.schema.target), dataset.observed(rows)
    evaluation.add(truth, predictor_for(earlier.card, earlier.weights)(dataset.rows[rows]), weights)
    return evaluation.metrics()


def _splits(
    dataset: Dataset, split: Split, recipe: Recipe, settings: Settings
) -> tuple[Recipe, Integers, list[Split]]:
    """The recipe as it can be followed, the rows that it may learn from and each member's split."""
    everything, splitter = np.arange(len(dataset)), Splitter(dataset, settings.seed)
    if recipe.folds > 1 and not splitter.has_one_split:
        rows = split[0] if settings.distill else everything  # a student needs rows no teacher saw
        if recipe.folds > len(rows):
            raise InputError(
                f"There are {recipe.folds} folds, but only {len(rows)} rows to share out."
            )
        return (
            replace(recipe, refit=False),
            rows,
            splitter.folds(rows, recipe.folds) * recipe.members,
        )
    n_members = recipe.members * recipe.folds
    is_kept_apart = bool(dataset.n_given_for_validation) or settings.has_student
    recipe = replace(recipe, refit=recipe.refit and not is_kept_apart)
    # A small table's fifth is a poor guide, so each member stops and is measured by another.
    # And a rare level's statistics need all its rows, which the members then have between them.
    has_rare_levels = len(dataset) < _RARE_ROWS * max(dataset.schema.code_counts, default=0)
    may_take_turns = not (is_kept_apart or splitter.has_one_split or settings.init_model) and (
        recipe.refit or settings.quantiles
    )
    if may_take_turns and n_members > (1 if has_rare_levels else 2):
        return recipe, everything, list(islice(splitter.hold_outs(), n_members))
    return recipe, everything if recipe.refit else split[0], [split] * n_members


def _identity(loaded: Loaded, device: torch.device) -> dict[str, Any]:
    dataset, earlier = loaded.dataset, loaded.earlier
    digest = hashlib.sha256(repr((dataset.schema, dataset.n_given_for_validation)).encode())
    arrays = dataset.rows.numbers, dataset.rows.codes, dataset.truth, dataset.weights
    for array in (*arrays, dataset.teacher_outputs, dataset.times, dataset.groups):
        if array is not None:
            digest.update(np.ascontiguousarray(array).view(np.uint8).reshape(-1).data)
    settings = replace(loaded.settings, init_model=earlier and earlier.card.weights_sha256)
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
    asked = {name: getattr(settings, name) for name in _RECORDED}
    if isinstance(settings.class_weight, Mapping):
        asked["class_weight"] = {str(k): v for k, v in read_class_weights(settings.class_weight)}
    if settings.threshold is not None:
        asked["threshold"] = str(settings.threshold)
    if settings.weight is not None:
        asked["weighted"] = True
    if earlier := ensemble.problem.earlier:
        asked["updated_from"] = earlier.card.weights_sha256
    return {name: value for name, value in asked.items() if value is not None} | {
        "preset": settings.preset,
        "seed": settings.seed,
        "device": device.type,
        "tune": settings.tune,
        "recipe": asdict(recipe) | ({"epochs": pace * recipe.epochs} if pace < 0.999 else {}),
        "planned_epochs": recipe.epochs,
        "epochs_run": [history.epochs[-1] for history in histories],
        "steps": [history.step for history in histories],
        "rows": len(rows) + (earlier.card.training["rows"] if earlier else 0),
        "measured_on": "out of fold"
        if len({m.split[1][0] for m in ensemble.members}) > 1
        else "validation",
        "measured_rows": len(ensemble.held_out),
        "metrics": ensemble.metrics(ensemble.held_out_outputs()),
        "baseline": ensemble.metrics(ensemble.constant_outputs()),
        "temperature": ensemble.temperature,
    }
