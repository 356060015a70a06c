"""The numbers that could be made of a table's columns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, product

import numpy as np

from xf_runtime._base import Codes, Doubles, Encoded, Floats, Integers
from xf_runtime._cells import Column
from xf_runtime._features import OPERATIONS, Derived, Generated, Relative
from xf_trainer._dataset import Dataset
from xf_trainer._features.rare_levels import FEWEST_ROWS

_MOST_PAIRED = 64  # numbers, the most informative
_MOST_IN_OTHERS = 12  # numbers, or categories, for the other kinds of candidate
_FEWEST_VALUES = 11  # the network can combine columns with fewer values by itself
_MOST_LEVELS = 10_000  # each has its mean in the card
_MOST_ROWS_FOR_MEANS = 200_000
_TRIMMED = 10  # one value in so many is left out of a mean, at each end


@dataclass(frozen=True)
class NumberCandidates:
    dataset: Dataset
    sample: Encoded
    information: Doubles

    def pairs(self) -> list[Generated]:
        """Return the arithmetic of two numbers, and each number against a category's mean."""
        schema = self.dataset.schema
        paired = sorted(self._numbers[:_MOST_PAIRED], key=schema.columns.index)
        found: list[Generated] = [
            Derived((first.name, second.name), operation)
            for first, second in combinations(paired, 2)
            for operation in _operations(first, second)
        ]
        categories = self._by_information(
            [column for column in schema.categorical if 1 < len(column.levels) <= _MOST_LEVELS]
        )
        # A date less its mean is only a copy of the date, and would drift in every later batch.
        steady = [c for c in self._numbers if not schema.column_encoders[c.name].always_drifts]
        pairs = product(steady[:_MOST_IN_OTHERS], categories[:_MOST_IN_OTHERS])
        return found + [self._relative(number, category) for number, category in pairs]

    def triples(self, pairs: Sequence[Derived]) -> Iterator[Derived]:
        """Yield the arithmetic of each pair with a third number."""
        plain = [column.name for column in self._numbers if not (column.parts or column.origin)]
        for pair in (pair for pair in pairs if set(pair.columns) <= set(plain)):
            operations = "*/" if pair.operation in "*/" else "+-/"
            for name, operation in product(plain[:_MOST_IN_OTHERS], operations):
                if name not in pair.columns:
                    yield Derived((*pair.columns, name), pair.operation + operation)

    @cached_property
    def _numbers(self) -> list[Column]:
        schema = self.dataset.schema
        return self._by_information(
            [
                column
                for column in schema.numeric
                if not (schema.column_encoders[column.name].bypasses_layers or column.projection)
                and self._count_values(column) >= _FEWEST_VALUES
            ]
        )

    def _count_values(self, column: Column) -> int:
        return len(np.unique(self.dataset.schema.inputs_of([column.name], self.sample)[0]))

    def _by_information(self, columns: list[Column]) -> list[Column]:
        spans = self.dataset.schema.spans
        return sorted(columns, key=lambda column: -self.information[spans[column.name].start])

    def _relative(self, number: Column, category: Column) -> Relative:
        """A level with few values gets the overall mean, so that it gives no row's value away."""
        schema, names = self.dataset.schema, (number.name, category.name)
        n_rows = len(self.dataset) - self.dataset.n_validation_rows
        rows = slice(0, n_rows, 1 + n_rows // _MOST_ROWS_FOR_MEANS)
        values, codes = (column[rows] for column in schema.inputs_of(names, self.dataset.rows))
        is_usable = abs(values) < 1e30
        values, codes = values[is_usable], codes[is_usable]
        counts = np.bincount(codes, minlength=schema.column_encoders[category.name].n_codes)
        (overall,) = _middle_means(values, np.zeros_like(codes), np.array([len(codes)]))
        means = np.where(counts >= FEWEST_ROWS, _middle_means(values, codes, counts), overall)
        return Relative(names, tuple(means.astype(np.float32).tolist()))


def _middle_means(values: Floats, codes: Codes, counts: Integers) -> Doubles:
    """Return each level's mean without its lowest and highest tenth, where outliers lie."""
    order = np.lexsort([values, codes])
    values, codes = values[order], codes[order]
    ranks = np.arange(len(codes)) - (counts.cumsum() - counts)[codes]
    n_trimmed = (counts + _TRIMMED - 1) // _TRIMMED * (counts >= 2 * FEWEST_ROWS)
    is_kept = (ranks >= n_trimmed[codes]) & (ranks < (counts - n_trimmed)[codes])
    sums = np.bincount(codes[is_kept], values[is_kept], len(counts))
    return np.asarray(sums / (counts - 2 * n_trimmed).clip(1))


def _operations(first: Column, second: Column) -> list[str]:
    """Return the operations that make sense for two columns.

    A number is encoded less its origin, and only a difference or a sum is valid after such a shift.
    """
    if first.parts or second.parts:
        return ["-"] if first.parts and second.parts else []
    return ["-", "+"] if first.origin or second.origin else list(OPERATIONS)
