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
from xf_trainer._fitting.curriculum import Curriculum, FirstRun
from xf_trainer._fitting.ensemble import Ensemble, Member
from xf_trainer._fitting.loop import History, Run, Stage, fit
from xf_trainer._fitting.problem import Problem
from xf_trainer._fitting.threads import threads_for, torch_threads
from xf_trainer._fitting.validation import Validation
from xf_trainer._fitting.watcher import watching
from xf_trainer._model import Examples, ExcelFormer, predict
from xf_trainer._settings import Recipe

REFIT_LENGTH = 0.25  # of the epochs that led to the best round
_REFIT_RATE = 0.5
_RERUN_LENGTH = 1.5  # of those epochs too: its rate has fallen to nothing by the end


class Plan(NamedTuple):
    """How one member is to be trained."""

    recipe: Recipe
    split: Split
    stage: Stage
    place: int = 0
    """Among the members, which says which of an earlier model's it continues."""
    curriculum: Curriculum = Curriculum()


def train_ensemble(
    problem: Problem,
    recipes: Sequence[Recipe],
    splits: Sequence[Split],
    stage: Stage,
    curriculum: Curriculum,
) -> Ensemble:
    """Train a member for each recipe and split. With `refit`, each ends on all the rows."""
    members: dict[int, Member] = {}
    places = range(len(splits))
    # A member's tensors are too small to fill a GPU, or to share well between a CPU's threads.
    groups = [list(places)] if trains_together(problem) else [[i] for i in places]
    n_workers = min(stage.threads, len(groups))

    def train(turn: int) -> None:
        n_turns_left = math.ceil(len(groups) / n_workers) - turn // n_workers
        shared = replace(stage, watch=watch, threads=stage.threads // n_workers)
        plans = [
            Plan(
                recipes[i],
                splits[i],
                shared.part(names[i], 1 / n_turns_left, seed_offset=i),
                i,
                curriculum,
            )
            for i in groups[turn]
        ]
        with suppress(CancelledError):  # the member that failed has the error to report
            members.update(zip(groups[turn], train_members(problem, *plans), strict=True))

    names = [f"{stage.name}-{i + 1}" for i in places]
    shares = dict.fromkeys(names, 1.0)
    shares |= {f"{name}-refit": refit_length(problem) for name in names if recipes[0].refit}
    with watching(curriculum.title, shares) as watch:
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
        self._network, self._examples = self._start(plan.split[0])
        self._held_out_network = self._network
        self._held_out = self._examples[problem.tensor(plan.split[1])].inputs

    def _start(self, rows: Integers) -> tuple[ExcelFormer, Examples]:
        return self._problem.start(self.plan.recipe, rows, self.plan.stage.seed, self.plan.place)

    def first_run(self) -> Run:
        (recipe, split, stage, _, curriculum), problem = self.plan, self._problem
        self._lessons = curriculum.first(problem, self._network, self._examples, split[0], stage)
        epochs = max(recipe.epochs * (len(split[0]) / self._lessons.size), 0.001)
        self._recipe = replace(recipe, epochs=epochs)
        stage = stage.part(stage.name, 1 / (1 + refit_length(problem) * recipe.refit))
        validation = Validation.of(problem, split, self._network, self._examples)
        return Run(problem, self._network, self._lessons[:2], validation, self._recipe, stage)

    def refit(self, history: History) -> Run:
        """Return a short, gentle run on all the rows or, after a split by time, a new one."""
        (_, split, stage, _, curriculum), problem, recipe = self.plan, self._problem, self._recipe
        stage, first = stage.part(f"{stage.name}-refit", 1), FirstRun(split, self._lessons, history)
        if starts_again := problem.dataset.times is not None:
            self._network, self._examples = self._start(problem.dataset.main_rows)
        else:
            self._held_out_network = copy.deepcopy(self._network)
        lessons = curriculum.refit(problem, self._network, self._examples, first, stage)
        if starts_again:  # with no rows to tell it when to stop
            planned = recipe.epochs * min(history.pace, 1)
            epochs, rate = max(min(_RERUN_LENGTH * history.best_epoch, planned), planned / 2), 1.0
        else:
            epochs = REFIT_LENGTH * history.best_epoch * (first.lessons.size / lessons.size)
            rate = _REFIT_RATE
        recipe = replace(
            recipe,
            epochs=max(epochs, 0.001),
            learning_rate=recipe.learning_rate * rate,
            muon_rate=recipe.muon_rate * rate,
            mix_share=recipe.mix_share * history.strength,
            feature_dropout=recipe.feature_dropout * history.strength,
        )
        return Run(problem, self._network, lessons[:2], None, recipe, stage)

    def as_member(self, history: History) -> Member:
        network, held_out = self._network, self._held_out_network
        logits = predict(held_out, self._held_out)
        sample_logits = predict(network, self._problem.sample(self._examples))
        return Member(network, history, self.plan.split, held_out, logits, sample_logits)


def refit_length(problem: Problem) -> float:
    """Return about how long a refit takes, beside the run before it.

    The latest rows are unlike the others, and are the most like those to be scored. A short run
    would not do them justice, so after a split by time the networks start again, on all the rows.
    """
    return REFIT_LENGTH if problem.dataset.times is None else 1.0
