"""Boosted trees on the same rows, given the advantages that our networks have."""

import warnings
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from xf_runtime._base import Doubles, Encoded, Floats, Integers
from xf_trainer._dataset import FEW_CODES, Dataset, Split, Statistics, binned, quantile_cuts
from xf_trainer._fitting import Problem
from xf_trainer._losses import Loss
from xf_trainer._settings import Deadline

_MOST_CELLS = 2_000_000
_MOST_CLASSES = 30
_MOST_QUANTILES = 5
_N_BINS = 255
_SHAPES = (
    {"max_leaf_nodes": 6, "learning_rate": 0.15},
    {"max_leaf_nodes": 31, "learning_rate": 0.1, "max_features": 0.6},
)


@dataclass(frozen=True)
class Baseline:
    """All that it takes to fit them, so that this can wait until the report is wanted."""

    loss: Loss
    training: Dataset
    validation: Dataset
    """In both, each category is its statistic among the numbers, and its code if it has few."""
    is_sample: bool
    seed: int

    @classmethod
    def of(cls, problem: Problem, split: Split, seed: int) -> "Baseline | None":
        dataset, schema = problem.dataset, problem.dataset.schema
        n_rows = _MOST_CELLS // len(schema.features) // max(dataset.n_classes - 1, 1)
        rows = np.random.default_rng(seed).permutation(split[0])[:n_rows]
        is_too_wide = (
            dataset.n_classes > _MOST_CLASSES or len(schema.task.quantiles) > _MOST_QUANTILES
        )
        if is_too_wide or not len(split[1]) or not np.ptp(dataset.y[rows]):
            return None
        statistics, of_columns = (
            Statistics.fit(dataset, split[0], seed),
            slice(len(schema.categorical)),
        )
        has_few = np.array(schema.code_counts[of_columns], np.int64) <= FEW_CODES
        means = statistics.summaries()[:, of_columns][:, ~has_few]

        def part(rows: Integers) -> Dataset:
            encoded = dataset.rows[rows]
            features = Encoded(
                np.hstack([encoded.numbers[:, : schema.n_column_numbers], means[rows]]),
                encoded.codes[:, of_columns][:, has_few],
            )
            return Dataset(schema, features, dataset.y[rows], dataset.weights[rows])

        return cls(problem.loss, part(rows), part(split[1]), len(rows) < len(split[0]), seed)

    def outputs(self, deadline: Deadline) -> Doubles | None:
        """For the validation rows, which stop both kinds of tree, and choose one or their mean."""
        each = []
        with warnings.catch_warnings(action="ignore"):
            for shape in _SHAPES:
                if deadline.seconds_left and (found := self._fitted(shape)) is not None:
                    each.append(found)
        mean_loss = partial(self.loss.mean_loss, self.validation, np.arange(len(self.validation)))
        return min([*each, np.mean(each, axis=0)], key=mean_loss) if each else None

    def _fitted(self, shape: dict[str, Any]) -> Doubles | None:
        training, held = self.training, self.validation
        x, new = (
            np.hstack([d.rows.numbers, d.rows.codes], dtype=np.float32) for d in (training, held)
        )
        is_filled = np.asarray(~np.isnan(x).all(axis=0))
        is_known = np.isin(held.strata(np.arange(len(held))), training.strata(np.arange(len(x))))
        if not is_filled.any() or not is_known.any():
            return None
        models = self.loss.trees(
            categorical_features=(np.arange(x.shape[1]) >= training.rows.numbers.shape[1])[
                is_filled
            ],
            max_iter=400,
            early_stopping=True,
            n_iter_no_change=10,
            l2_regularization=1.0,
            min_samples_leaf=min(20, max(len(x) // 20, 1)),
            random_state=self.seed,
            **shape,
        )
        x, new = x[:, is_filled], new[:, is_filled]
        n_numbers = int(is_filled[: training.rows.numbers.shape[1]].sum())
        for known, others in zip(x.T[:n_numbers], new.T, strict=False):
            _bin_in_place(known, others)
        stopping = {
            "X_val": new[is_known],
            "y_val": held.y[is_known, 0],
            "sample_weight_val": held.weights[is_known],
        }
        weights = training.weights if np.ptp(training.weights) else None  # which is quicker
        for model in models:
            model.fit(x, training.y[:, 0], weights, **stopping)
        if not held.n_classes:
            return np.sort([model.predict(new) for model in models], axis=0).T
        probabilities = np.zeros((len(held), held.n_classes))
        probabilities[:, model.classes_.astype(np.int64)] = model.predict_proba(new)
        return probabilities


def _bin_in_place(training: Floats, others: Floats) -> None:
    """Given weights, scikit-learn takes far longer to find the bins than to grow the trees."""
    if len(np.unique(training)) > _N_BINS:
        cuts = quantile_cuts(training, _N_BINS - 1)
        for values in (training, others):
            values[:] = np.where(np.isnan(values), np.nan, binned(values, cuts))
