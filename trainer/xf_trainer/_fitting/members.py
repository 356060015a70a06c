"""Training a model's members: side by side on a CPU's threads, or as one batch on a GPU."""

import copy
import math
from collections.abc import Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from xf_runtime._base import Integers, for_each
from xf_trainer._dataset import Split
from xf_trainer._fitting.curriculum import Curriculum, FirstRun, TrainingSet
from xf_trainer._fitting.ensemble import Ensemble, Member
from xf_trainer._fitting.feeds import Feed, FromDisk, FromMemory
from xf_trainer._fitting.loop import History, Run, Stage, fit
from xf_trainer._fitting.problem import Problem
from xf_trainer._fitting.threads import threads_for, torch_threads
from xf_trainer._fitting.validation import Validation
from xf_trainer._fitting.watcher import watching
from xf_trainer._model import Examples, ExcelFormer, predict
from xf_trainer._settings import Recipe

REFIT_LENGTH = 0.25  # of the epochs that led to the best round
_REFIT_RATE = 0.5
_RERUN_LENGTH = 1.5  # also of those epochs, and longer because its learning rate decays to zero
_FEWEST_RERUN_EPOCHS = 2


class Plan(NamedTuple):
    """The recipe, rows and stage with which one member is trained."""

    recipe: Recipe
    split: Split
    stage: Stage
    place: int = 0
    """The member's index, which says which member of an earlier model it continues."""
    curriculum: Curriculum = Curriculum()


def train_ensemble(
    problem: Problem,
    recipes: Sequence[Recipe],
    splits: Sequence[Split],
    stage: Stage,
    curriculum: Curriculum,
) -> Ensemble:
    """Train a member for each recipe and split. With `refit`, each ends on all the rows."""
    members = train_places(problem, recipes, splits, stage, curriculum, range(len(splits)))
    return Ensemble.of(problem, [members[i] for i in range(len(splits))])


