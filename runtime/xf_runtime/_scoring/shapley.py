"""Shapley values of a model's columns, against a few background rows.

A set of columns is worth the model's output with those columns from the row and the others from a
background row, averaged over the background. Which sets are tried depends on the model and the
effort alone, so a row's answer does not depend on its batch.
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
    """The orders for each background row. Under 1, the share of those rows that are walked from."""
    _detours: dict[int, Doubles] = field(default_factory=dict, init=False)

    @property
    def _n_rounds(self) -> int:
        return max(round(self.effort), 1)

    @cached_property
    def _walked(self) -> Encoded:
        return self.background[: math.ceil(self.effort * len(self.background))]

    @property
    def is_exact(self) -> bool:
        n = len(self.schema.columns)
        return self.effort >= 1 and bool(2**n <= max(_MOST_EXACT_SETS, 2 * n * self._n_rounds))

    @property
    def runs_per_row(self) -> int:
        n = len(self.schema.columns)
        return len(self._walked) * int(2**n if self.is_exact else 2 * n * self._n_rounds)

    @cached_property
    def _background_outputs(self) -> Floats:
        return self.run(self._walked)

    def __call__(self, rows: Encoded, outputs: Floats, classes: Integers) -> Doubles:
        """[rows, 1 + n_columns]: the base, and the contributions that lead on to `outputs`."""
        task, size = self.schema.task, len(self._walked)
        found = np.empty((len(rows), 1 + len(self.schema.columns)))
        n_sets = 2 ** len(self.schema.columns) if self.is_exact else 2 * len(self.schema.columns)
        step = max(_MOST_CELLS // (size * n_sets * max(len(self.schema.features), task.width)), 1)
        for own in (slice(start, start + step) for start in range(0, len(rows), step)):
            every = np.tile(self._background_outputs, (len(classes[own]), 1))
            nothing = task.explained(every, classes[own].repeat(size)).reshape(-1, size)
            everything = np.broadcast_to(
                task.explained(outputs[own], classes[own])[:, None], nothing.shape
            )
            worth = partial(self._worth, rows[own], classes[own])
            found[own, 0] = nothing.mean(axis=1)
            found[own, 1:] = (self._exact if self.is_exact else self._sampled)(
                worth, nothing, everything
            )
        for own_class in np.unique(classes).tolist() if size < len(self.background) else ():
            found[classes == own_class, 0] = 0
            found[classes == own_class] += self._detour(own_class)
        return found

    def _detour(self, own_class: int) -> Doubles:
        """From the whole background to the rows that are walked from, whose quirks it undoes."""
        if own_class not in self._detours:
            whole, classes = replace(self, effort=1), np.full(len(self._walked), own_class)
            self._detours[own_class] = whole(self._walked, self._background_outputs, classes).mean(
                axis=0
            )
        return self._detours[own_class]

    def _worth(self, rows: Encoded, classes: Integers, sets: Flags) -> Doubles:
        """[rows, background, sets], for `sets` [background or 1, sets, n_columns]."""
        own, others = (
            Encoded(np.expand_dims(part.numbers, axes), np.expand_dims(part.codes, axes))
            for part, axes in ((rows, (1, 2)), (self._walked, (0, 2)))
        )
        mixed = self.schema.spliced(sets, own, others)
        # Where a row and the background agree in a column, a set repeats the one before it.
        cells, is_new = (
            np.hstack([mixed.numbers.view(np.int32), mixed.codes]),
            np.ones(len(mixed), np.bool_),
        )
        is_new[1:] = (cells[1:] != cells[:-1]).any(axis=1)
        is_new[:: max(sets.shape[1], 1)] = True
        outputs = self.run(mixed[is_new])[is_new.cumsum() - 1]
        values = self.schema.task.explained(outputs, classes.repeat(len(outputs) // len(rows)))
        return values.reshape(len(rows), len(self._walked), sets.shape[1])

    def _exact(
        self, worth: Callable[[Flags], Doubles], nothing: Doubles, everything: Doubles
    ) -> Doubles:
        n = len(self.schema.columns)
        sets = np.arange(2**n)[:, None] >> np.arange(n) & 1 > 0
        values = np.dstack([nothing, worth(sets[None, 1:-1]), everything]).mean(axis=1)
        shares = np.array([1 / (n * math.comb(n - 1, size)) for size in range(n)])
        found = np.empty((len(values), n))
        for i, has in enumerate(sets.T):
            gains = np.ascontiguousarray(values[:, has] - values[:, ~has])
            found[:, i] = (gains * shares[sets[~has].sum(axis=1)]).sum(axis=1)
        return found

    def _sampled(
        self, worth: Callable[[Flags], Doubles], nothing: Doubles, everything: Doubles
    ) -> Doubles:
        """An order and its reverse are together exact for every interaction of two columns."""
        n, size, random = len(self.schema.columns), len(self._walked), np.random.default_rng(0)
        sums = np.zeros((len(nothing), size, n))
        for _ in range(self._n_rounds):
            turns = random.random((size, n)).argsort(axis=1)
            for own in (turns, n - 1 - turns):
                values = np.dstack(
                    [nothing, worth(own[:, None] < np.arange(1, n)[:, None]), everything]
                )
                sums += np.take_along_axis(np.diff(values), own[None], axis=2)
        return np.asarray(sums.mean(axis=1) / (2 * self._n_rounds))
