"""Encoded rows with their targets and weights, and the ways to split them."""

from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from xf_runtime._arrays import Doubles, Encoded, Flags, Floats, Integers
from xf_runtime._schema import Schema


@dataclass(frozen=True)
class Dataset:
    """All the rows, stored once. Training, validation and folds are indices into it."""

    schema: Schema
    rows: Encoded
    truth: Doubles  # [rows]: class indices, or values less the target's origin
    weights: Floats  # [rows], with a mean of 1 among the training file's rows
    n_given_for_validation: int = 0
    """So many of the last rows came from the user's own validation table."""

    def __len__(self) -> int:
        return len(self.truth)

    def hold_out(self, share: float, most: int, seed: int) -> tuple[Integers, Integers]:
        """The training rows and the validation rows."""
        if self.n_given_for_validation:
            training, validation = np.split(np.arange(len(self)), [-self.n_given_for_validation])
            return training, validation
        share = min(share, most / len(self))
        rows = self._shuffled_by_class(np.arange(len(self)), seed)
        is_held = np.diff(np.floor(np.arange(len(rows) + 1) * share + 0.5)) > 0
        is_held[-1] |= not is_held.any()
        # A class's first row stays, so that even a class of one row is taught.
        firsts = np.unique(self._strata(rows), return_index=True)[1]
        if is_held.sum() > is_held[firsts].sum():
            is_held[firsts] = False
        return np.sort(rows[~is_held]), np.sort(rows[is_held])

    def folds(self, rows: Integers, n_folds: int, seed: int) -> list[tuple[Integers, Integers]]:
        """For each fold of `rows`, the others and its own."""
        rows = self._shuffled_by_class(rows, seed)
        fold = np.arange(len(rows)) % n_folds
        return [(np.sort(rows[fold != i]), np.sort(rows[fold == i])) for i in range(n_folds)]

    def _strata(self, rows: Integers) -> Doubles:
        return self.truth[rows] if self.schema.target.classes else np.zeros(len(rows))

    def _shuffled_by_class(self, rows: Integers, seed: int) -> Integers:
        rows = np.random.default_rng(seed).permutation(rows)
        return rows[np.argsort(self._strata(rows), kind="stable")]

    def with_features(self, is_kept: Flags) -> "Dataset":
        """Only some of `schema.features`."""
        flags, columns = iter(is_kept), {}
        for column in self.schema.numeric + self.schema.categorical:
            own = [next(flags) for _ in column.features]
            if any(own):
                columns[column.name] = replace(column, parts=tuple(compress(column.parts, own)))
        kept = tuple(columns[name] for name in self.schema.names if name in columns)
        numbers, codes = np.split(is_kept, [self.schema.n_numbers])
        rows = Encoded(self.rows.numbers[:, numbers], self.rows.codes[:, codes])
        return replace(self, schema=replace(self.schema, columns=kept), rows=rows)
