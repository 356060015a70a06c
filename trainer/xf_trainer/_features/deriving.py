"""Finding the differences, ratios, sums and products of two numbers that say something new.

Where two columns nearly agree, what matters may be by how little they differ. That is a narrow
diagonal ridge, which neither trees nor a network's tokens can trace, but which is plain in a column
of its own. Small boosted trees are fitted first, and candidates are scored on their residuals.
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
_MOST_FOR_TREES = 128  # features, the most informative
_FEWEST_VALUES = 11  # the network can combine columns with fewer values by itself
_N_FINALISTS = 300
_N_BINS = 16
_ROWS_FOR_CUTS = 1_024
_N_FOLDS = 10
_PRIOR_ROWS = 10
_QUICK = Effort(n_folds=2, n_trees=25)
_LEAST_GAIN = 0.003  # of the residual variance
_GAIN_BY_CHANCE = 20  # in rows' variances: a useless candidate gains this once in a thousand tries


class Derive(Generation):
    @staticmethod
    def propose(table: Table, rows: Integers) -> Iterator[Generated]:
        """Yield only a few derived numbers, since each adds to the cost of scoring."""
        settings, information = table.settings, table.information
        effort = _QUICK if settings.preset == "fast" else Effort()
        found = _forward_selection(table.dataset, rows, information, settings.seed, effort)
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
        rest = [output - (np.bincount(bins, output) / counts)[bins] for output in self.values]
        return replace(self, values=standardised(np.stack(rest)))


def _forward_selection(
    dataset: Dataset, rows: Integers, information: Doubles, seed: int, effort: Effort
) -> Iterator[Derived]:
    if len(rows) < _FEWEST_ROWS:
        return
    schema = dataset.schema
    ranks = Ranks.sample(dataset, rows, _MOST_CELLS, seed)
    rows, sample = ranks.rows, dataset.rows[ranks.rows]
    sample = Encoded(np.asfortranarray(sample.numbers), sample.codes)
    if not (candidates := _candidates(schema, sample, information)):
        return

    def bins_of(number: Derived) -> Integers:
        values = number.values(schema.inputs_of(number.columns, sample))
        return binned(values, quantile_cuts(values[:_ROWS_FOR_CUTS], _N_BINS, min_repeats=1))

    folds = Splitter(dataset, seed).inner_folds(rows, _N_FOLDS)
    leading = np.sort(np.argsort(-information, kind="stable")[:_MOST_FOR_TREES])
    errors = ranks.residuals(leading, folds.numbers, effort, seed)
    residuals = _Residuals(standardised(errors), folds)
    min_gain = max(_LEAST_GAIN * len(rows), _GAIN_BY_CHANCE + 2 * math.log(len(candidates)))
    # A candidate that falls far short now is unlikely to gain more on later residuals.
    gains = {number: residuals.gain(bins_of(number)) for number in candidates}
    shortlist = sorted((n for n in candidates if gains[n] > min_gain / 4), key=lambda n: -gains[n])
    finalists = {number: bins_of(number) for number in shortlist[:_N_FINALISTS]}
    while finalists:
        best = max(finalists, key=lambda number: residuals.gain(finalists[number]))
        bins = finalists.pop(best)
        if residuals.gain(bins) < min_gain:
            return
        yield best
        residuals = residuals.without(bins)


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
    """Return the operations that make sense for two columns.

    A number is encoded less its origin, and only a difference or a sum is valid after such a shift.
    """
    if first.parts or second.parts:
        return ["-"] if first.parts and second.parts else []
    return ["-", "+"] if first.origin or second.origin else list(OPERATIONS)
