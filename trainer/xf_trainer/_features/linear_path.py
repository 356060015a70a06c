"""Settling the linear path: each trend's slope, and the scale of what is left for the network."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from xf_runtime._base import Doubles, Integers
from xf_runtime._cells import Column
from xf_runtime._schema import Schema
from xf_trainer._dataset import Dataset, fit_glm, is_additive, standard_error
from xf_trainer._features.step import Context, FeatureStep
from xf_trainer._features.trees import Effort, Ranks, standardised
from xf_trainer._reading import Table, with_scale_of

_MOST_ROWS = 24_000
_MOST_UNRANKED = 64  # features
_NEAR_COPY = 0.95  # a rank correlation
_LEAST_FREE = 0.05  # the share of a trend's variance that the other features must leave unexplained
_N_STRETCHES = 4
_STANDARD_ERRORS = 2.5


@dataclass(frozen=True)
class FitLinearPath(FeatureStep):
    schema: Schema
    final_slopes: Mapping[str, float] = field(default_factory=dict)

    @classmethod
    def fit(cls, table: Table, context: Context) -> Self | None:
        dataset, rows = table.dataset, context.split[0]
        if not dataset.schema.linear:
            return None
        dataset = _with_slopes(table, rows, table.most_informative())
        if is_additive(task := dataset.schema.task):
            dataset = dataset.with_task(
                with_scale_of(task, dataset.residuals[rows], table.settings)
            )
        if not dataset.holds_out_latest:
            return cls(dataset.schema)
        everything = replace(table, dataset=dataset), dataset.main_rows, table.most_informative()
        columns = _with_slopes(*everything).schema.columns
        return cls(dataset.schema, {c.name: c.slope for c in columns if c.slope is not None})

    def transform(self, table: Table) -> Table:
        """The information is cleared, because it must now be measured on the residuals."""
        dataset = replace(table.dataset, schema=self.schema)
        table = replace(table, dataset=dataset, final_slopes=self.final_slopes)
        return replace(table, information=np.zeros(0), is_selected_by_labels=True)


class Detrend(FitLinearPath):
    """A first estimate of the slopes, so that texts and vectors are fitted to what they leave."""

    @classmethod
    def fit(cls, table: Table, context: Context) -> Self | None:
        schema = table.dataset.schema
        if not (table.raw_cells and schema.linear):
            return None
        features = np.arange(len(schema.features))[:_MOST_UNRANKED]
        return cls(_with_slopes(table, context.split[0], features).schema)


def _with_slopes(table: Table, rows: Integers, features: Integers) -> Dataset:
    """Return the dataset with what is left of each trend's rise added to its slope."""
    dataset = table.dataset
    for trend in dataset.schema.columns:
        if trend.slope is None or trend.kind == "offset":
            continue
        estimate = partial(_slope, dataset, trend, features, table.settings.seed)
        slope = estimate(rows).value
        if sign := trend.direction:
            # A monotone map can only add to the line, so no stretch of the rows may rise less.
            cells = dataset.rows.numbers[rows, dataset.schema.spans[trend.name].start]
            in_order = rows[cells.argsort()][: np.count_nonzero(~np.isnan(cells))]
            stretches = map(estimate, np.array_split(in_order, _N_STRETCHES))
            bounds = (sign * each.value + _STANDARD_ERRORS * each.error for each in stretches)
            slope = sign * max(min(sign * slope, *bounds), 0)
        dataset = dataset.with_slopes({trend.name: slope})
    return dataset


class _Estimate(NamedTuple):
    value: float
    error: float
    """The standard error."""


def _slope(
    dataset: Dataset, trend: Column, features: Integers, seed: int, rows: Integers
) -> _Estimate:
    """Return the trend's slope with the other features held fixed (Robinson, 1988).

    Trees predict both the trend and the target from the other features, and the slope is that of
    what they leave. A near copy of the trend, such as a date's year, is not held fixed: beyond the
    training range it is clamped, so its part of the rise must go through the trend too.
    """
    schema = dataset.schema
    place = schema.spans[trend.name].start
    cells = dataset.rows.numbers[:, place].astype(np.float64)
    rows = rows[~np.isnan(cells[rows])]
    so_far = trend.slope or 0.0
    if not len(rows) or not np.ptp(cells[rows]):
        return _Estimate(so_far, math.inf)
    ranks = Ranks.sample(dataset, rows, _MOST_ROWS, seed)
    rows, values = ranks.rows, cells[ranks.rows]
    spread = float(values.std()) or 1.0
    x = (values - values.mean())[None] / spread
    is_copy = abs(_correlations(ranks.x, ranks.x[:, place])) > _NEAR_COPY
    unlearned = np.setdiff1d(schema.bypassing, schema.monotone)  # which no network sees
    if len(others := np.setdiff1d(features[~is_copy[features]], unlearned)):
        folds = np.arange(len(rows))
        free = replace(ranks, y=x).residuals(others, folds, Effort(), seed)
        if free.var() > _LEAST_FREE:
            expected = standardised(ranks.y - ranks.residuals(others, folds, Effort(), seed))
            x = np.vstack([free, x - free, expected, expected**2, expected**3])
    offsets = schema.linear_path(dataset.rows[rows])[:, 0]
    y = dataset.y[rows, 0] + (dataset.y_clipped - dataset.residuals)[rows, 0]
    coefficients, means = fit_glm(schema.task, x.T, y, dataset.weights[rows], offsets)
    error = standard_error(schema.task, x[0], y, dataset.weights[rows], means)
    return _Estimate(so_far + float(coefficients[0]) / spread, error / spread)


def _correlations(x: Doubles, column: Doubles) -> Doubles:
    x, column = x - x.mean(axis=0), column - column.mean()
    return np.asarray(column @ x / (np.linalg.norm(x, axis=0) * np.linalg.norm(column) + 1e-30))
