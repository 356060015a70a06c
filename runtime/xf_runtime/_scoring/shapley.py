"""Shapley values of a model's columns, against a few background rows.

The value of a coalition (a set of columns) is the model's output with those columns from the row
and the others from a background row, averaged over the background. Which coalitions are tried
depends on the model, the effort and the row alone, so a result does not depend on its batch.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from xf_runtime._base import Doubles, Encoded, Flags, Floats, Integers
from xf_runtime._schema import Schema
from xf_runtime._scoring.coalitions import Game, Run, SplicedGame

Estimator = Callable[[Encoded, Integers], Doubles]
"""A function from rows, and the class to explain of each, to contributions [rows, n_columns]."""

_MOST_EXACT_SETS = 256
_MOST_OUTPUTS = 2**20  # at once
_MOST_KEPT_ROUNDS = 32

_PRIOR_ERROR = 0.05  # of one contribution after one round, over the length of the row's
_MARGIN = 2.5  # standard errors, by which two reasons must differ
_MOST_ROUNDS_FOR_THE_FIRST, _MOST_ROUNDS_FOR_OTHERS = 16, 4


def background_size(n_columns: int) -> int:
    return 32 if n_columns <= 5 else 16


@dataclass(frozen=True)
class Shapley:
    schema: Schema
    background: Encoded
    run: Run
    effort: float = 1.0
    """The permutations for each background row or, under 1, the share of those rows to use."""
    games: Sequence[Game] = ()
    """Terms that add up to the explained quantity, and are sampled apart. By default, `run`."""
    n_reasons: int = 0
    """How many of the largest contributions must be in the right order."""
    _rounds: dict[tuple[int, int], Estimator] = field(default_factory=dict, init=False)
    _corrections: dict[tuple[int, int], Doubles] = field(default_factory=dict, init=False)

    @cached_property
    def _games(self) -> Sequence[Game]:
        return self.games or [SplicedGame(self.schema, self.run)]

    @property
    def _n_columns(self) -> int:
        return len(self.schema.columns)

    @property
    def _n_rounds(self) -> int:
        return max(round(self.effort), 1)

    @property
    def is_exact(self) -> bool:
        n = self._n_columns
        return self.effort >= 1 and bool(2**n <= max(_MOST_EXACT_SETS, 2 * n * self._n_rounds))

    @property
    def runs_per_row(self) -> int:
        n_sets = 2**self._n_columns if self.is_exact else 2 * self._n_columns * self.effort
        return math.ceil(len(self.background) * n_sets)

    @cached_property
    def _background_outputs(self) -> Floats:
        return self.run(self.background)

    def __call__(self, rows: Encoded, outputs: Floats, classes: Integers) -> Doubles:
        """Return the base value and each column's contribution, [rows, 1 + n_columns].

        Each row adds up to the quantity that is explained of its `outputs`.
        """
        task, size = self.schema.task, len(self.background)
        base = np.empty(len(rows))
        for index in np.unique(classes).tolist():
            values = task.explained(self._background_outputs, np.full(size, index))
            base[classes == index] = values.mean()
        found = self._contributions(rows, classes)
        # What rounding leaves over goes to the columns that have an effect.
        sizes = abs(found)
        shares = sizes / sizes.sum(axis=1, keepdims=True).clip(np.finfo(float).tiny)
        remainder = task.explained(outputs, classes) - base - found.sum(axis=1)
        return np.column_stack([base, found + shares * remainder[:, None]])

    def _contributions(self, rows: Encoded, classes: Integers) -> Doubles:
        total = np.zeros((len(rows), self._n_columns))
        if self.is_exact:
            return sum((estimate(rows, classes) for estimate in self._exact), total)
        if self.effort < 1:
            return sum((self._partial(i, rows, classes) for i in range(len(self._games))), total)
        squares, counts = np.zeros_like(total), np.zeros((len(rows), 1))
        unsure, n_rounds = np.arange(len(rows)), 0
        while len(unsure):
            found = self._whole_round(n_rounds, rows[unsure], classes[unsure])
            total[unsure] += found
            squares[unsure] += found**2
            counts[unsure] = n_rounds = n_rounds + 1
            if n_rounds >= self._n_rounds:
                unsure = unsure[self._are_close(total[unsure], squares[unsure], n_rounds)]
        return total / counts

    def _are_close(self, total: Doubles, squares: Doubles, n_rounds: int) -> Flags:
        """Return whether more rounds could well change the order of each row's reasons."""
        effort = n_rounds / self._n_rounds
        n_places = self.n_reasons if effort < _MOST_ROUNDS_FOR_OTHERS else min(self.n_reasons, 1)
        if not n_places or effort >= _MOST_ROUNDS_FOR_THE_FIRST:
            return np.zeros(len(total), np.bool_)
        means = total / n_rounds
        prior = _PRIOR_ERROR**2 * (means**2).sum(axis=1, keepdims=True)
        variances = (prior + (squares - total * means).clip(0)) / n_rounds**2
        ranked = np.argsort(-means, axis=1, kind="stable")[:, : n_places + 1]
        means, variances = (np.take_along_axis(a, ranked, axis=1) for a in (means, variances))
        errors = np.sqrt(variances[:, :-1] + variances[:, 1:])
        is_close = (-np.diff(means) < _MARGIN * errors) & (means[:, :-1] > 0)
        return np.asarray(is_close.any(axis=1))

    def _whole_round(self, number: int, rows: Encoded, classes: Integers) -> Doubles:
        estimators = (self._round(i, number) for i in range(len(self._games)))
        return np.asarray(sum(estimate(rows, classes) for estimate in estimators))

    def _partial(self, game: int, rows: Encoded, classes: Integers) -> Doubles:
        """Return one game's contributions, from a part of the background.

        Adding that part's own mean explanation, against all of it, removes the bias of the choice.
        """
        found, used = self._round(game, -1)(rows, classes), self._part_of_background(game)
        for index in np.unique(classes).tolist():
            if (game, index) not in self._corrections:
                explained = self._round(game, 0)(used, np.full(len(used), index))
                self._corrections[game, index] = explained.mean(axis=0)
            found[classes == index] += self._corrections[game, index]
        return found

    def _part_of_background(self, game: int) -> Encoded:
        size = math.ceil(self.effort * len(self.background))
        return self.background[(game * size + np.arange(size)) % len(self.background)]

    def _round(self, game: int, number: int) -> Estimator:
        """Return the estimator of one pass over the background or, for -1, over a part of it."""
        if (estimator := self._rounds.get((game, number))) is None:
            background = self._part_of_background(game) if number < 0 else self.background
            random = np.random.default_rng([game, number + 1])
            estimator = self._sampled(self._games[game], background, random)
            if number < _MOST_KEPT_ROUNDS:
                self._rounds[game, number] = estimator
        return estimator

    def _sampled(self, game: Game, background: Encoded, random: np.random.Generator) -> Estimator:
        """Change each background row into the explained one, a column at a time, and back again.

        Both ways take the columns in one random order, which is exact for interactions of two.
        """
        n, size = self._n_columns, len(background)
        ranks = random.random((size, n)).argsort(axis=1)
        prefixes = ranks[:, None] < np.arange(n)[:, None]

        def contributions(values: Doubles) -> Doubles:
            steps = np.diff(values, append=values[..., :1])
            gains = np.take_along_axis(steps[..., :n] - steps[..., n:], ranks[None], axis=2)
            return np.asarray(gains.mean(axis=1) / 2)

        return self._estimator(game, background, np.hstack([prefixes, ~prefixes]), contributions)

    @cached_property
    def _exact(self) -> list[Estimator]:
        n = self._n_columns
        numbers = (
            np.arange(2**n) ^ np.arange(2**n) >> 1
        )  # a Gray code: one column changes at a time
        sets, in_order = numbers[:, None] >> np.arange(n) & 1 > 0, numbers.argsort()
        weights = np.array([1 / (n * math.comb(n - 1, size)) for size in range(n)])

        def contributions(values: Doubles) -> Doubles:
            means = values.mean(axis=1)[:, in_order]
            found = np.empty((len(means), n))
            for i, has_column in enumerate(sets[in_order].T):
                gains = np.ascontiguousarray(means[:, has_column] - means[:, ~has_column])
                sizes = sets[in_order][~has_column].sum(axis=1)
                found[:, i] = (gains * weights[sizes]).sum(axis=1)
            return found

        tiled = np.broadcast_to(sets, (len(self.background), *sets.shape))
        return [self._estimator(g, self.background, tiled, contributions) for g in self._games]

    def _estimator(
        self, game: Game, background: Encoded, sets: Flags, reduce: Callable[[Doubles], Doubles]
    ) -> Estimator:
        """Return the estimator that reduces the coalitions' values, [rows, background, sets]."""
        task, score, shape = self.schema.task, game(background, sets), sets.shape[:2]
        step = max(_MOST_OUTPUTS // (math.prod(shape) * task.width), 1)

        def estimate(rows: Encoded, classes: Integers) -> Doubles:
            found = np.empty((len(rows), self._n_columns))
            for start in range(0, len(rows), step):
                chunk = slice(start, start + step)
                outputs = score(rows[chunk]).reshape(-1, task.width)
                values = task.explained(outputs, classes[chunk].repeat(math.prod(shape)))
                found[chunk] = reduce(values.reshape(-1, *shape))
            return found

        return estimate
