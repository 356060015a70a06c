"""The training set of a network's first run, and of its refit."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from xf_runtime._base import Integers
from xf_trainer._dataset import Split
from xf_trainer._fitting.loop import History, Stage
from xf_trainer._fitting.problem import Problem
from xf_trainer._model import Examples, ExcelFormer

_REFIT_REPEATS = 2  # of each validation row, because the first run did not train on those


class TrainingSet(NamedTuple):
    examples: Examples
    rows: Integers
    """The indices of the examples that make up an epoch. An index may repeat."""
    size: int
    """The number of rows that the recipe's epochs are spread over."""


class Curriculum:
    """Training on the table's labels, any soft targets and, in an update, rehearsed rows."""

    title = "Training"

    def first(
        self,
        problem: Problem,
        network: ExcelFormer,
        examples: Examples,
        rows: Integers,
        stage: Stage,
    ) -> TrainingSet:
        """Return the training set of a network's first run, made from the dataset's `rows`.

        Args:
            examples: all the dataset's rows, as that network takes them.
        """
        loss, memory = problem.loss, problem.memory
        outputs = problem.dataset.soft_targets
        if outputs is not None:  # each target is averaged with its soft target
            soft = problem.tensor(loss.soft_targets(outputs))
            examples = replace(
                examples, targets=loss.dense_targets(examples.targets).lerp(soft, 0.5)
            )
        if memory is None:
            return TrainingSet(examples, rows, len(rows))
        old = problem.rehearsed(network, slice(None))
        repeated = np.tile(rows, memory.n_repeats)
        targets = loss.dense_targets(examples.targets).expand(-1, old.targets.shape[1])
        scale = (len(repeated) + len(old)) / (len(rows) + memory.n_old_rows)  # for a mean of 1
        both = Examples.joined(
            Examples(examples.inputs, targets, examples.weights * (scale / memory.n_repeats)),
            Examples(old.inputs, old.targets, old.weights * (scale * memory.n_old_rows)),
        )
        return TrainingSet(
            both, np.append(repeated, np.arange(len(examples), len(both))), len(rows)
        )

    def refit(
        self,
        problem: Problem,
        network: ExcelFormer,
        examples: Examples,
        first: "FirstRun",
        stage: Stage,
    ) -> TrainingSet:
        """Return the training set of the refit, which includes the rows that were held out."""
        rows, training = problem.dataset.main_rows, first.split[0]
        if problem.dataset.times is None:
            rows = np.concatenate([training, *[np.setdiff1d(rows, training)] * _REFIT_REPEATS])
        return self.first(problem, network, examples, rows, stage)


class FirstRun(NamedTuple):
    split: Split
    training_set: TrainingSet
    history: History
