"""Ever smaller sets of features, each with a quick estimate of how well it predicts.

The features are halved again and again, keeping those that a forest and the mutual information rate
highest. With fewer rivals in each round, the forest finds interactions that it first missed.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import Ridge

from xf_runtime._base import Doubles, Floats, Integers
from xf_trainer._dataset import FEW_CODES, Dataset, Split, TargetEncoding
from xf_trainer._settings import Deadline

_FEWEST_FEATURES = 16
_TREE_COUNTS = (4, 8, 16, 24, 32, 48, 64)
_MOST_CELLS = 10_000_000
_MOST_ROWS_PER_TREE = 4_000
_MOST_TRIED_PER_SPLIT = 64
_QUANTILE_VARIANCE = 1 / 12
_MISSING = -0.25


@dataclass(frozen=True)
class _Sample:
    x: Floats  # [rows, features]: quantiles from 0 to 1, with missing values below 0
    y: Doubles  # [rows] or [rows, outputs]
    weights: Floats


@dataclass(frozen=True)
class Candidate:
    ranking: Integers
    """Every index into `schema.features`, the most useful first."""
    size: int
    loss: float
    """The validation loss with the first `size` features of the ranking."""


def candidates(
    dataset: Dataset,
    split: Split,
    information: Doubles,
    seed: int,
    n_threads: int,
    deadline: Deadline,
) -> Iterator[Candidate]:
    """Yield all the features, and then ever fewer, ranked by the training rows' labels alone.

    Under a time limit each forest gets a share of what is left, and may have fewer trees.
    """
    training, validation = _samples(dataset, split, seed)
    ranking, size = np.arange(len(information)), len(information)
    while True:
        features = ranking[:size]
        x, x_val = training.x[:, features], validation.x[:, features]
        forest = ExtraTreesRegressor(
            warm_start=True,
            min_samples_leaf=3,
            max_features=min(math.ceil(size / 3), _MOST_TRIED_PER_SPLIT),
            bootstrap=True,
            max_samples=min(len(x), _MOST_ROWS_PER_TREE),
            n_jobs=n_threads,
            random_state=seed,
        )
        round_deadline = deadline.share(1 / max(math.log2(size / _FEWEST_FEATURES) + 1, 1))
        for n_trees in _TREE_COUNTS:
            forest.set_params(n_estimators=n_trees).fit(x, training.y, training.weights)
            if not round_deadline.seconds_left:
                break
        # A forest is blind to many weak features that add up, which a network would use.
        ridge = Ridge(alpha=size * _QUANTILE_VARIANCE).fit(x, training.y, training.weights)
        by_forest, by_ridge = forest.predict(x_val), ridge.predict(x_val)
        blend = (by_forest + by_ridge) / 2
        loss = min(_loss(p, validation) for p in (by_forest, by_ridge, blend))
        # Both terms are roughly shares of the target's variance, so they can be added.
        scores = forest.feature_importances_ + 2 * information[features]
        ranking = np.concatenate([features[np.argsort(-scores, kind="stable")], ranking[size:]])
        yield Candidate(ranking, size, loss)
        if size <= _FEWEST_FEATURES:
            return
        size = 2 ** math.floor(math.log2(size - 1))


def _loss(predicted: Doubles, sample: _Sample) -> float:
    return float(np.sum(sample.weights @ np.square(predicted - sample.y)))


def _samples(dataset: Dataset, split: Split, seed: int) -> list[_Sample]:
    random = np.random.default_rng(seed)
    n_rows = _MOST_CELLS // len(dataset.schema.features)
    parts = [_balanced_sample(dataset, part, n_rows, random) for part in split]
    rows = np.concatenate(parts)
    statistics = TargetEncoding.fit(dataset, split[0], seed)
    codes = dataset.rows.codes[rows]
    # A few levels keep one value each, not one for each fold, so that a forest can tell them apart.
    has_few = np.array(dataset.schema.code_counts) <= FEW_CODES
    levels = statistics.values[codes + dataset.schema.code_starts]
    categories = np.where(has_few, levels, statistics.summaries()[rows])
    x = np.hstack([dataset.rows.numbers[rows], categories])
    for column in x.T:
        column[:] = _quantiles(column)
    y, weights = dataset.as_regression(rows), dataset.weights[rows]
    y = y[:, 0] if y.shape[1] == 1 else y  # scikit-learn wants a single output as a vector
    halves = slice(len(parts[0])), slice(len(parts[0]), None)
    return [_Sample(x[half], y[half], weights[half]) for half in halves]


def _quantiles(values: Floats) -> Doubles:
    is_filled = ~np.isnan(values)
    quantiles = np.full(len(values), _MISSING)
    _, inverse, counts = np.unique(values[is_filled], return_inverse=True, return_counts=True)
    quantiles[is_filled] = (counts.cumsum() - counts / 2)[inverse] / len(inverse)
    return quantiles


def _balanced_sample(
    dataset: Dataset, rows: Integers, most: int, random: np.random.Generator
) -> Integers:
    """Return up to `most` of `rows`, from each class in turn so that a rare class is not lost."""
    rows = random.permutation(rows)
    rows = rows[np.argsort(dataset.strata(rows), kind="stable")]
    labels = dataset.strata(rows)
    turns = np.arange(len(rows)) - np.searchsorted(labels, labels)
    return rows[np.argsort(turns, kind="stable")[:most]]
