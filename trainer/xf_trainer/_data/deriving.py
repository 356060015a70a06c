"""Finding the differences, ratios, sums and products of two numbers that say something new.

Where two columns nearly agree, what matters may be by how little they differ. That is a narrow
diagonal ridge, which neither trees nor a network's tokens can trace, but which is plain in a column
of its own. Small boosted trees learn what is easy, and the candidates compete for the rest.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations, islice

import numpy as np
from numpy.typing import NDArray

from xf_runtime._base import MAX_FEATURES, Doubles, Encoded, Floats, Integers
from xf_runtime._format import OPERATIONS, Column, Derived, Schema
from xf_trainer._data.dataset import Dataset
from xf_trainer._data.splitter import Splitter
from xf_trainer._data.trees import Effort, Ranks, standardised

Bins = NDArray[np.uint8]

_MOST_DERIVED = 8
_FEWEST_ROWS = 200
_MOST_CELLS = 12_000  # rows times outputs
_MOST_PAIRED = 64  # numbers, the most informative
_MOST_FOR_TREES = 128  # features, likewise
_FEWEST_VALUES = 11  # the network learns what becomes of fewer by itself
_N_FINALISTS = 300
_N_EDGES, _EDGE_ROWS = 15, 1_024
_N_BINS = 2 * _N_EDGES + 2
_N_FOLDS, _PRIOR_ROWS = 10, 10
_QUICK = Effort(n_folds=2, n_trees=25)
_LEAST_GAIN = 0.003  # of the variance that is left
_LUCK = 20  # in rows' variances: what one useless candidate gains once in a thousand tries


def add_derived(
    dataset: Dataset, rows: Integers, information: Doubles, seed: int, *, is_quick: bool = False
) -> Dataset:
    """Only the labels of `rows` choose them. They are few, since each is one more to score."""
    n_features = len(information)
    n_most = min(_MOST_DERIVED, n_features, MAX_FEATURES - n_features)
    derived = tuple(
        islice(
            _useful(dataset, rows, information, seed, _QUICK if is_quick else Effort()),
            max(n_most, 0),
        )
    )
    schema = replace(dataset.schema, derived=derived)
    return replace(dataset, schema=schema, rows=schema.completed(dataset.rows))


@dataclass(frozen=True)
class _Residuals:
    values: Doubles  # [outputs, rows]
    folds: Integers
    sources: Doubles
    """As the `Splitter` gives them."""

    def gain(self, bins: Bins) -> float:
        """What each bin's mean over the other folds explains, in units of one row's variance."""
        cells = bins * np.intp(_N_FOLDS) + self.folds
        counts, *sums = (
            np.bincount(cells, terms, _N_BINS * _N_FOLDS).reshape(-1, _N_FOLDS)
            for terms in (None, *self.values)
        )
        known = counts @ self.sources.T + _PRIOR_ROWS
        return float(sum((own * (own @ self.sources.T) / known).sum() for own in sums))

    def without(self, bins: Bins) -> "_Residuals":
        counts = np.bincount(bins) + _PRIOR_ROWS
        left = [own - (np.bincount(bins, own) / counts)[bins] for own in self.values]
        return replace(self, values=standardised(np.stack(left)))


def _useful(
    dataset: Dataset, rows: Integers, information: Doubles, seed: int, effort: Effort
) -> Iterator[Derived]:
    if len(rows) < _FEWEST_ROWS:
        return
    ranks, schema = Ranks.sample(dataset, rows, _MOST_CELLS, seed), dataset.schema
    rows, sample = ranks.rows, dataset.rows[ranks.rows]
    sample = Encoded(np.asfortranarray(sample.numbers), sample.codes)
    if not (candidates := _candidates(schema, sample, information)):
        return

    def bins_of(number: Derived) -> Bins:
        return _binned(number.values(schema.inputs_of(number.columns, sample)))

    splitter = Splitter(dataset, seed)
    leading = np.sort(np.argsort(-information, kind="stable")[:_MOST_FOR_TREES])
    missed = ranks.residuals(leading, folds := splitter.fold_numbers(rows, _N_FOLDS), effort, seed)
    left = _Residuals(standardised(missed), folds, splitter.sources(_N_FOLDS))
    needed = max(_LEAST_GAIN * len(rows), _LUCK + 2 * math.log(len(candidates)))
    # A candidate that falls far short now will hardly do better on what the others leave.
    gains = {number: left.gain(bins_of(number)) for number in candidates}
    hopeful = sorted((n for n in candidates if gains[n] > needed / 4), key=lambda n: -gains[n])
    finalists = {number: bins_of(number) for number in hopeful[:_N_FINALISTS]}
    while finalists:
        best = max(finalists, key=lambda number: left.gain(finalists[number]))
        if left.gain(bins := finalists.pop(best)) < needed:
            return
        yield best
        left = left.without(bins)


def _candidates(schema: Schema, sample: Encoded, information: Doubles) -> list[Derived]:
    columns = [
        column
        for column in schema.numeric
        if not (column.bypasses_layers or column.projection)
        and len(np.unique(schema.inputs_of([column.name], sample)[0])) >= _FEWEST_VALUES
    ]
    leading = sorted(columns, key=lambda column: -information[schema.spans[column.name].start])
    return [
        Derived((first.name, second.name), operation)
        for first, second in combinations(sorted(leading[:_MOST_PAIRED], key=columns.index), 2)
        for operation in _operations(first, second)
    ]


def _operations(first: Column, second: Column) -> list[str]:
    """A number is encoded less its origin, which only a difference or a sum can bear."""
    if first.parts or second.parts:
        return ["-"] if first.parts and second.parts else []
    return ["-", "+"] if first.origin or second.origin else list(OPERATIONS)


def _binned(values: Floats) -> Bins:
    """By quantile. A value that an edge falls on, such as a common zero, has a bin of its own."""
    known = np.sort(values[:_EDGE_ROWS])
    known = known[~np.isnan(known)]
    edges = (
        known[len(known) * np.arange(1, _N_EDGES + 1) // (_N_EDGES + 1), None]
        if len(known)
        else known[:, None]
    )
    passed = np.vstack([values > edges, values >= edges, ~np.isnan(values)])
    return np.asarray(passed.view(np.uint8).sum(axis=0, dtype=np.uint8))
