"""Finding pairs of categories, and whole numbers, whose levels add to what the features explain.

A network cannot learn thousands of rare combinations from a few rows each, nor tell a shop's number
from its neighbours'. Target means can, so each such pair or number becomes a category.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations, islice
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata

from xf_runtime._base import Doubles, Encoded, Integers
from xf_runtime._cells import Column
from xf_runtime._features import RADIX, Cross, Generated, keys_of
from xf_runtime._format import N_KNOTS
from xf_trainer._dataset import FEW_CODES, Dataset, Folds, Splitter, quantile_bins
from xf_trainer._features.rare_levels import fewest_rows_for
from xf_trainer._features.step import Context, FeatureStep, Generation
from xf_trainer._reading import Table

_MOST_CELLS = 60_000  # rows times outputs
_MOST_CROSSES = 20
_MOST_KEYS = 200_000  # in all: each is a row of every member's table
_MOST_PAIRED = 12  # categories, those with the most levels
_FEWEST_PAIRS = 100  # the network learns fewer by itself
_LEAST_GAIN = 0.002  # of the residual variance
_STANDARD_ERRORS = 5
# Once this many pairs have passed, any positive correlation will do: most pairs then carry signal,
# and the network averages out their noise.
_STRICT_PAIRS = 4
_N_FOLDS = 10
_PRIOR_ROWS = 2


class CrossLevels(Generation):
    @staticmethod
    def propose(table: Table, rows: Integers) -> Iterator[Generated]:
        room = _MOST_KEYS
        for names in islice(
            _forward_selection(table.dataset, rows, table.settings.seed), _MOST_CROSSES
        ):
            if len(keys := _common_keys(table.dataset, names, room // 4)):
                yield Cross(names, tuple(keys.tolist()))
                room -= len(keys)


@dataclass(frozen=True)
class GrowCrosses(FeatureStep):
    """A step that adds to an earlier model's crosses the keys that are common in the new rows."""

    generated: list[Generated]

    @classmethod
    def fit(cls, table: Table, context: Context) -> Self | None:
        generated = list(table.dataset.schema.generated)
        crosses = {i: cross for i, cross in enumerate(generated) if isinstance(cross, Cross)}
        room = _MOST_KEYS - sum(len(cross.keys) for cross in crosses.values())
        for i, cross in crosses.items():
            keys = np.union1d(
                _common_keys(table.dataset, cross.columns, max(room, 0) // 4), cross.keys
            )
            generated[i] = replace(cross, keys=tuple(keys.tolist()))
            room -= len(keys) - len(cross.keys)
        return cls(generated) if crosses else None

    def transform(self, table: Table) -> Table:
        return replace(table, dataset=table.dataset.with_generated(self.generated))


def _common_keys(dataset: Dataset, names: tuple[str, ...], most: int) -> Integers:
    """Return, sorted, up to `most` of the keys that have enough rows to be stored."""
    every_key = keys_of(dataset.schema.inputs_of(names, dataset.rows))[dataset.main_rows]
    keys, counts = np.unique(every_key, return_counts=True)
    commonest = np.argsort(-counts, kind="stable")[:most]
    return np.sort(keys[commonest[counts[commonest] >= fewest_rows_for(dataset.schema, names)]])


def _forward_selection(dataset: Dataset, rows: Integers, seed: int) -> Iterator[tuple[str, ...]]:
    """Yield the columns of each useful cross, the best first.

    This is forward selection for a linear model whose inputs are out-of-fold target means.
    """
    width = dataset.as_regression(rows[:1]).size
    rows = np.random.default_rng(seed).permutation(rows)[: _MOST_CELLS // width]
    sample, y = dataset.rows[rows], dataset.as_regression(rows)
    if not (candidates := _candidates(dataset, sample)):
        return
    y = rankdata(y, axis=0)  # ranks, so that a few large values cannot dominate
    y = y - y.mean(axis=0)
    folds = Splitter(dataset, seed).inner_folds(rows, _N_FOLDS)
    # The bins are about as fine as a number's knots, which are all that the network tells apart.
    features = [*(quantile_bins(column, N_KNOTS) for column in sample.numbers.T), *sample.codes.T]
    design = np.stack([_out_of_fold_means(groups, y, folds) for groups in features], axis=1)
    # The target is the first column. The existing features are regressed out of every column.
    candidate_means = (_out_of_fold_means(keys, y, folds) for keys in candidates.values())
    residuals = np.stack([y.ravel(), *candidate_means], axis=1)
    floors = 1e-6 * np.square(residuals).sum(axis=0)[1:] + 1e-30
    residuals -= design @ np.linalg.lstsq(design.T @ design, design.T @ residuals)[0]
    min_correlation = max(_LEAST_GAIN, _STANDARD_ERRORS**2 / len(rows)) ** 0.5
    n_pairs = 0
    names = list(candidates)
    is_remaining = np.ones(len(candidates), np.bool_)
    while is_remaining.any():
        squares = np.square(residuals).sum(axis=0)
        norms = np.sqrt((squares[0] + 1e-30) * (squares[1:] + floors))
        correlations = residuals[:, 0] @ residuals[:, 1:] / norms
        best = int(np.where(is_remaining, correlations, -1).argmax())
        if correlations[best] <= (min_correlation if n_pairs < _STRICT_PAIRS else 0):
            return
        yield names[best]
        is_remaining[best] = False
        n_pairs += len(names[best]) - 1
        chosen = residuals[:, 1 + best] / np.sqrt(squares[1 + best])
        residuals -= np.outer(chosen, chosen @ residuals)


def _candidates(dataset: Dataset, sample: Encoded) -> dict[tuple[str, ...], Integers]:
    """Return the rows' keys for each candidate. Keys too rare to be stored are made unique."""
    schema = dataset.schema
    widest = sorted(schema.categorical, key=lambda column: -len(column.levels))[:_MOST_PAIRED]
    groups: list[tuple[Column, ...]] = [
        (column,)
        for column in schema.numeric
        if not (column.parts or schema.column_encoders[column.name].bypasses_layers)
    ]
    groups += [pair for pair in combinations(widest, 2) if len(pair[0].levels) > FEW_CODES]
    found = {}
    for names in (tuple(column.name for column in group) for group in groups):
        inputs = schema.inputs_of(names, sample)
        keys = keys_of(inputs)
        is_whole = len(names) == 2 or np.array_equal(keys == RADIX, np.isnan(inputs[0]))
        if is_whole and len(np.unique(keys)) > (_FEWEST_PAIRS if len(names) == 2 else N_KNOTS):
            is_stored = np.isin(keys, _common_keys(dataset, names, _MOST_KEYS))
            found[names] = np.where(is_stored, keys, keys.min() - 1 - np.arange(len(keys)))
    return found


def _out_of_fold_means(groups: NDArray[Any], y: Doubles, folds: Folds) -> Doubles:
    """Return, for each row and then each output, the mean of its group's rows in other folds."""
    levels, inverse = np.unique(groups, return_inverse=True)
    sums = folds.sums(inverse, len(levels), None, *y.T)
    others = folds.out_of_fold(sums)[:, folds.numbers, inverse]
    return np.asarray(others[1:] / (others[0] + _PRIOR_ROWS)).T.ravel()
