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
from xf_trainer._dataset import FEW_CODES, Dataset, Split, Statistics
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
    x: Floats  # [rows, features]: quantiles from 0 to 1, with gaps below them
    y: Doubles  # [rows] or [rows, outputs]
    weights: Floats


@dataclass(frozen=True)
class Candidate:
    ranking: Integers
    """Every place in `schema.features`, the most useful first."""
    size: int
    loss: float
    """On the validation rows, with the first `size` of them."""


def candidates(
    dataset: Dataset,
    split: Split,
    information: Doubles,
    seed: int,
    n_threads: int,
    deadline: Deadline,
) -> Iterator[Candidate]:
    """All the features, and then ever fewer. Only the training rows' labels rank them.

    Under a time limit each forest gets a share of what is left, and may have fewer trees.
    """
    training, validation = _samples(dataset, split, seed)
    ranking, size = np.arange(len(information)), len(information)
    while True:
        features = ranking[:size]
        x, held = training.x[:, features], validation.x[:, features]
        forest = ExtraTreesRegressor(
            warm_start=True,
            min_samples_leaf=3,
            max_features=min(math.ceil(size / 3), _MOST_TRIED_PER_SPLIT),
            bootstrap=True,
            max_samples=min(len(x), _MOST_ROWS_PER_TREE),
            n_jobs=n_threads,
            random_state=seed,
        )
        own = deadline.share(1 / max(math.log2(size / _FEWEST_FEATURES) + 1, 1))
        for n_trees in _TREE_COUNTS:
            forest.set_params(n_estimators=n_trees).fit(x, training.y, training.weights)
            if not own.seconds_left:
                break
        # A forest is blind to many weak features that add up, which a network would use.
        line = Ridge(alpha=size * _QUANTILE_VARIANCE).fit(x, training.y, training.weights)
        curved, straight = forest.predict(held), line.predict(held)
        loss = min(_loss(p, validation) for p in (curved, straight, (curved + straight) / 2))
        # Both are about a share of the target's variance.
        merits = forest.feature_importances_ + 2 * information[features]
        ranking = np.concatenate([features[np.argsort(-merits, kind="stable")], ranking[size:]])
        yield Candidate(ranking, size, loss)
        if size <= _FEWEST_FEATURES:
            return
        size = 2 ** math.floor(math.log2(size - 1))


def _loss(predicted: Doubles, sample: _Sample) -> float:
    return float(np.sum(sample.weights @ np.square(predicted - sample.y)))


def _samples(dataset: Dataset, split: Split, seed: int) -> list[_Sample]:
    random = np.random.default_rng(seed)
    n_rows = _MOST_CELLS // len(dataset.schema.features)
    parts = _evenly(dataset, split[0], n_rows, random), _evenly(dataset, split[1], n_rows, random)
    rows = np.concatenate(parts)
    statistics, codes = Statistics.fit(dataset, split[0], seed), dataset.rows.codes[rows]
    # A few levels keep one value each, not one for each fold, so that a forest can tell them apart.
    has_few = np.array(dataset.schema.code_counts) <= FEW_CODES
    levels = statistics.values[codes + dataset.schema.code_starts]
    categories = np.where(has_few, levels, statistics.summaries()[rows])
    x = np.hstack([dataset.rows.numbers[rows], categories])
    for column in x.T:
        column[:] = _quantiles(column)
    y, weights = dataset.as_regression(rows), dataset.weights[rows]
    y = y[:, 0] if y.shape[1] == 1 else y  # as scikit-learn wants one output
    halves = slice(len(parts[0])), slice(len(parts[0]), None)
    return [_Sample(x[half], y[half], weights[half]) for half in halves]


def _quantiles(values: Floats) -> Doubles:
    is_filled, quantiles = ~np.isnan(values), np.full(len(values), _MISSING)
    _, places, counts = np.unique(values[is_filled], return_inverse=True, return_counts=True)
    quantiles[is_filled] = (counts.cumsum() - counts / 2)[places] / len(places)
    return quantiles


def _evenly(dataset: Dataset, rows: Integers, most: int, random: np.random.Generator) -> Integers:
    """Up to `most` of `rows`, taking from each class in turn so that a rare one is not lost."""
    rows = random.permutation(rows)
    rows = rows[np.argsort(dataset.strata(rows), kind="stable")]
    labels = dataset.strata(rows)
    turns = np.arange(len(rows)) - np.searchsorted(labels, labels)
    return rows[np.argsort(turns, kind="stable")[:most]]
