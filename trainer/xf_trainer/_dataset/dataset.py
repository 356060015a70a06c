"""Encoded rows with their targets and weights."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils.extmath import safe_sparse_dot

from xf_runtime._base import Doubles, Encoded, Flags, Floats, Integers
from xf_runtime._features import Generated
from xf_runtime._schema import Schema
from xf_runtime._tasks import Task
from xf_trainer._dataset.glm import fit_glm
from xf_trainer._settings import loss_of

_MOST_DIRECTIONS = 16
_MOST_LINEAR_TARGETS = 64  # more cost time, and gain little
_CLIP = 5  # times the scale


@dataclass(frozen=True)
class Dataset:
    """All the rows, stored once. Training, validation and folds are indices into it."""

    schema: Schema
    rows: Encoded
    y: Doubles  # [rows, k]: the task's `y_true`, with values for a unit of exposure
    weights: Floats  # [rows], in the loss, with a mean of 1 among the main rows
    n_validation_rows: int = 0
    """The number of rows, at the end, that came from the user's validation table."""
    soft_targets: Doubles | None = None  # [rows, width]: another model's outputs, if given
    loss_factors: Doubles | None = None
    """The factor of each weight that is due to class or exposure, which metrics leave out."""
    times: Doubles | None = None
    groups: Integers | None = None
    """The times and groups that splits must respect, for the training table's rows."""
    unseen_texts: Mapping[str, float] = field(default_factory=dict)
    """For each text column, the share of rows that would be unseen, were each held out in turn."""
    represented: float = 1.0
    """The mean number of a large table's rows that each main row stands for."""

    def __len__(self) -> int:
        return len(self.y)

    @property
    def n_classes(self) -> int:
        return len(self.schema.task.classes)

    @property
    def main_rows(self) -> Integers:
        """The rows of the training table, as opposed to those of the user's validation table."""
        return np.arange(len(self) - self.n_validation_rows)

    @property
    def holds_out_latest(self) -> bool:
        """Whether the validation rows are the latest of the main rows."""
        return self.times is not None and not self.n_validation_rows

    @cached_property
    def y_scale(self) -> float:
        """The typical distance of `y` from its centre."""
        if self.schema.exposure is not None:
            return float(np.average(self.y[:, 0] ** 2, weights=self.weights) ** 0.5)
        return (self.n_classes - 1) / 2 if self.n_classes else self.schema.task.scale

    @cached_property
    def residuals(self) -> Doubles:
        """What the features have to explain: the targets, less what any linear path predicts.

        Several targets are each centred and scaled, and a gap is zero.
        """
        if (n_targets := len(self.schema.task.parts)) > 1:
            targets = map(self.of_target, range(n_targets))
            scaled = np.hstack([target.y_clipped / target.y_scale for target in targets])
            return np.where(np.isnan(self.y), 0, scaled - scaled[self.main_rows].mean(axis=0))
        if not self.schema.linear:
            return self.y[:, :1]
        path = self.schema.linear_path(self.rows)
        _, means = fit_glm(self.schema.task, path[:, :0], self.y[:, 0], self.weights, path[:, 0])
        return self.y[:, :1] - means[:, None]

    @cached_property
    def y_clipped(self) -> Doubles:
        """The `residuals`, with outliers clipped if the loss is a robust one."""
        if not loss_of(self.schema.task).is_robust:
            return self.residuals
        median = np.median(self.residuals[self.main_rows], axis=0)
        radius = _CLIP * self.y_scale
        return np.asarray(self.residuals.clip(median - radius, median + radius))

    def of_target(self, index: int) -> "Dataset":
        """Return the dataset with one target. Its other values fill its gaps, to be ignored."""
        if len(parts := self.schema.task.parts) == 1:
            return self
        y = self.y[:, [index]]
        is_gap = np.isnan(y)
        y[is_gap] = np.resize(y[~is_gap], is_gap.sum())
        return replace(self.with_task(parts[index]), y=y)

    def reweighted(self, factors: Doubles) -> "Dataset":
        """Return the dataset with each row's weight in the loss multiplied by a factor."""
        factors = factors / (factors * self.weights)[self.main_rows].mean()
        weights = (self.weights * factors).clip(1e-30).astype(np.float32)
        return replace(self, weights=weights, loss_factors=factors)

    def as_rates(self) -> "Dataset":
        """Return the dataset with totals turned into rates, each weighted by its exposure."""
        if self.schema.exposure is None:
            return self
        exposures = self.schema.multipliers(self.rows).astype(np.float64)
        soft = None if self.soft_targets is None else self.soft_targets / exposures
        return replace(self.reweighted(exposures[:, 0]), y=self.y / exposures, soft_targets=soft)

    def totals(self, rates: NDArray[Any], rows: Integers) -> NDArray[Any]:
        """Return the [rows, n] totals of some rows, from their rates."""
        if self.schema.exposure is None:
            return rates
        return np.asarray(rates * self.rows.numbers[rows, self.schema.exposure, None])

    def observed(self, rows: Integers) -> tuple[Doubles, NDArray[Any]]:
        """Return the targets and the weights as the table has them."""
        weights = self.weights[rows] / (1 if self.loss_factors is None else self.loss_factors[rows])
        return self.totals(self.y[rows], rows), weights

    def strata(self, rows: Integers) -> Integers:
        """Return each row's class, or zeros for a regression."""
        return self.y[rows, 0].astype(np.int64) if self.n_classes else np.zeros(len(rows), np.int64)

    def as_regression(self, rows: Integers) -> Doubles:
        """Return any target as numbers of about unit size, [rows, width]."""
        if self.n_classes > 2:
            return class_directions(self.n_classes)[self.strata(rows)]
        y = self.y_clipped[rows] / (1 if self.n_classes else self.y_scale)
        return y if y.shape[1] <= _MOST_DIRECTIONS else y @ class_directions(y.shape[1])

    def as_linear_targets(self, rows: Integers, x: Any) -> Doubles:
        """Return the targets for a linear model of `x`, which may be sparse, [rows, width].

        Each class has a target of its own. Very many are reduced to the combinations that `x`
        tells apart best.
        """
        if self.n_classes <= _MOST_DIRECTIONS:
            return self.as_regression(rows)
        strata = self.strata(rows)
        if self.n_classes <= _MOST_LINEAR_TARGETS:
            return np.eye(self.n_classes)[strata]
        entries = np.bincount(strata)[strata] ** -0.5, (strata, np.arange(len(rows)))
        sums = sparse.csr_matrix(entries, (self.n_classes, len(rows))) @ x
        _, axes = np.linalg.eigh(safe_sparse_dot(sums, sums.T, dense_output=True))
        return np.asarray(axes[strata, -_MOST_LINEAR_TARGETS:])

    def with_task(self, task: Task) -> "Dataset":
        return replace(self, schema=replace(self.schema, task=task))

    def with_slopes(self, slopes: Mapping[str, float]) -> "Dataset":
        """Return the dataset with new slopes for some trends, by name."""
        columns = (replace(c, slope=slopes.get(c.name, c.slope)) for c in self.schema.columns)
        return replace(self, schema=replace(self.schema, columns=tuple(columns)))

    def with_generated(self, generated: Iterable[Generated]) -> "Dataset":
        schema = replace(self.schema, generated=tuple(generated))
        return replace(self, schema=schema, rows=schema.completed(self.rows))

    def with_features(self, is_kept: Flags) -> "Dataset":
        """Return the dataset with only the features that `is_kept` marks in `schema.features`."""
        numbers, codes = np.split(is_kept, [self.schema.n_numbers])
        rows = Encoded(self.rows.numbers[:, numbers], self.rows.codes[:, codes])
        return replace(self, schema=self.schema.with_features(is_kept), rows=rows)


def class_directions(n_classes: int) -> Doubles:
    """Return [n_classes, width] vectors: one-hot or, for many classes, random unit ones."""
    if n_classes <= _MOST_DIRECTIONS:
        return np.eye(n_classes)
    directions = np.random.default_rng(0).standard_normal((n_classes, _MOST_DIRECTIONS))
    return np.asarray(directions / np.linalg.norm(directions, axis=1, keepdims=True))


def drawn_by_weight(weights: NDArray[Any], n_rows: int) -> Integers:
    """Return `n_rows` indices, among which each occurs in proportion to its weight."""
    totals = weights.cumsum(dtype=np.float64)
    return np.asarray(totals.searchsorted((np.arange(n_rows) + 0.5) * totals[-1] / n_rows))
