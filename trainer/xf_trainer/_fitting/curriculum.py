"""What a network learns from, in its first run and in its refit."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from xf_runtime._base import Integers
from xf_trainer._dataset import Split
from xf_trainer._fitting.loop import History, Stage
from xf_trainer._fitting.problem import Problem
from xf_trainer._model import Examples, ExcelFormer

_REFIT_REPEATS = 2  # of the validation rows, which have some catching up to do


class Lessons(NamedTuple):
    examples: Examples
    rows: Integers
    """Those of the examples that make an epoch. They may repeat."""
    size: int
    """How many rows the recipe's epochs are shared out over."""


class Curriculum:
    """The table's own labels, with any soft targets, and in an update rows like the old ones."""

    title = "Training"

    def first(
        self,
        problem: Problem,
        network: ExcelFormer,
        examples: Examples,
        rows: Integers,
        stage: Stage,
    ) -> Lessons:
        """Return the lessons that some of the dataset's rows give a network.

        Args:
            examples: all the dataset's rows, as that network takes them.
        """
        loss, memory = problem.loss, problem.memory
        if (outputs := problem.dataset.soft_targets) is not None:  # each target goes halfway there
            soft = problem.tensor(loss.soft_targets(outputs))
            examples = replace(examples, targets=loss.mixable(examples.targets).lerp(soft, 0.5))
        if memory is None:
            return Lessons(examples, rows, len(rows))
        old, repeated = problem.rehearsed(network, slice(None)), np.tile(rows, memory.n_repeats)
        targets = loss.mixable(examples.targets).expand(-1, old.targets.shape[1])
        scale = (len(repeated) + len(old)) / (len(rows) + memory.n_old_rows)  # for a mean of 1
        both = Examples.joined(
            Examples(examples.inputs, targets, examples.weights * (scale / memory.n_repeats)),
            Examples(old.inputs, old.targets, old.weights * (scale * memory.n_old_rows)),
        )
        return Lessons(both, np.append(repeated, np.arange(len(examples), len(both))), len(rows))

    def refit(
        self,
        problem: Problem,
        network: ExcelFormer,
        examples: Examples,
        first: "FirstRun",
        stage: Stage,
    ) -> Lessons:
        """Return the lessons of a last run, which also has the rows that were held out."""
        rows, training = problem.dataset.main_rows, first.split[0]
        if problem.dataset.times is None:
            rows = np.concatenate([training, *[np.setdiff1d(rows, training)] * _REFIT_REPEATS])
        return self.first(problem, network, examples, rows, stage)


class FirstRun(NamedTuple):
    split: Split
    lessons: Lessons
    history: History
