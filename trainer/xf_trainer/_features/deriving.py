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

from xf_runtime._base import Doubles, Encoded, Integers
from xf_runtime._cells import Column
from xf_runtime._features import OPERATIONS, Derived, Generated
from xf_runtime._schema import Schema
from xf_trainer._dataset import Dataset, Folds, Splitter, binned, quantile_cuts
from xf_trainer._features.step import Generation
from xf_trainer._features.trees import Effort, Ranks, standardised
from xf_trainer._reading import Table

_MOST_DERIVED = 8
_FEWEST_ROWS = 200
_MOST_CELLS = 12_000  # rows times outputs
_MOST_PAIRED = 64  # numbers, the most informative
_MOST_FOR_TREES = 128  # features, likewise
_FEWEST_VALUES = 11  # the network learns what becomes of fewer by itself
_N_FINALISTS = 300
_N_BINS, _ROWS_FOR_CUTS = 16, 1_024
_N_FOLDS, _PRIOR_ROWS = 10, 10
_QUICK = Effort(n_folds=2, n_trees=25)
_LEAST_GAIN = 0.003  # of the variance that is left
_GAIN_BY_CHANCE = (
    20  # in rows' variances: what one useless candidate gains once in a thousand tries
)


class Derive(Generation):
    @staticmethod
    def propose(table: Table, rows: Integers) -> Iterator[Generated]:
        """They are few, since each is one more to score."""
        settings, information = table.settings, table.information
        effort = _QUICK if settings.preset == "fast" else Effort()
        found = _useful(table.dataset, rows, information, settings.seed, effort)
        return islice(found, min(_MOST_DERIVED, len(information)))


@dataclass(frozen=True)
class _Residuals:
    values: Doubles  # [outputs, rows]
    folds: Folds

    def gain(self, bins: Integers) -> float:
        """Return what each bin's mean over the other folds explains, in rows' variances."""
        sums = self.folds.sums(bins, 2 * _N_BINS, None, *self.values)
        others = self.folds.out_of_fold(sums)
        return float((sums[1:] * others[1:] / (others[0] + _PRIOR_ROWS)).sum())

    def without(self, bins: Integers) -> "_Residuals":
        counts = np.bincount(bins) + _PRIOR_ROWS
        left = [output - (np.bincount(bins, output) / counts)[bins] for output in self.values]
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

    def bins_of(number: Derived) -> Integers:
        values = number.values(schema.inputs_of(number.columns, sample))
        return binned(values, quantile_cuts(values[:_ROWS_FOR_CUTS], _N_BINS, min_repeats=1))

    folds = Splitter(dataset, seed).inner_folds(rows, _N_FOLDS)
    leading = np.sort(np.argsort(-information, kind="stable")[:_MOST_FOR_TREES])
    left = _Residuals(standardised(ranks.residuals(leading, folds.numbers, effort, seed)), folds)
    needed = max(_LEAST_GAIN * len(rows), _GAIN_BY_CHANCE + 2 * math.log(len(candidates)))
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
        if not (schema.column_encoders[column.name].bypasses_layers or column.projection)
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
