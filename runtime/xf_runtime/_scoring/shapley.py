"""Shapley values of a model's columns, against a few background rows.

The value of a coalition (a set of columns) is the model's output with those columns from the row
and the others from a background row, averaged over the background. Which coalitions are tried
depends on the model and the effort alone, so a row's result does not depend on its batch.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from xf_runtime._base import Doubles, Encoded, Flags, Floats, Integers
from xf_runtime._schema import Schema

Run = Callable[[Encoded], Floats]

_MOST_EXACT_SETS = 256
_MOST_CELLS = 2**21  # at once, of the inputs or of the outputs


def background_size(n_columns: int) -> int:
    return 32 if n_columns <= 5 else 16


@dataclass(frozen=True)
class Shapley:
    schema: Schema
    background: Encoded
    run: Run
    effort: float = 1.0
    """The permutations for each background row or, under 1, the share of those rows to use."""
    _corrections: dict[int, Doubles] = field(default_factory=dict, init=False)

    @property
    def _n_rounds(self) -> int:
        return max(round(self.effort), 1)

    @cached_property
    def _used_background(self) -> Encoded:
        return self.background[: math.ceil(self.effort * len(self.background))]

    @property
    def is_exact(self) -> bool:
        n = len(self.schema.columns)
        return self.effort >= 1 and bool(2**n <= max(_MOST_EXACT_SETS, 2 * n * self._n_rounds))

    @property
    def runs_per_row(self) -> int:
        n = len(self.schema.columns)
        return len(self._used_background) * int(2**n if self.is_exact else 2 * n * self._n_rounds)

    @cached_property
    def _background_outputs(self) -> Floats:
        return self.run(self._used_background)

    def __call__(self, rows: Encoded, outputs: Floats, classes: Integers) -> Doubles:
        """Return the base value and each column's contribution, [rows, 1 + n_columns].

        Each row adds up to the quantity that is explained of its `outputs`.
        """
        task, size = self.schema.task, len(self._used_background)
        explanations = np.empty((len(rows), 1 + len(self.schema.columns)))
        n_sets = 2 ** len(self.schema.columns) if self.is_exact else 2 * len(self.schema.columns)
        step = max(_MOST_CELLS // (size * n_sets * max(len(self.schema.features), task.width)), 1)
        estimate = self._exact if self.is_exact else self._sampled
        for start in range(0, len(rows), step):
            chunk = slice(start, start + step)
            tiled = np.tile(self._background_outputs, (len(classes[chunk]), 1))
            # The values of the empty and of the full coalition, [rows, background].
            empty = task.explained(tiled, classes[chunk].repeat(size)).reshape(-1, size)
            explained = task.explained(outputs[chunk], classes[chunk])
            full = np.broadcast_to(explained[:, None], empty.shape)
            value_of = partial(self._coalition_values, rows[chunk], classes[chunk])
            explanations[chunk, 0] = empty.mean(axis=1)
            explanations[chunk, 1:] = estimate(value_of, empty, full)
        if size < len(self.background):
            for class_index in np.unique(classes).tolist():
                explanations[classes == class_index, 0] = 0
                explanations[classes == class_index] += self._correction(class_index)
        return explanations

    def _correction(self, class_index: int) -> Doubles:
        """Return the mean explanation of the background rows in use, against all of them.

        Adding it removes the bias that comes of using only a part of the background.
        """
        if class_index not in self._corrections:
            whole = replace(self, effort=1)
            classes = np.full(len(self._used_background), class_index)
            explanations = whole(self._used_background, self._background_outputs, classes)
            self._corrections[class_index] = explanations.mean(axis=0)
        return self._corrections[class_index]

    def _coalition_values(self, rows: Encoded, classes: Integers, sets: Flags) -> Doubles:
        """Return each coalition's value, [rows, background, sets].

        `sets` marks the columns of each coalition: [background or 1, sets, n_columns].
        """
        foreground, background = (
            Encoded(np.expand_dims(part.numbers, axes), np.expand_dims(part.codes, axes))
            for part, axes in ((rows, (1, 2)), (self._used_background, (0, 2)))
        )
        mixed = self.schema.spliced(sets, foreground, background)
        # Where a row and the background agree in a column, a set repeats the one before it.
        cells = np.hstack([mixed.numbers.view(np.int32), mixed.codes])
        is_new = np.ones(len(mixed), np.bool_)
        is_new[1:] = (cells[1:] != cells[:-1]).any(axis=1)
        is_new[:: max(sets.shape[1], 1)] = True
        outputs = self.run(mixed[is_new])[is_new.cumsum() - 1]
        values = self.schema.task.explained(outputs, classes.repeat(len(outputs) // len(rows)))
        return values.reshape(len(rows), len(self._used_background), sets.shape[1])

    def _exact(
        self, value_of: Callable[[Flags], Doubles], empty: Doubles, full: Doubles
    ) -> Doubles:
        n = len(self.schema.columns)
        sets = np.arange(2**n)[:, None] >> np.arange(n) & 1 > 0
        values = np.dstack([empty, value_of(sets[None, 1:-1]), full]).mean(axis=1)
        weights = np.array([1 / (n * math.comb(n - 1, size)) for size in range(n)])
        contributions = np.empty((len(values), n))
        for i, has_column in enumerate(sets.T):
            gains = np.ascontiguousarray(values[:, has_column] - values[:, ~has_column])
            contributions[:, i] = (gains * weights[sets[~has_column].sum(axis=1)]).sum(axis=1)
        return contributions

    def _sampled(
        self, value_of: Callable[[Flags], Doubles], empty: Doubles, full: Doubles
    ) -> Doubles:
        """Estimate the contributions from random permutations of the columns.

        A permutation and its reverse are together exact for every interaction of two columns.
        """
        n, size = len(self.schema.columns), len(self._used_background)
        random = np.random.default_rng(0)
        sums = np.zeros((len(empty), size, n))
        for _ in range(self._n_rounds):
            permutations = random.random((size, n)).argsort(axis=1)
            for ranks in (permutations, n - 1 - permutations):
                sets = ranks[:, None] < np.arange(1, n)[:, None]
                values = np.dstack([empty, value_of(sets), full])
                sums += np.take_along_axis(np.diff(values), ranks[None], axis=2)
        return np.asarray(sums.mean(axis=1) / (2 * self._n_rounds))
