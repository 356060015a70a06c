"""Finding crosses of categories, and whole numbers, whose levels say something new.

A network cannot learn thousands of rare combinations from a few rows each, nor tell a shop's number
from its neighbours'. Target means can, so each such cross or number becomes a category.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, combinations, compress, islice
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from xf_runtime._base import Doubles, Encoded, Flags, Integers
from xf_runtime._features import RADIX, Cross, Generated, keys_of
from xf_runtime._format import N_KNOTS
from xf_runtime._schema import Schema
from xf_trainer._dataset import FEW_CODES, Dataset, Folds, Splitter, quantile_bins
from xf_trainer._features.confirming import confirmed, confirming_rows
from xf_trainer._features.rare_levels import fewest_rows_for
from xf_trainer._features.step import Context, FeatureStep, Generation
from xf_trainer._features.trees import Effort, Ranks
from xf_trainer._reading import KeyCounts, Table
from xf_trainer._settings import room_for_generated

_FEWEST_ROWS = 200
_FEWEST_ROWS_FOR_NARROW = 1_000  # categories, of few levels each
_FEWEST_KEYS = 100  # in a cross of categories. A network learns fewer better by itself.
_MOST_KEYS = 200_000  # in all: each is a row of every member's table
_MOST_PAIRED = 12  # categories with the most levels, and as many of the most informative
_N_EXTENDED = 4  # of the best pairs, which are tried with a third category
_N_FOLDS = 9
_PRIOR_ROWS = 2
_ROWS_COUNTED_PER_SECOND = 50_000  # of a time limit, so that counting takes under a tenth of it

Names = tuple[str, ...]
Counted = tuple[Integers, Integers]
"""Keys in ascending order, and the rows that have each."""


class CrossLevels(Generation):
    @staticmethod
    def propose(table: Table, rows: Integers) -> Iterator[Generated]:
        room, schema = _MOST_KEYS, table.dataset.schema
        chosen = _chosen(table, rows) if len(rows) >= _FEWEST_ROWS else []
        for names, counted in _count_keys(table, chosen, rows).items():
            if len(keys := _common_keys(*counted, fewest_rows_for(schema, names), room // 4)):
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
        counted = _count_keys(
            table, [cross.columns for cross in crosses.values()], context.split[0]
        )
        for i, cross in crosses.items():
            fewest = fewest_rows_for(table.dataset.schema, cross.columns)
            common = _common_keys(*counted[cross.columns], fewest, max(room, 0) // 4)
            keys = np.union1d(common, cross.keys)
            generated[i] = replace(cross, keys=tuple(keys.tolist()))
            room -= len(keys) - len(cross.keys)
        return cls(generated) if crosses else None

    def transform(self, table: Table) -> Table:
        return replace(table, dataset=table.dataset.with_generated(self.generated))


def _count_keys(table: Table, crosses: list[Names], training: Integers) -> dict[Names, Counted]:
    """Return each cross's keys and their counts in all the rows.

    A large table is read again, if there is time. If not, the sample's `training` rows count alone,
    so that a held-out row's key is no likelier to be stored than a new row's.
    """
    dataset, seconds = table.dataset, table.settings.time_limit or np.inf
    if not (table.whole and crosses):
        return {names: _keys_in(dataset, names, dataset.main_rows) for names in crosses}
    if table.whole.remainder.n_rows > _ROWS_COUNTED_PER_SECOND * seconds:
        return {names: _keys_in(dataset, names, training) for names in crosses}
    schema, used = dataset.schema, set(chain(*crosses))
    columns = tuple(column for column in schema.columns if column.name in used)
    schema = replace(schema, columns=columns, generated=())
    counters = {names: KeyCounts() for names in crosses}
    for rows in table.whole.encoded(schema):
        for names, counter in counters.items():
            counter.add(keys_of(schema.inputs_of(names, rows)))
    return {names: counter.totals() for names, counter in counters.items()}


def _keys_in(dataset: Dataset, names: Names, rows: Integers) -> Counted:
    every_key = keys_of(dataset.schema.inputs_of(names, dataset.rows))[rows]
    return np.unique(every_key, return_counts=True)


def _common_keys(keys: Integers, counts: Integers, fewest_rows: int, most: int) -> Integers:
    """Return, sorted, up to `most` of the keys that have enough rows to be stored."""
    commonest = np.argsort(-counts, kind="stable")[:most]
    return np.sort(keys[commonest[counts[commonest] >= fewest_rows]])


def _chosen(table: Table, rows: Integers) -> list[Names]:
    """Return the columns of each useful cross, the best first.

    This is forward selection for a linear model whose inputs are out-of-fold target means, beside
    the predictions of small boosted trees.
    """
    dataset, settings, schema = table.dataset, table.settings, table.dataset.schema
    effort = Effort.of(settings)
    ranks = Ranks.sample(dataset, rows, effort.n_cells, settings.seed)
    sample, y = dataset.rows[ranks.rows], ranks.y
    categories = _categories(table)
    folds = Splitter(dataset, settings.seed).inner_folds(ranks.rows, _N_FOLDS)
    is_held = confirming_rows(folds)
    names = [*_whole_numbers(schema, sample), *combinations(categories, 2)]
    if not (names and is_held.any()):
        return []

    # The bins are about as fine as a number's knots, which are all that the network tells apart.
    features = [*(quantile_bins(column, N_KNOTS) for column in sample.numbers.T), *sample.codes.T]
    informative = table.most_informative()
    known = [_out_of_fold_means(features[i], y, folds) for i in informative]
    known.append(y - ranks.residuals(informative, folds.numbers, effort, settings.seed))
    regression = _Regression(np.array(known), ~is_held)
    residuals = regression.unexplained(y[None])[0]

    def unexplained_means(crosses: list[Names]) -> Doubles:
        means = [_out_of_fold_means(_stored_keys(dataset, c, sample), y, folds) for c in crosses]
        return regression.unexplained(np.reshape(means, (-1, *y.shape)))

    means = unexplained_means(names)
    best = [names[i] for i in np.argsort(-regression.correlations(means, residuals), kind="stable")]
    pairs = [pair for pair in best if len(pair) == 2][:_N_EXTENDED]
    sets = ({*pair, name} for pair in pairs for name in categories if name not in pair)
    triples = list(dict.fromkeys(tuple(sorted(three, key=categories.index)) for three in sets))
    names, means = names + triples, np.vstack([means, unexplained_means(triples)])
    is_usable = [len(c) == 1 or _n_keys(schema, c, sample) > _FEWEST_KEYS for c in names]
    names, means = list(compress(names, is_usable)), means[is_usable]
    steps = ((names[i], after[:, is_held]) for i, after in regression.forward(means, residuals))
    room = room_for_generated(settings, len(schema.features), are_crosses=True)
    return confirmed(residuals[:, is_held], islice(steps, room))


@dataclass(frozen=True)
class _Regression:
    """Least squares on the rows that choose, applied to all. Inputs are [n, outputs, rows]."""

    known: Doubles
    is_choosing: Flags

    def unexplained(self, inputs: Doubles) -> Doubles:
        """Return the inputs less what the `known` ones explain of them."""
        fitted = self.known * self.is_choosing
        gram, products = (np.tensordot(fitted, x, ((1, 2), (1, 2))) for x in (self.known, inputs))
        return inputs - np.tensordot(np.linalg.lstsq(gram, products)[0].T, self.known, 1)

    def correlations(self, inputs: Doubles, residuals: Doubles) -> Doubles:
        """Return each input's correlation with the residuals, times the residuals' norm."""
        squares = np.einsum("nor,nor,r->n", inputs, inputs, self.is_choosing)
        floor = 1e-6 * self.is_choosing.sum()  # for an input that the others explain entirely
        products = np.tensordot(inputs, residuals * self.is_choosing)
        return np.asarray(products / np.sqrt(squares + floor))

    def forward(self, inputs: Doubles, residuals: Doubles) -> Iterator[tuple[int, Doubles]]:
        """Yield the index of the best input in turn, with the residuals after it."""
        while (found := self.correlations(inputs, residuals)).max(initial=0) > 1:
            step = replace(self, known=inputs[[best := int(found.argmax())]])
            inputs, residuals = step.unexplained(inputs), step.unexplained(residuals[None])[0]
            yield best, residuals


def _categories(table: Table) -> list[str]:
    columns, spans = table.dataset.schema.categorical, table.dataset.schema.spans
    widest = sorted(columns, key=lambda column: -len(column.levels))[:_MOST_PAIRED]
    leading = sorted(columns, key=lambda c: -table.information[spans[c.name].start])[:_MOST_PAIRED]
    wide = [column for column in widest if len(column.levels) > FEW_CODES]
    chosen = wide + leading if len(table.dataset) >= _FEWEST_ROWS_FOR_NARROW else wide
    return list(dict.fromkeys(column.name for column in chosen))


def _whole_numbers(schema: Schema, sample: Encoded) -> Iterator[Names]:
    """Yield the columns of whole numbers that have more values than knots."""
    for column in schema.numeric:
        if not (column.parts or schema.column_encoders[column.name].bypasses_layers):
            keys = keys_of(inputs := schema.inputs_of([column.name], sample))
            if np.array_equal(keys == RADIX, np.isnan(inputs[0])) and len(set(keys)) > N_KNOTS:
                yield (column.name,)


def _n_keys(schema: Schema, names: Names, sample: Encoded) -> int:
    return len(np.unique(keys_of(schema.inputs_of(names, sample))))


def _stored_keys(dataset: Dataset, names: Names, sample: Encoded) -> Integers:
    """Return the sample's keys. Those too rare to be stored are made unique."""
    keys = keys_of(dataset.schema.inputs_of(names, sample))
    if (fewest := fewest_rows_for(dataset.schema, names)) == 1:
        return keys
    counted = _keys_in(dataset, names, dataset.main_rows)
    is_stored = np.isin(keys, _common_keys(*counted, fewest, _MOST_KEYS))
    return np.where(is_stored, keys, keys.min() - 1 - np.arange(len(keys)))


def _out_of_fold_means(groups: NDArray[Any], y: Doubles, folds: Folds) -> Doubles:
    """Return the mean of each row's group in the other folds, [outputs, rows]."""
    levels, inverse = np.unique(groups, return_inverse=True)
    sums = folds.sums(inverse, len(levels), None, *y)
    others = folds.out_of_fold(sums)[:, folds.numbers, inverse]
    return np.asarray(others[1:] / (others[0] + _PRIOR_ROWS))
