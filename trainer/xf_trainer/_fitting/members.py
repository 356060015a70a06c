"""Training a model's members: side by side on a CPU's threads, or as one batch on a GPU."""

import copy
import math
from collections.abc import Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from xf_runtime._base import for_each
from xf_trainer._data import Split
from xf_trainer._fitting.ensemble import Ensemble, Member
from xf_trainer._fitting.loop import History, Run, Stage, fit
from xf_trainer._fitting.problem import Problem
from xf_trainer._fitting.threads import threads_for, torch_threads
from xf_trainer._fitting.validation import Validation
from xf_trainer._fitting.watcher import watching
from xf_trainer._model import predict
from xf_trainer._settings import Recipe

REFIT_LENGTH = 0.25  # of the epochs that led to the best round
_REFIT_RATE = 0.5
_REFIT_REPEATS = 2  # the validation rows have some catching up to do


class Plan(NamedTuple):
    """How one member is to be trained."""

    recipe: Recipe
    split: Split
    stage: Stage
    place: int = 0
    """Among the members, which says which of an earlier model's it continues."""


def train_ensemble(
    problem: Problem, recipes: Sequence[Recipe], splits: Sequence[Split], stage: Stage
) -> Ensemble:
    """Train a member for each recipe and split. With `refit`, each ends on all the rows."""
    members: dict[int, Member] = {}
    places = range(len(splits))
    # A member's tensors are too small to fill a GPU, or to share well between a CPU's threads.
    groups = [list(places)] if trains_together(problem) else [[i] for i in places]
    n_workers = min(stage.threads, len(groups))

    def train(turn: int) -> None:
        n_turns_left = math.ceil(len(groups) / n_workers) - turn // n_workers
        own = replace(stage, watch=watch, threads=stage.threads // n_workers)
        plans = [
            Plan(recipes[i], splits[i], own.part(names[i], 1 / n_turns_left, seed_offset=i), i)
            for i in groups[turn]
        ]
        with suppress(CancelledError):  # the member that failed has the error to report
            members.update(zip(groups[turn], train_members(problem, *plans), strict=True))

    names = [f"{stage.name}-{i + 1}" for i in places]
    shares = dict.fromkeys(names, 1.0)
    shares |= {f"{name}-refit": REFIT_LENGTH for name in names if recipes[0].refit}
    with watching("Training", shares) as watch:
        for_each(train, range(len(groups)), n_workers, stage.cancelled.set)
    return Ensemble.of(problem, [members[i] for i in places])


def trains_together(problem: Problem) -> bool:
    return problem.positions.is_cuda


def train_members(problem: Problem, *plans: Plan) -> list[Member]:
    """Train some members of one shape as one batch."""
    with torch_threads(threads_for(plans[0].recipe, len(problem.order), plans[0].stage.threads)):
        learners = [_Learner(problem, plan) for plan in plans]
        histories = fit(*(learner.first_run() for learner in learners))
        pairs = list(zip(learners, histories, strict=True))
        fit(*(learner.refit(history) for learner, history in pairs if learner.plan.recipe.refit))
        return [learner.as_member(history) for learner, history in pairs]


class _Learner:
    """A member on its way from its plan."""

    def __init__(self, problem: Problem, plan: Plan) -> None:
        self.plan, self._problem = plan, problem
        network, examples = problem.start(plan.recipe, plan.split[0], plan.stage.seed, plan.place)
        self._network = self._held_out_network = network
        self._validation = Validation.of(problem, plan.split[1], examples)
        self._examples = problem.with_teachers_word(examples)

    def first_run(self) -> Run:
        recipe, (training, _), stage, _ = self.plan
        stage = stage.part(stage.name, 1 / (1 + REFIT_LENGTH * recipe.refit))
        given = self._examples, training
        return Run(self._problem, self._network, given, self._validation, recipe, stage)

    def refit(self, history: History) -> Run:
        recipe, (training, _), stage, _ = self.plan
        self._held_out_network = copy.deepcopy(self._network)
        others = np.setdiff1d(np.arange(len(self._examples)), training)
        rows = np.concatenate([training, *[others] * _REFIT_REPEATS])
        recipe = refit_recipe(recipe, history, len(training) / len(rows))
        stage = stage.part(f"{stage.name}-refit", 1)
        return Run(self._problem, self._network, (self._examples, rows), None, recipe, stage)

    def as_member(self, history: History) -> Member:
        network, held_out = self._network, self._held_out_network
        logits = predict(held_out, self._validation.examples.inputs)
        sample_logits = predict(network, self._problem.sample(self._examples))
        return Member(network, history, self.plan.split, held_out, logits, sample_logits)


def refit_recipe(recipe: Recipe, history: History, old_share: float) -> Recipe:
    """For a short, gentle run on more rows, of which `old_share` are those of the `history`."""
    return replace(
        recipe,
        epochs=max(REFIT_LENGTH * history.best_epoch * old_share, 0.001),
        learning_rate=recipe.learning_rate * _REFIT_RATE,
        muon_rate=recipe.muon_rate * _REFIT_RATE,
        mix_share=recipe.mix_share * history.strength,
        feature_dropout=recipe.feature_dropout * history.strength,
    )
