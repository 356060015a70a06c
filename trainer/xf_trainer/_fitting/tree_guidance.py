"""Learning from boosted trees, which see sharp steps and rare rules that a network misses.

The trees label synthetic rows, which the network learns beside the real ones. They are not saved.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from xf_runtime._base import Doubles, Encoded, Integers
from xf_trainer._dataset import (
    FEW_CODES,
    TargetEncoding,
    drawn_by_weight,
    with_offsets,
    without_offsets,
)
from xf_trainer._fitting.curriculum import Curriculum, FirstRun, TrainingSet
from xf_trainer._fitting.loop import Stage
from xf_trainer._fitting.problem import Problem
from xf_trainer._model import Examples, ExcelFormer
from xf_trainer._settings import MOST_CLASSES_FOR_TREES

_MOST_CELLS = 1_000_000  # that the trees learn from, and that they label
_MOST_SYNTHETIC, _SYNTHETIC_PER_REAL = 30_000, 10
_MOST_SWAPPED = 0.4
_SMALL_ROWS = 3_000


def can_learn_from_trees(problem: Problem) -> bool:
    """Return whether trees can give a target for each of a network's outputs."""
    dataset = problem.dataset
    is_guided = dataset.soft_targets is not None or problem.memory is not None
    is_too_wide = dataset.schema.task.quantiles or dataset.n_classes > MOST_CLASSES_FOR_TREES
    return not (is_guided or is_too_wide or len(problem.loss.parts) > 1)


class TreeGuidance(Curriculum):
    """Training on the labels, and on Swap-Mixed rows that make up the recipe's `tree_share`."""

    def first(
        self,
        problem: Problem,
        network: ExcelFormer,
        examples: Examples,
        rows: Integers,
        stage: Stage,
    ) -> TrainingSet:
        dataset, share = problem.dataset, network.recipe.tree_share
        if not (share and can_learn_from_trees(problem)):
            return super().first(problem, network, examples, rows, stage)
        random = np.random.default_rng(stage.seed)
        most_rows = _MOST_CELLS // len(problem.order)
        predict = fit_trees(problem, np.unique(rows), stage.seed)
        if predict is None:
            return TrainingSet(examples, rows, len(rows))
        n_synthetic = min(_SYNTHETIC_PER_REAL * len(rows), _MOST_SYNTHETIC, most_rows)
        kept, partners = random.choice(rows, (2, n_synthetic))
        mixed = swap_cells(dataset.rows[kept], dataset.rows[partners], _MOST_SWAPPED, random)
        mixed = dataset.schema.completed(mixed)
        synthetic = Examples(
            problem.inputs(network, mixed),
            problem.tensor(problem.loss.soft_targets(predict(mixed))),
            problem.tensor(dataset.weights[kept]),
        )
        real = replace(examples, targets=problem.loss.dense_targets(examples.targets))
        return _mixture(Examples.joined(real, synthetic), rows, len(real), share)

    def refit(
        self,
        problem: Problem,
        network: ExcelFormer,
        examples: Examples,
        first: FirstRun,
        stage: Stage,
    ) -> TrainingSet:
        """Return the refit's training set. It has the same synthetic rows, unless it restarts."""
        joined = first.training_set.examples
        has_synthetic = network.recipe.tree_share and can_learn_from_trees(problem)
        if problem.dataset.times is not None or not has_synthetic or len(joined) == len(examples):
            return super().refit(problem, network, examples, first, stage)
        rows = Curriculum().refit(problem, network, examples, first, stage).rows
        return _mixture(joined, rows, len(examples), network.recipe.tree_share)


def swap_cells(
    rows: Encoded, partners: Encoded, most_swapped: float, random: np.random.Generator
) -> Encoded:
    """Return rows that each take a random share of their cells from their partner."""
    shares = random.uniform(0, most_swapped, (len(rows), 1))
    numbers, codes = (
        np.where(random.random(kept.shape) < shares, other, kept)
        for kept, other in ((rows.numbers, partners.numbers), (rows.codes, partners.codes))
    )
    return Encoded(numbers, codes)


def _mixture(examples: Examples, rows: Integers, n_real: int, share: float) -> TrainingSet:
    """Return an epoch with every example, in which those after `n_real` make up `share`."""
    synthetic = np.arange(n_real, len(examples))
    size = max(len(rows) / (1 - share), len(synthetic) / share)
    parts = np.resize(rows, round(size * (1 - share))), np.resize(synthetic, round(size * share))
    return TrainingSet(examples, np.concatenate(parts), round(size))


def fit_trees(problem: Problem, rows: Integers, seed: int) -> Callable[[Encoded], Doubles] | None:
    """Return a function from rows to the trees' outputs, or None if the target is constant."""
    dataset, schema = problem.dataset, problem.dataset.schema
    encoding = TargetEncoding.fit(dataset, rows, seed)
    offsets = schema.linear_path(dataset.rows[rows])[:, 0]
    y, weights = without_offsets(schema.task, dataset.y[rows, 0], dataset.weights[rows], offsets)
    # Rows are drawn in proportion to their weights, with which scikit-learn's trees are slow.
    n_rows = min(len(rows), _MOST_CELLS // len(problem.order))
    drawn = drawn_by_weight(weights, n_rows)
    rows, y = rows[drawn], y[drawn]
    if not np.ptp(y):
        return None

    def matrix(encoded: Encoded) -> Doubles:
        return np.hstack([encoded.numbers, encoding.values[encoded.codes + schema.code_starts]])

    x = matrix(dataset.rows[rows])
    has_many = np.flatnonzero(np.array(schema.code_counts) > FEW_CODES)
    x[:, schema.n_numbers + has_many] = encoding.row_values[rows][:, has_many]
    is_filled = ~np.isnan(x).all(axis=0)
    is_small = n_rows < _SMALL_ROWS
    (trees,) = problem.loss.trees(
        learning_rate=0.08,
        max_iter=75 if is_small else 100,
        max_leaf_nodes=8 if is_small else 24,
        max_features=0.3,
        min_samples_leaf=10,
        l2_regularization=1.0,
        max_bins=127,
        early_stopping=False,
        random_state=seed % 2**32,
    )
    trees.fit(x[:, is_filled], y)

    def predict(encoded: Encoded) -> Doubles:
        features = matrix(encoded)[:, is_filled]
        if not dataset.n_classes:
            values = trees.predict(features)[:, None]
            return with_offsets(schema.task, values, schema.linear_path(encoded))
        probabilities = np.zeros((len(features), dataset.n_classes))
        probabilities[:, trees.classes_.astype(np.int64)] = trees.predict_proba(features)
        return probabilities

    return predict
