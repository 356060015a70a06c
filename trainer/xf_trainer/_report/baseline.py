"""Boosted trees on the same rows, given the advantages that our networks have."""

import warnings
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from xf_runtime._base import Doubles, Encoded, Floats, Integers
from xf_trainer._dataset import FEW_CODES, Dataset, Split, TargetEncoding, binned, quantile_cuts
from xf_trainer._fitting import Problem
from xf_trainer._losses import Loss
from xf_trainer._settings import Deadline

_MOST_CELLS = 2_000_000
_MOST_OUTPUTS = 30
_MOST_QUANTILES = 5
_N_BINS = 255
_SHAPES = (
    {"max_leaf_nodes": 6, "learning_rate": 0.15},
    {"max_leaf_nodes": 31, "learning_rate": 0.1, "max_features": 0.6},
)


@dataclass(frozen=True)
class Baseline:
    """The inputs of the baseline trees, kept so that fitting can wait until a report is wanted."""

    loss: Loss
    training: Dataset
    validation: Dataset
    """In both datasets, a category of few levels is a code, and any other a target statistic."""
    is_sample: bool
    seed: int

    @classmethod
    def of(cls, problem: Problem, split: Split, seed: int) -> "Baseline | None":
        dataset, schema = problem.dataset, problem.dataset.schema
        n_outputs = max(dataset.n_classes - 1, len(schema.task.parts))
        n_rows = _MOST_CELLS // len(schema.features) // n_outputs
        rows = np.random.default_rng(seed).permutation(split[0])[:n_rows]
        is_too_wide = n_outputs >= _MOST_OUTPUTS or len(schema.task.quantiles) > _MOST_QUANTILES
        if is_too_wide or not len(split[1]):
            return None
        statistics = TargetEncoding.fit(dataset, split[0], seed)
        of_columns = slice(len(schema.categorical))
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
        """Return the trees' outputs for the validation rows, or None if no trees were fitted.

        The same rows stop both sizes of tree early, and choose between either size and their mean.
        """
        candidates, n_targets = [], len(self.loss.parts)
        with warnings.catch_warnings(action="ignore"):
            for shape in _SHAPES:
                found = (self._fitted(i, shape) for i in range(n_targets) if deadline.seconds_left)
                if len(fitted := [part for part in found if part is not None]) == n_targets:
                    candidates.append(self.loss.task.joined(fitted))
        mean_loss = partial(self.loss.mean_loss, self.validation, np.arange(len(self.validation)))
        return (
            min([*candidates, np.mean(candidates, axis=0)], key=mean_loss) if candidates else None
        )

    def _fitted(self, target: int, shape: dict[str, Any]) -> Doubles | None:
        is_labelled = ~np.isnan(self.training.y[:, target])
        training = self.training.of_target(target)
        training = Dataset(
            training.schema,
            training.rows[is_labelled],
            training.y[is_labelled],
            training.weights[is_labelled],
        )
        validation = self.validation.of_target(target)
        x, x_val = (
            np.hstack([d.rows.numbers, d.rows.codes], dtype=np.float32)
            for d in (training, validation)
        )
        is_filled = np.asarray(~np.isnan(x).all(axis=0))
        is_known = np.isin(
            validation.strata(np.arange(len(validation))), training.strata(np.arange(len(x)))
        )
        is_known &= ~np.isnan(self.validation.y[:, target])
        if not is_filled.any() or not is_known.any() or not np.ptp(training.y[:, 0]):
            return None
        is_category = np.arange(x.shape[1]) >= training.rows.numbers.shape[1]
        models = self.loss.parts[target].trees(
            categorical_features=is_category[is_filled],
            max_iter=400,
            early_stopping=True,
            n_iter_no_change=10,
            l2_regularization=1.0,
            min_samples_leaf=min(20, max(len(x) // 20, 1)),
            random_state=self.seed,
            **shape,
        )
        x, x_val = x[:, is_filled], x_val[:, is_filled]
        n_numbers = int(is_filled[: training.rows.numbers.shape[1]].sum())
        for column, column_val in zip(x.T[:n_numbers], x_val.T, strict=False):
            _bin_in_place(column, column_val)
        stopping = {
            "X_val": x_val[is_known],
            "y_val": validation.y[is_known, 0],
            "sample_weight_val": validation.weights[is_known],
        }
        weights = training.weights if np.ptp(training.weights) else None  # None fits faster
        for model in models:
            model.fit(x, training.y[:, 0], weights, **stopping)
        if not validation.n_classes:
            return np.sort([model.predict(x_val) for model in models], axis=0).T
        probabilities = np.zeros((len(validation), validation.n_classes))
        probabilities[:, model.classes_.astype(np.int64)] = model.predict_proba(x_val)
        return probabilities


def _bin_in_place(training: Floats, validation: Floats) -> None:
    """Replace a column's values by quantile bins, if it has many distinct ones.

    Given weights, scikit-learn takes far longer to find the bins than to grow the trees.
    """
    if len(np.unique(training)) > _N_BINS:
        cuts = quantile_cuts(training, _N_BINS - 1)
        for values in (training, validation):
            values[:] = np.where(np.isnan(values), np.nan, binned(values, cuts))
