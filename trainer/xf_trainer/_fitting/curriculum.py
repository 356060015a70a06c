"""The training set of a network's first run, and of its refit."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from xf_runtime._base import Integers
from xf_trainer._dataset import Dataset, Split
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
    reads_spill = True
    """Whether to train on all of a large table's rows, and not only on its sample."""

    def block(
        self,
        problem: Problem,
        network: ExcelFormer,
        block: tuple[Dataset, Examples],
        random: np.random.Generator,
    ) -> Examples:
        """Return the examples to train on for one block of the spill."""
        examples, memory = _with_soft_targets(problem, *block), problem.memory
        if memory is None:
            return examples
        n_old = min(
            math.ceil(len(examples) * len(memory.rows) / len(problem.dataset)), len(memory.rows)
        )
        start = random.integers(len(memory.rows) - n_old + 1)
        old = problem.rehearsed(network, slice(start, start + n_old))
        size = len(examples) + n_old
        return _with_old(
            problem,
            examples,
            old,
            size * memory.new_share / len(examples),
            size * (1 - memory.new_share),
        )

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
        memory = problem.memory
        examples = _with_soft_targets(problem, problem.dataset, examples)
        if memory is None:
            return TrainingSet(examples, rows, len(rows))
        old = problem.rehearsed(network, slice(None))
        repeated = np.tile(rows, memory.n_repeats)
        scale = (len(repeated) + len(old)) / (len(rows) + memory.n_old_rows)  # for a mean of 1
        both = _with_old(
            problem, examples, old, scale / memory.n_repeats, scale * memory.n_old_rows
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


def _with_soft_targets(problem: Problem, dataset: Dataset, examples: Examples) -> Examples:
    """Return the examples with each target averaged with its soft target, if there are any."""
    if dataset.soft_targets is None:
        return examples
    soft = problem.tensor(problem.loss.soft_targets(dataset.soft_targets))
    return replace(examples, targets=problem.loss.dense_targets(examples.targets).lerp(soft, 0.5))


def _with_old(
    problem: Problem, new: Examples, old: Examples, new_factor: float, old_factor: float
) -> Examples:
    targets = problem.loss.dense_targets(new.targets).expand(-1, old.targets.shape[1])
    return Examples.joined(
        Examples(new.inputs, targets, new.weights * new_factor),
        Examples(old.inputs, old.targets, old.weights * old_factor),
    )


class FirstRun(NamedTuple):
    split: Split
    training_set: TrainingSet
    history: History