def train_places(
    problem: Problem,
    recipes: Sequence[Recipe],
    splits: Sequence[Split],
    stage: Stage,
    curriculum: Curriculum,
    places: Sequence[int],
) -> dict[int, Member]:
    """Train those of an ensemble's members that have these indices."""
    members: dict[int, Member] = {}
    # A member's tensors are too small to fill a GPU, or to share well between a CPU's threads.
    shapes = {recipe.architecture(len(problem.order)) for recipe in recipes}
    is_one_batch = batches_members(problem) and len(shapes) == 1
    groups = [list(places)] if is_one_batch else [[i] for i in places]
    n_workers = min(stage.threads, len(groups))

    def train(turn: int) -> None:
        n_turns_left = math.ceil(len(groups) / n_workers) - turn // n_workers
        share = 1 / n_turns_left
        worker = replace(stage, watch=watch, threads=stage.threads // n_workers)
        plans = [
            Plan(recipes[i], splits[i], worker.part(names[i], share, seed_offset=i), i, curriculum)
            for i in groups[turn]
        ]
        with suppress(CancelledError):  # the member that failed has the error to report
            members.update(zip(groups[turn], train_members(problem, *plans), strict=True))

    names = {i: f"{stage.name}-{i + 1}" for i in places}
    shares = dict.fromkeys(names.values(), 1.0)
    if recipes[0].refit:
        shares |= {f"{name}-refit": refit_length(problem) for name in names.values()}
    with watching(curriculum.title, shares) as watch:
        for_each(train, range(len(groups)), n_workers, stage.cancelled.set)
    return members


def batches_members(problem: Problem) -> bool:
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
    """The state of one member's training, from its first run to its refit."""

    def __init__(self, problem: Problem, plan: Plan) -> None:
        self.plan, self._problem = plan, problem
        self._network, self._examples = self._start(plan.split[0])
        self._held_out_network = self._network
        self._held_out = self._examples[problem.tensor(plan.split[1])].inputs

    def _start(self, rows: Integers) -> tuple[ExcelFormer, Examples]:
        return self._problem.start(self.plan.recipe, rows, self.plan.stage.seed, self.plan.place)

    def _feed(self, training_set: TrainingSet, *, with_held: bool = False) -> Feed:
        """Return the feed of the training set or, if that is only a sample, of the spill."""
        problem, plan, network = self._problem, self.plan, self._network
        if not (problem.spill and plan.curriculum.reads_spill):
            return FromMemory(*training_set[:2], plan.stage.team)
        read = problem.spilled(plan.place, with_held=with_held)
        return FromDisk(
            problem.spill.block_sizes(with_held=with_held),
            lambda block, random: plan.curriculum.block(problem, network, read(block), random),
            plan.stage.team,
        )

    def first_run(self) -> Run:
        recipe, split, stage, _, curriculum = self.plan
        problem = self._problem
        self._training_set = curriculum.first(
            problem, self._network, self._examples, split[0], stage
        )
        epochs = max(recipe.epochs * (len(split[0]) / self._training_set.size), 0.001)
        self._recipe = replace(recipe, epochs=epochs)
        stage = stage.part(stage.name, 1 / (1 + refit_length(problem)) if recipe.refit else 1.0)
        validation = Validation.of(problem, split, self._network, self._examples)
        run = Run(
            problem, self._network, self._feed(self._training_set), validation, self._recipe, stage
        )
        self._last_network = run.stepper.average
        return run

    def refit(self, history: History) -> Run:
        """Return a short, gentle run on all the rows or, after a split by time, a new one."""
        _, split, stage, _, curriculum = self.plan
        self._problem = self._problem.restarted
        problem, recipe = self._problem, self._recipe
        stage = stage.part(f"{stage.name}-refit", 1)
        first = FirstRun(split, self._training_set, history)
        starts_again = problem.dataset.times is not None
        if starts_again:
            self._network, self._examples = self._start(problem.dataset.main_rows)
        else:
            self._held_out_network = copy.deepcopy(self._network)
        training_set = curriculum.refit(problem, self._network, self._examples, first, stage)
        if starts_again:  # there are no validation rows for early stopping
            planned = recipe.epochs * min(history.pace, 1)
            epochs = min(max(_RERUN_LENGTH * history.best_epoch, _FEWEST_RERUN_EPOCHS), planned)
            if problem.memory:  # the few new rows are repeated, and are soon memorised
                epochs = history.first_good_epoch
            rate = 1.0
        else:
            relative_size = first.training_set.size / training_set.size
            epochs = REFIT_LENGTH * history.best_epoch * relative_size
            rate = _REFIT_RATE
        recipe = replace(
            recipe,
            epochs=max(epochs, 0.001),
            learning_rate=recipe.learning_rate * rate,
            muon_rate=recipe.muon_rate * rate,
            mix_share=recipe.mix_share * history.strength,
            feature_dropout=recipe.feature_dropout * history.strength,
        )
        return Run(
            problem, self._network, self._feed(training_set, with_held=True), None, recipe, stage
        )

    def as_member(self, history: History) -> Member:
        network, held_out = self._network, self._held_out_network
        logits = predict(held_out, self._held_out)
        sample_logits = predict(network, self._problem.sample(self._examples))
        last_logits = predict(self._last_network, self._held_out)
        split = self.plan.split
        factor = self._training_set.size / len(split[0])  # to the recipe's epochs, of real rows
        epochs = [factor * epoch for epoch in history.epochs]
        history = replace(history, epochs=epochs, best_epoch=factor * history.best_epoch)
        return Member(network, history, split, held_out, logits, last_logits, sample_logits)


def refit_length(problem: Problem) -> float:
    """Return about how long a refit takes, relative to the first run.

    The latest rows are unlike the others, and are the most like those to be scored. A short run
    would learn too little from them, so after a split by time the networks restart on all the rows.
    """
    return REFIT_LENGTH if problem.dataset.times is None else 1.0
