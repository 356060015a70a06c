"""Fitting each vector column's projection: its main components, and a linear model of the target.

Both overfit their training rows. So those rows get out-of-fold predictions from the linear model,
and components that are shrunk to the spread that they have on other rows.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.utils.extmath import randomized_svd

from xf_runtime._base import Doubles, Floats, Integers
from xf_runtime._cells import Column, to_numpy
from xf_runtime._features import MOST_KEPT_WHOLE, VectorEncoder, with_projection
from xf_trainer._dataset import Dataset, Folds, Splitter
from xf_trainer._features.step import Context, FeatureStep, with_column_features
from xf_trainer._reading import Table

_N_COMPONENTS = 20
_LEAST_SPREAD = 1e-3  # of the first component's. Below that, a component is rounding error.
_N_FOLDS = 5
_FEWEST_ROWS = 30
_MOST_CELLS = 40_000_000
_MOST_ROWS_FOR_A_PENALTY = 3_000
_PENALTIES = np.logspace(-4, 3, 15)  # times the vector's length


@dataclass(frozen=True)
class ProjectVectors(FeatureStep):
    fitted: list[tuple[Column, Doubles]]
    """Each vector column with its projection, and every row's features, [n_parts, rows]."""

    @classmethod
    def fit(cls, table: Table, context: Context) -> Self | None:
        dataset, fitted = table.dataset, []
        for name, cells in table.raw_cells.items():
            if isinstance(encoder := dataset.schema.column_encoders[name], VectorEncoder):
                vectors = to_numpy(cells.flatten()).reshape(len(cells), -1)
                rows = dataset.main_rows[~np.isnan(vectors[dataset.main_rows, 0])]
                if len(rows) >= _FEWEST_ROWS and np.ptp(vectors[rows], axis=0).any():
                    fitted.append(_fit(encoder, vectors, dataset, rows, table.settings.seed))
        return cls(fitted) if fitted else None

    def transform(self, table: Table) -> Table:
        for column, features in self.fitted:
            table = with_column_features(table, column, features)
        return table


def _fit(
    encoder: VectorEncoder, vectors: Floats, dataset: Dataset, rows: Integers, seed: int
) -> tuple[Column, Doubles]:
    length = encoder.column.length
    rows = np.sort(np.random.default_rng(seed).permutation(rows)[: _MOST_CELLS // length])
    centre = vectors[rows].mean(axis=0, dtype=np.float64)
    x = vectors[rows] - centre
    # Large numbers must not hide the others, but numbers that hardly vary should stay small.
    variances = x.var(axis=0)
    scales = np.sqrt(variances + np.median(variances[variances > 0]))
    x /= scales
    folds = Splitter(dataset, seed).inner_folds(rows, _N_FOLDS)
    components, shrinkage = _components(x, folds.numbers > 0, seed)
    coefficients, out_of_fold = _linear_model(x, dataset, rows, folds)

    first = encoder.projection[0].T
    directions = np.vstack([first, components / scales, coefficients / scales])
    column = with_projection(encoder.column, directions, centre)
    features = np.array(VectorEncoder(column).features(vectors))
    features[len(first) :, rows] = np.vstack([shrinkage * (components @ x.T), out_of_fold])
    return column, features


def _components(x: Doubles, is_fitted: np.ndarray, seed: int) -> tuple[Doubles, Doubles]:
    """Return the principal components, and the share of each one's spread that new rows have."""
    if x.shape[1] <= MOST_KEPT_WHOLE:
        return x[:0], np.zeros((0, 1))
    _, spreads, components = randomized_svd(x, _N_COMPONENTS, n_iter=3, random_state=seed)
    components = components[spreads > _LEAST_SPREAD * spreads[0]]
    ratios = np.ones(len(components))
    if len(components) < is_fitted.sum() < len(x) - 1:
        trial = randomized_svd(x[is_fitted], len(components), n_iter=3, random_state=seed)[2]
        new, fitted = ((x[part] @ trial.T).std(axis=0) for part in (~is_fitted, is_fitted))
        ratios = (new / fitted.clip(1e-30)).clip(max=1)
    return components, ratios[:, None]


def _linear_model(
    x: Doubles, dataset: Dataset, rows: Integers, folds: Folds
) -> tuple[Doubles, Doubles]:
    """Return ridge coefficients, [width, length], and the rows' out-of-fold predictions."""
    y, weights = dataset.as_linear_targets(rows, x), dataset.weights[rows]
    y = y - np.average(y, 0, weights)
    sample = slice(None, None, -(-len(x) // _MOST_ROWS_FOR_A_PENALTY))
    search = RidgeCV(_PENALTIES * x.shape[1]).fit(x[sample], y[sample], weights[sample])

    def coefficients(mask: np.ndarray) -> Doubles:
        if not mask.any():  # the earliest rows have none before them
            return np.zeros((y.shape[1], x.shape[1]))
        ridge = Ridge(search.alpha_, fit_intercept=False).fit(x[mask], y[mask], weights[mask])
        return np.atleast_2d(np.asarray(ridge.coef_))

    out_of_fold = np.empty(y.T.shape)
    for fold, sources in enumerate(folds.sources):
        is_held = folds.numbers == fold
        out_of_fold[:, is_held] = coefficients(sources[folds.numbers] > 0) @ x[is_held].T
    return coefficients(folds.numbers >= 0), out_of_fold
