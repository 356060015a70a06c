"""Small boosted trees, which tell quickly what the features already explain."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import rankdata
from sklearn.ensemble import HistGradientBoostingRegressor

from xf_runtime._base import Doubles, Integers
from xf_trainer._dataset import Dataset, TargetEncoding
from xf_trainer._settings import Settings

_MOST_OUTPUTS = 4
_TOTAL_RATE = 9.0  # the learning rate, times the number of trees


@dataclass(frozen=True)
class Effort:
    n_folds: int = 3
    n_trees: int = 40
    n_cells: int = 24_000
    """The sample's rows times its outputs."""

    @classmethod
    def of(cls, settings: Settings) -> "Effort":
        efforts = {"fast": cls(2, 25, 12_000), "best": cls(3, 80, 60_000)}
        return efforts.get(settings.preset, cls())


@dataclass(frozen=True)
class Ranks:
    """A sample of rows, with each feature and the target replaced by ranks."""

    rows: Integers
    x: Doubles  # [rows, features]
    y: Doubles  # [outputs, rows], standardised

    @classmethod
    def sample(cls, dataset: Dataset, rows: Integers, most_cells: int, seed: int) -> "Ranks":
        """Draw a sample of `rows` whose targets have at most `most_cells` values in all."""
        width = min(dataset.as_regression(rows[:1]).size, _MOST_OUTPUTS)
        rows = np.random.default_rng(seed).permutation(rows)[: most_cells // width]
        categories = TargetEncoding.fit(dataset, rows, seed).summaries()[rows]
        x = np.hstack([dataset.rows.numbers[rows], categories])
        x = np.nan_to_num(rankdata(x, axis=0, nan_policy="omit"))
        y = dataset.as_regression(rows).T
        if not dataset.n_classes and len(y) > width:  # the targets' main components
            y = np.linalg.svd(y.T - y.mean(axis=1), full_matrices=False)[2][:width] @ y
        y = y[np.argsort(-y.var(axis=1), kind="stable")[:width]]
        if dataset.n_classes > _MOST_OUTPUTS:  # a few single classes say little of the rest
            scores = _class_scores(x, dataset.strata(rows))[: width // 2]
            y = np.vstack([scores, y])[:width]
        return cls(rows, x, standardised(rankdata(y, axis=1)))

    def residuals(self, features: Integers, folds: Integers, effort: Effort, seed: int) -> Doubles:
        """Return the out-of-fold residuals of trees on `features`, [outputs, rows]."""
        trees = HistGradientBoostingRegressor(
            max_iter=effort.n_trees,
            learning_rate=_TOTAL_RATE / effort.n_trees,
            max_leaf_nodes=16,
            min_samples_leaf=min(max(len(self.rows) // 20, 2), 20),
            max_bins=63,
            early_stopping=False,
            random_state=seed,
        )
        x = self.x[:, features]
        residuals = self.y.copy()
        for is_held in (folds % effort.n_folds == i for i in range(effort.n_folds)):
            if is_held.any() and not is_held.all():  # groups or times may be too few
                fitted = (trees.fit(x[~is_held], y[~is_held]) for y in self.y)
                residuals[:, is_held] -= [model.predict(x[is_held]) for model in fitted]
        return residuals


def _class_scores(x: Doubles, classes: Integers) -> Doubles:
    """Return each row's class as a place on the axes along which the classes' means differ most."""
    _, classes, counts = np.unique(classes, return_inverse=True, return_counts=True)
    sums = np.zeros((len(counts), x.shape[1]))
    np.add.at(sums, classes, x - x.mean(axis=0))
    axes = np.linalg.svd(sums / np.sqrt(counts)[:, None], full_matrices=False)[0]
    return np.asarray((axes / np.sqrt(counts)[:, None])[classes].T)


def standardised(values: Doubles) -> Doubles:
    values = values - values.mean(axis=1, keepdims=True)
    return np.asarray(values / (values.std() or 1))
