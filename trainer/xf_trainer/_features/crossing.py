"""Finding pairs of categories, and whole numbers, whose own levels say more than all else does.

A network cannot learn thousands of rare combinations from a few rows each, nor tell a shop's number
from its neighbours'. Their means of the target can, so such a level becomes a category's.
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
_LEAST_GAIN = 0.002  # of the variance that is left
_STANDARD_ERRORS = 5
# Once so many pairs have passed, most say something, and the network averages out their noise.
_TELLING_PAIRS = 4
_N_FOLDS, _PRIOR_ROWS = 10, 2


class CrossLevels(Generation):
    @staticmethod
    def propose(table: Table, rows: Integers) -> Iterator[Generated]:
        room = _MOST_KEYS
        for names in islice(_useful(table.dataset, rows, table.settings.seed), _MOST_CROSSES):
            if len(keys := _common_keys(table.dataset, names, room // 4)):
                yield Cross(names, tuple(keys.tolist()))
                room -= len(keys)


@dataclass(frozen=True)
class GrowCrosses(FeatureStep):
    """Gives an earlier model's crosses the keys that are common among the new rows."""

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
    """Return up to `most` of the keys that have enough rows to be stored, rising."""
    every_key = keys_of(dataset.schema.inputs_of(names, dataset.rows))[dataset.main_rows]
    keys, counts = np.unique(every_key, return_counts=True)
    commonest = np.argsort(-counts, kind="stable")[:most]
    return np.sort(keys[commonest[counts[commonest] >= fewest_rows_for(dataset.schema, names)]])


def _useful(dataset: Dataset, rows: Integers, seed: int) -> Iterator[tuple[str, ...]]:
    """Forward selection for a linear model, each of whose inputs is a mean of the other folds."""
    width = dataset.as_regression(rows[:1]).size
    rows = np.random.default_rng(seed).permutation(rows)[: _MOST_CELLS // width]
    sample, y = dataset.rows[rows], dataset.as_regression(rows)
    if not (candidates := _candidates(dataset, sample)):
        return
    y = rankdata(y, axis=0)  # so that a few large values cannot choose
    y, folds = y - y.mean(axis=0), Splitter(dataset, seed).inner_folds(rows, _N_FOLDS)
    # The bins are about as fine as a number's knots, which are all that the network tells apart.
    features = [*(quantile_bins(column, N_KNOTS) for column in sample.numbers.T), *sample.codes.T]
    known = np.stack([_means(groups, y, folds) for groups in features], axis=1)
    # The target is the first column. What the features explain is taken out of each.
    left = np.stack([y.ravel(), *(_means(keys, y, folds) for keys in candidates.values())], axis=1)
    floors = 1e-6 * np.square(left).sum(axis=0)[1:] + 1e-30
    left -= known @ np.linalg.lstsq(known.T @ known, known.T @ left)[0]
    needed, n_pairs = max(_LEAST_GAIN, _STANDARD_ERRORS**2 / len(rows)) ** 0.5, 0
    names, is_open = list(candidates), np.ones(len(candidates), np.bool_)
    while is_open.any():
        squares = np.square(left).sum(axis=0)
        correlations = (
            left[:, 0] @ left[:, 1:] / np.sqrt((squares[0] + 1e-30) * (squares[1:] + floors))
        )
        best = int(np.where(is_open, correlations, -1).argmax())
        if correlations[best] <= (needed if n_pairs < _TELLING_PAIRS else 0):
            return
        yield names[best]
        is_open[best], n_pairs = False, n_pairs + len(names[best]) - 1
        chosen = left[:, 1 + best] / np.sqrt(squares[1 + best])
        left -= np.outer(chosen, chosen @ left)


def _candidates(dataset: Dataset, sample: Encoded) -> dict[tuple[str, ...], Integers]:
    """Each with the rows' keys. A key that is too rare to be stored is shared by no two rows."""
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
        keys = keys_of(inputs := schema.inputs_of(names, sample))
        is_whole = len(names) == 2 or np.array_equal(keys == RADIX, np.isnan(inputs[0]))
        if is_whole and len(np.unique(keys)) > (_FEWEST_PAIRS if len(names) == 2 else N_KNOTS):
            is_stored = np.isin(keys, _common_keys(dataset, names, _MOST_KEYS))
            found[names] = np.where(is_stored, keys, keys.min() - 1 - np.arange(len(keys)))
    return found


def _means(groups: NDArray[Any], y: Doubles, folds: Folds) -> Doubles:
    """Return, for each row and then each output, the mean of its group's rows in other folds."""
    levels, places = np.unique(groups, return_inverse=True)
    others = folds.out_of_fold(folds.sums(places, len(levels), None, *y.T))[
        :, folds.numbers, places
    ]
    return np.asarray(others[1:] / (others[0] + _PRIOR_ROWS)).T.ravel()
