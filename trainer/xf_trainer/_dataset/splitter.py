"""Every split of a dataset's rows: at random, or by time, with groups kept whole, or both."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import cycle, islice, repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import StratifiedKFold

from xf_runtime._base import MIN_TRAINING_ROWS, Doubles, Flags, InputError, Integers, opt
from xf_trainer._dataset.dataset import Dataset

Split = tuple[Integers, Integers]
"""Rows to train on, and rows to validate on."""

_HELD_SHARE = 0.2
_MOST_HELD_ROWS, _MOST_HELD_FOR_A_RARE_CLASS = 20_000, 100_000
_ENOUGH_OF_A_CLASS = 200  # held-out rows
_N_INNER_SPLITS = 4


@dataclass(frozen=True)
class Folds:
    """Folds of some rows, for statistics that must not see a row's own label."""

    numbers: Integers  # [rows]: each row's fold
    sources: Doubles  # [n_folds, n_folds]: 1 at [i, j] if fold i may learn from fold j

    def sums(self, groups: Integers, n_groups: int, *terms: NDArray[Any] | None) -> Doubles:
        """Return each term's sums by fold and group, [terms, n_folds, n_groups].

        A term of None counts the rows.
        """
        cells = self.numbers * n_groups + groups
        shape = (len(self.sources), n_groups)
        return np.array(
            [np.bincount(cells, t, math.prod(shape)).reshape(shape) for t in terms], float
        )

    def out_of_fold(self, sums: Doubles) -> Doubles:
        """Return, for each fold, the total of `sums` over the folds that it may learn from."""
        return self.sources @ sums


