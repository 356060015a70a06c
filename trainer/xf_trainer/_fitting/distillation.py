"""A student, trained on a teacher's predictions for real rows and Swap-Mixed ones."""

import math
from dataclasses import dataclass, replace

import numpy as np

from xf_runtime._base import Integers
from xf_trainer._fitting.curriculum import Curriculum, FirstRun, TrainingSet
from xf_trainer._fitting.loop import Stage
from xf_trainer._fitting.members import REFIT_LENGTH
from xf_trainer._fitting.problem import Problem
from xf_trainer._fitting.teacher import Teach
from xf_trainer._fitting.threads import torch_threads
from xf_trainer._fitting.tree_guidance import swap_cells
from xf_trainer._model import Examples, ExcelFormer

_ROWS_PER_BLOCK = 2**13
_MAX_MIXED_CELLS = 2**22
_MAX_MIXED_PER_REAL = 20
_MAX_SWAPPED = 0.5
_LABELLING_SHARE = 0.3  # of the time left
_MAX_PASSES = 8  # over the true labels, which are soon memorised with no mixup


@dataclass(frozen=True)
class Distillation(Curriculum):
    """Training on a teacher's predictions.

    The recipe's epochs count passes over as many rows as the training split has.
    """

    teach: Teach
    """A teacher that has not seen the validation rows."""
    teach_all: Teach | None = None
    """A teacher that has seen the validation rows, for the refit."""

    title = "Distilling"
    reads_spill = False

    def first(
        self,
        problem: Problem,
        network: ExcelFormer,
        examples: Examples,
        rows: Integers,
        stage: Stage,
    ) -> TrainingSet:
        return _labelled(problem, self.teach, network, rows, stage)

    def refit(
        self,
        problem: Problem,
        network: ExcelFormer,
        examples: Examples,
        first: FirstRun,
        stage: Stage,
    ) -> TrainingSet:
        """Return the refit's training set. Without `teach_all`, held-out rows keep their labels."""
        if self.teach_all:
            return _labelled(problem, self.teach_all, network, problem.dataset.main_rows, stage)
        (training, validation), (labelled, chosen, size), history = first
        held_out = examples[problem.tensor(validation)]
        held_out = replace(held_out, targets=problem.loss.dense_targets(held_out.targets))
        n_copies = min(size / len(training), _MAX_PASSES / (REFIT_LENGTH * history.best_epoch))
        added = np.resize(np.arange(len(held_out)), math.ceil(n_copies * len(held_out)))
        rows = np.concatenate([chosen, len(labelled) + added])
        return TrainingSet(Examples.joined(labelled, held_out), rows, len(rows))


def _labelled(
    problem: Problem, teach: Teach, network: ExcelFormer, training: Integers, stage: Stage
) -> TrainingSet:
    """Return real rows and Swap-Mixed ones, with the teacher's predictions as their targets."""
    deadline = stage.deadline.share(_LABELLING_SHARE)
    dataset = problem.dataset
    random = np.random.default_rng(stage.seed)
    n_mixed = min(_MAX_MIXED_PER_REAL * len(training), _MAX_MIXED_CELLS // len(problem.order))
    real = np.array_split(random.permutation(training), -(-len(training) // _ROWS_PER_BLOCK))
    mixed = [
        random.choice(training, min(n_mixed, _ROWS_PER_BLOCK))
        for _ in range(0, n_mixed, _ROWS_PER_BLOCK)
    ]
    blocks: list[Examples] = []
    for i, block in enumerate(real + mixed):
        if blocks and not deadline.seconds_left:
            break
        rows = dataset.rows[block]
        if i >= len(real):
            partners = dataset.rows[random.choice(training, len(block))]
            rows = dataset.schema.completed(swap_cells(rows, partners, _MAX_SWAPPED, random))
        with torch_threads(stage.threads):
            targets = problem.tensor(problem.loss.soft_targets(teach(rows)))
        blocks.append(
            Examples(problem.inputs(network, rows), targets, problem.tensor(dataset.weights[block]))
        )
    labelled = Examples.joined(*blocks)
    n_real = sum(map(len, blocks[: len(real)]))
    # Real rows are repeated more often, because the student will be evaluated on real rows.
    n_repeats = max(n_mixed // (4 * len(training)), 1)
    epoch = np.concatenate([np.arange(len(labelled)), *[np.arange(n_real)] * (n_repeats - 1)])
    return TrainingSet(labelled, epoch, len(epoch))
