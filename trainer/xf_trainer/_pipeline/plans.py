"""The three kinds of run, each a short plan over the same stages: fresh, distilled and updated."""

from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from xf_runtime._base import Doubles, InputError, Integers
from xf_trainer._data import Dataset, Loaded, Split, Splitter
from xf_trainer._fitting import (
    Ensemble,
    Problem,
    Stage,
    Teach,
    distill,
    fit_teacher,
    make_teacher,
    train_ensemble,
    with_fitted_threshold,
)
from xf_trainer._pipeline.account import log_plan
from xf_trainer._pipeline.packaging import predictor_for
from xf_trainer._settings import (
    Recipe,
    Settings,
    Shape,
    choose_recipe,
    member_recipes,
    read_threshold,
    student_recipe,
    update_recipe,
)
from xf_trainer._updating import Inheritance, Memory

_RARE_ROWS = 20  # of a category's levels, on average
_TUNING_SHARE, _TEACHER_SHARE = 0.7, 0.6  # of the time left


@dataclass(frozen=True)
class Prepared:
    """What every plan starts from."""

    loaded: Loaded
    split: Split
    information: Doubles
    has_chosen_features: bool
    """Whether the labels of the split's training rows decided which features there are."""
    device: torch.device
    stage: Stage

    @property
    def shape(self) -> Shape:
        return Shape(len(self.split[0]), len(self.information))


@dataclass(frozen=True)
class Fitted:
    """What every plan ends with: a calibrated ensemble."""

    ensemble: Ensemble
    recipe: Recipe
    rows: Integers
    """Those that it has learned from."""
    rivals: dict[str, NDArray[Any]] = field(default_factory=dict)
    """The outputs of its "teacher", or of the "earlier" model, for the held-out rows."""
    teacher: Ensemble | None = None
    """If that is one of our own."""


def fit_model(prepared: Prepared) -> Fitted:
    settings = prepared.loaded.settings
    plan = _update if prepared.loaded.earlier else _distil if settings.has_student else _fresh
    fitted = plan(prepared)
    if settings.threshold is None or (rule := read_threshold(settings.threshold)).name == "fixed":
        return fitted
    return replace(fitted, ensemble=with_fitted_threshold(fitted.ensemble, rule))


def _fresh(prepared: Prepared) -> Fitted:
    recipe, rows, splits, problem = _planned(
        prepared, choose_recipe(prepared.loaded.settings, prepared.shape)
    )
    recipe = _tuned(prepared, problem, recipe)
    return _trained(prepared, problem, recipe, rows, splits)


def _update(prepared: Prepared) -> Fitted:
    loaded, earlier = prepared.loaded, prepared.loaded.earlier
    assert earlier is not None
    inheritance, predict = (
        Inheritance(earlier, loaded.dataset),
        predictor_for(earlier.card, earlier.weights),
    )
    memory = Memory.of(inheritance, predict, loaded.settings.seed)
    n_in_an_epoch = len(memory.rows) + memory.n_repeats * prepared.shape.n_rows
    recipe = update_recipe(loaded.settings, prepared.shape, n_in_an_epoch)
    prepared = replace(prepared, information=inheritance.information)
    recipe, rows, splits, problem = _planned(prepared, recipe, memory)
    fitted = _trained(prepared, problem, recipe, rows, splits)
    before = inheritance.earlier_rates(predict, loaded.dataset.rows[fitted.ensemble.held_out])
    return replace(fitted, rivals=fitted.rivals | {"earlier": before})


def _distil(prepared: Prepared) -> Fitted:
    settings, dataset = prepared.loaded.settings, prepared.loaded.dataset
    recipe = student_recipe(settings, prepared.shape)
    recipe = replace(recipe, refit=recipe.refit and not dataset.n_given_for_validation)
    problem, teacher, teach, teach_all = (
        _own_teacher if settings.teacher is None else _users_teacher
    )(prepared, recipe)
    rows = dataset.own_rows if recipe.refit else prepared.split[0]
    stage = prepared.stage.part("student", 1)
    student = distill(problem, teach, recipe, prepared.split, stage, teach_all).unbiased(rows)
    return Fitted(
        student, recipe, rows, {"teacher": teach(dataset.rows[student.held_out])}, teacher
    )


Teaching = tuple[Problem, Ensemble | None, Teach, Teach | None]
"""With what the teacher says before it has seen the held-out rows, and after it if it does."""


def _own_teacher(prepared: Prepared, student: Recipe) -> Teaching:
    recipe, rows, splits, problem = _planned(
        prepared, choose_recipe(prepared.loaded.settings, prepared.shape)
    )
    # A student that ends on all the rows needs a teacher that has too.
    recipe = replace(_tuned(prepared, problem, recipe), refit=student.refit)
    stage = prepared.stage.part(prepared.stage.name, _TEACHER_SHARE)
    shortened = replace(prepared, stage=stage, has_chosen_features=False)
    rows = problem.dataset.own_rows if recipe.refit else rows
    teacher = _trained(shortened, problem, recipe, rows, splits).ensemble
    return (
        problem,
        teacher,
        teacher.before_refit().outputs,
        teacher.outputs if recipe.refit else None,
    )


def _users_teacher(prepared: Prepared, student: Recipe) -> Teaching:
    dataset, given = prepared.loaded.dataset, prepared.loaded.settings.teacher
    teach = fit_teacher(make_teacher(given, dataset.schema), dataset, prepared.split[0])
    teach_all = None
    if student.refit and dataset.times is not None:
        teach_all = fit_teacher(make_teacher(given, dataset.schema), dataset, dataset.own_rows)
    return _planned(prepared, student)[3], None, teach, teach_all


def _tuned(prepared: Prepared, problem: Problem, recipe: Recipe) -> Recipe:
    if not (settings := prepared.loaded.settings).tune:
        return recipe
    from xf_trainer._tuning import tune  # Optuna is slow to import

    return tune(
        problem, recipe, prepared.split, settings, prepared.stage.part("tuning", _TUNING_SHARE)
    )


def _trained(
    prepared: Prepared, problem: Problem, recipe: Recipe, rows: Integers, splits: list[Split]
) -> Fitted:
    log_plan(recipe, splits, prepared.shape.n_features, prepared.device)
    recipes = member_recipes(recipe, prepared.loaded.settings, len(splits))
    ensemble = train_ensemble(problem, recipes, splits, prepared.stage)
    if prepared.has_chosen_features:  # so that even out of fold the other rows would flatter it
        ensemble = Ensemble.of(problem, ensemble.members, among=prepared.split[1])
    taught = problem.dataset.teacher_outputs
    rivals = {} if taught is None else {"teacher": taught[ensemble.held_out]}
    return Fitted(ensemble.unbiased(rows), recipe, rows, rivals)


def _planned(
    prepared: Prepared, recipe: Recipe, memory: Memory | None = None
) -> tuple[Recipe, Integers, list[Split], Problem]:
    loaded = prepared.loaded
    recipe, rows, splits = _splits(loaded.dataset, prepared.split, recipe, loaded.settings)
    # Where a student ends on the latest rows, the knots must reach them too.
    ends_on_all = loaded.settings.has_student and loaded.dataset.times is not None
    scaled = loaded.dataset.own_rows if ends_on_all else rows
    problem = Problem.of(loaded, scaled, prepared.information, recipe, prepared.device, memory)
    return recipe, rows, splits, problem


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