@dataclass(frozen=True)
class Splitter:
    dataset: Dataset
    seed: int

    @property
    def has_one_split(self) -> bool:
        """Whether only certain rows can be held out."""
        dataset = self.dataset
        return (
            bool(dataset.n_validation_rows) or dataset.times is not None or dataset.represented > 1
        )

    def hold_out(self) -> Split:
        """Return the split that holds out the user's validation rows, or else about a fifth.

        In a large table it is less.
        """
        return next(self.hold_outs())

    def hold_outs(self) -> Iterator[Split]:
        """Yield splits without end: that of `hold_out`, then different ones if there are any."""
        rows = np.arange(len(self.dataset))
        if n_given := self.dataset.n_validation_rows:
            return repeat((rows[:-n_given], rows[-n_given:]))
        n_folds = max(round(1 / _HELD_SHARE), math.ceil(len(rows) / self._most_held_rows()))
        if (times := self.dataset.times) is not None:
            starts, counts = np.unique(times, return_counts=True)
            n_later = len(rows) - counts.cumsum()[:-1]
            if not len(n_later):
                raise InputError(f"{opt.split_time} needs rows from two times at least.")
            is_held = times >= starts[1 + abs(np.log(n_later * n_folds / len(rows))).argmin()]
            if self.dataset.groups is not None:
                return repeat(self._split_by_time_and_group(is_held, self.dataset.groups))
            return repeat((rows[~is_held], rows[is_held]))
        strata = self.dataset.strata(rows)
        is_singleton = np.bincount(strata)[strata] == 1  # a class's only row must be trained on
        can_exclude = (~is_singleton).sum() >= n_folds and self.dataset.groups is None
        eligible = rows[~is_singleton] if can_exclude else rows
        return cycle(
            (np.setdiff1d(rows, validation), validation)
            for _, validation in self._folds(eligible, n_folds)
        )

    def _most_held_rows(self) -> float:
        """Return `_MOST_HELD_ROWS`, or more if those would have few of a yes/no target's class."""
        targets = zip(self.dataset.schema.task.parts, self.dataset.y.T, strict=False)
        counts = [(y == i).sum() for task, y in targets if len(task.classes) == 2 for i in (0, 1)]
        needed = _ENOUGH_OF_A_CLASS * len(self.dataset) / max(min(counts, default=math.inf), 1)
        return float(np.clip(needed, _MOST_HELD_ROWS, _MOST_HELD_FOR_A_RARE_CLASS))

    def _split_by_time_and_group(self, is_late: Flags, groups: Integers) -> Split:
        """Hold out the late rows of some groups, and train on the early rows of the others.

        The groups that are newest go first, until they have half of the late rows.
        """
        _, inverse, sizes = np.unique(groups, return_inverse=True, return_counts=True)
        n_late = np.bincount(inverse, is_late)
        draws = np.random.default_rng(self.seed).random(len(sizes))
        order = np.lexsort([draws, -(n_late / sizes).round(1)])
        order = order[n_late[order] > 0]
        is_held_group = n_late == sizes
        is_held_group[order[: n_late[order].cumsum().searchsorted(n_late.sum() / 2) + 1]] = True
        training = np.flatnonzero(~is_late & ~is_held_group[inverse])
        if not len(training):
            raise InputError(
                f"{opt.split_time} and {opt.split_group} leave no rows to train on: every group "
                "that has early rows is needed among the late ones. Use one of the two, or "
                f"{opt.valid}."
            )
        return training, np.flatnonzero(is_late & is_held_group[inverse])

    def folds(self, rows: Integers, n_folds: int) -> list[Split]:
        """Return a split of the sorted `rows` for each fold. Splits repeat if groups are few."""
        return list(islice(cycle(self._folds(rows, n_folds)), n_folds))

    def _folds(self, rows: Integers, n_folds: int) -> Iterator[Split]:
        strata = self.dataset.strata(rows)
        if self.dataset.groups is not None:
            folds = self._group_folds(self.dataset.groups[rows], strata, n_folds)
            if not folds.any():
                raise InputError(f"{opt.split_group} needs rows from two groups at least.")
            # The first fold has the largest group, and so is the last to be held out.
            return ((rows[folds != i], rows[folds == i]) for i in range(folds.max(), -1, -1))
        # Classes with fewer rows than folds are merged, because scikit-learn warns of them.
        is_rare = np.bincount(strata)[strata] < n_folds
        strata[is_rare] = -1 if is_rare.sum() >= n_folds else np.bincount(strata).argmax()
        splitter = StratifiedKFold(n_folds, shuffle=True, random_state=self.seed)
        return ((rows[training], rows[held]) for training, held in splitter.split(rows, strata))

    def _group_folds(self, groups: Integers, strata: Integers, n_folds: int) -> Integers:
        """Return each row's fold. Groups of similar size and class go to each fold in turn."""
        _, inverse, sizes = np.unique(groups, return_inverse=True, return_counts=True)
        draws = np.random.default_rng(self.seed).random(len(sizes))
        classes = np.ceil(np.bincount(inverse, strata) / sizes)
        order = np.lexsort([draws, classes, -np.log2(sizes).round()])
        return np.asarray(order.argsort()[inverse] % n_folds)

    def inner_splits(self, rows: Integers) -> list[Split]:
        """Return splits of `rows` alone, for trials. In time order, only the last is of use."""
        folds = self.inner_folds(rows, _N_INNER_SPLITS)
        splits = [
            (rows[folds.sources[i, folds.numbers] > 0], rows[folds.numbers == i])
            for i in reversed(range(_N_INNER_SPLITS))
        ]
        splits = splits if self.dataset.times is None else splits[:1]
        return [split for split in splits if min(map(len, split)) >= MIN_TRAINING_ROWS]

    def inner_folds(self, rows: Integers, n_folds: int) -> Folds:
        order = self.dataset.times is not None, self.dataset.groups is not None
        return Folds(self._fold_numbers(rows, n_folds), fold_sources(n_folds, *order))

    def _fold_numbers(self, rows: Integers, n_folds: int) -> Integers:
        """Return each row's fold, drawn without the labels so that a fold cannot leak them."""
        if self.dataset.times is not None:
            times = self.dataset.times[rows]
            ranks = np.sort(times).searchsorted(times)
            if self.dataset.groups is None:
                return np.asarray(ranks * n_folds // len(rows))
            # Each period has a fold for either half of the groups.
            halves = self._group_folds(self.dataset.groups[rows], 0 * rows, 2)
            return np.asarray(2 * (ranks * (n_folds // 2) // len(rows)) + halves)
        if self.dataset.groups is not None:
            return self._group_folds(self.dataset.groups[rows], 0 * rows, n_folds)
        return np.random.default_rng(self.seed).permutation(len(rows)) % n_folds


def fold_sources(n_folds: int, has_times: bool, has_groups: bool) -> Doubles:
    """Return [n_folds, n_folds], with 1 at [i, j] if fold i may learn from fold j."""
    if not has_times:
        return 1 - np.eye(n_folds)
    if not has_groups:
        return np.tri(n_folds, k=-1)
    periods, halves = np.divmod(np.arange(n_folds), 2)
    return np.asarray((periods[:, None] > periods) & (halves[:, None] != halves), np.float64)
