"""Every split of a dataset's rows."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import cycle, repeat

import numpy as np
from sklearn.model_selection import StratifiedKFold

from xf_runtime._base import Integers
from xf_trainer._data.dataset import Dataset

Split = tuple[Integers, Integers]
"""Rows to train on, and rows to validate on."""


@dataclass(frozen=True)
class Splitter:
    dataset: Dataset
    seed: int

    def hold_out(self, share: float, most: int) -> Split:
        """The user's own validation rows, or else a `share` of the rows, up to `most`."""
        return next(self.hold_outs(share, most))

    def hold_outs(self, share: float, most: int) -> Iterator[Split]:
        """That split, and then without end others that hold out other rows, if there may be any."""
        rows, strata = np.arange(len(self.dataset)), self.dataset.strata
        if n_given := self.dataset.n_given_for_validation:
            return repeat((rows[:-n_given], rows[-n_given:]))
        n_folds = max(round(1 / share), math.ceil(len(rows) / most))
        is_alone = np.bincount(strata(rows))[strata(rows)] == 1  # and so must be taught
        shared = rows[~is_alone] if (~is_alone).sum() >= n_folds else rows
        return cycle((np.setdiff1d(rows, own), own) for _, own in self._folds(shared, n_folds))

    def folds(self, rows: Integers, n_folds: int) -> list[Split]:
        """For each fold of the sorted `rows`, the others and its own."""
        return list(self._folds(rows, n_folds))

    def _folds(self, rows: Integers, n_folds: int) -> Iterator[Split]:
        strata = self.dataset.strata(rows)
        # Too few for every fold, these would draw a warning. As one class they are spread as well.
        is_rare = np.bincount(strata)[strata] < n_folds
        strata[is_rare] = -1 if is_rare.sum() >= n_folds else np.bincount(strata).argmax()
        splitter = StratifiedKFold(n_folds, shuffle=True, random_state=self.seed)
        return ((rows[others], rows[own]) for others, own in splitter.split(rows, strata))

    def fold_numbers(self, n_rows: int, n_folds: int) -> Integers:
        """Drawn with no regard to the labels, so that a row's fold says nothing of its own."""
        return np.random.default_rng(self.seed).permutation(n_rows) % n_folds
