"""What the target says of each category level, which never includes a row's own label.

A level's statistic is its mean target. Each level of a many-level column also has a profile. That
tells how common the level is, and so how far to trust its statistic. One number cannot sum up
several classes, so with those the profile also has the level's mean of the classes' directions.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xf_runtime._base import UNSEEN_CODE, Codes, Doubles, Floats, Integers
from xf_trainer._data.dataset import Dataset, class_directions
from xf_trainer._data.splitter import Splitter

Halves = NDArray[np.float16]

_FOLD_COUNTS = (10, 32)
_FOLD_ROWS = 400  # beside a much smaller fold, the others' mean would betray a row's label
_PRIOR_ROWS = 10.0
_PROFILED_PRIOR_ROWS = 2.0  # the network is told the count, and does the rest
_HALF_COMMON = np.array([1, 5, 30, 300])  # rows: each gives an entry that rises from 0 toward 1
FEW_CODES = 20


@dataclass(frozen=True)
class Statistics:
    values: Floats  # [n_codes]: for each column in turn, for each of its codes
    of_rows: Floats  # [rows, n_categories], for every row of the dataset
    counts: Integers  # [n_codes]: how many training rows have each code
    profiled: Integers  # [n_profiled]: places among the categories
    profiles: Halves  # [n_codes, width], zero in the other columns
    profiles_of_rows: Halves  # [rows, n_profiled, width]

    @classmethod
    def fit(cls, dataset: Dataset, rows: Integers, seed: int) -> "Statistics":
        """Learn from `rows` alone. Each of them is given the values of other folds."""
        sizes, starts, codes = (
            dataset.schema.code_counts,
            dataset.schema.code_starts,
            dataset.rows.codes,
        )
        n_folds = int(np.clip(len(rows) // _FOLD_ROWS, *_FOLD_COUNTS))
        folds, splitter = np.full(len(dataset), n_folds), Splitter(dataset, seed)
        folds[rows] = splitter.fold_numbers(rows, n_folds)
        truth, weights = dataset.tamed[rows], dataset.weights[rows].astype(np.float64)
        n_classes = dataset.n_classes
        profiled = np.flatnonzero([size > FEW_CODES for size in sizes])
        directions = class_directions(n_classes).T if n_classes > 2 else np.zeros((0, 0))
        width = (len(_HALF_COMMON) + len(directions)) * bool(len(profiled))
        others = splitter.sources(n_folds)

        def by_fold(i: int, terms: Doubles) -> NDArray[Any]:
            cells = folds[rows] * sizes[i] + codes[rows, i]
            return np.bincount(cells, terms, n_folds * sizes[i]).reshape(n_folds, -1)

        def means(i: int, terms: Doubles) -> tuple[Doubles, Doubles]:
            """For each code of column `i`, and for each row."""
            sums, totals = by_fold(i, terms), by_fold(i, weights)
            prior_rows = _prior_rows(sizes[i])
            whole = _shrunk(sums.sum(axis=0), totals.sum(axis=0), prior_rows)
            table = np.vstack([_shrunk(others @ sums, others @ totals, prior_rows), whole])
            return whole, table[folds, codes[:, i]]

        found = cls(
            values=np.zeros(sum(sizes), np.float32),
            of_rows=np.zeros(codes.shape, np.float32),
            counts=np.zeros(sum(sizes), np.int64),
            profiled=profiled,
            profiles=np.zeros((sum(sizes), width), np.float16),
            profiles_of_rows=np.zeros((len(dataset), len(profiled), width), np.float16),
        )
        spans = [slice(start, start + size) for start, size in zip(starts, sizes, strict=True)]
        for i, span in enumerate(spans):
            found.counts[span] = np.bincount(codes[rows, i], minlength=sizes[i])
            terms = weights * truth / dataset.unit
            found.values[span], found.of_rows[:, i] = means(i, terms)
        for j, i in enumerate(profiled.tolist()):
            counts = np.vstack([others @ by_fold(i, np.ones(len(rows))), found.counts[spans[i]]])
            counts *= len(rows) / counts.sum(axis=1, keepdims=True).clip(1)
            for k, half in enumerate(_HALF_COMMON):
                table = counts / (counts + half)
                found.profiles[spans[i], k] = table[-1]
                found.profiles_of_rows[:, j, k] = table[folds, codes[:, i]]
        for k, direction in enumerate(directions, len(_HALF_COMMON)):
            terms = weights * direction[truth.astype(np.int64)]
            for j, i in enumerate(profiled.tolist()):
                of_codes, of_rows = means(i, terms)
                found.profiles[spans[i], k], found.profiles_of_rows[:, j, k] = of_codes, of_rows
        return found

    def pooled(self, earlier: Floats, n_earlier: Doubles, dataset: Dataset) -> "Statistics":
        """As if each code had had so many more rows, whose statistic was `earlier`."""
        sizes = dataset.schema.code_counts
        prior_rows = np.repeat(list(map(_prior_rows, sizes)), sizes)
        total = self.counts + n_earlier + prior_rows
        kept, share = earlier * (n_earlier + prior_rows) / total, (total - n_earlier) / total
        places = dataset.rows.codes + dataset.schema.code_starts
        return replace(
            self,
            values=(kept + share * self.values).astype(np.float32),
            of_rows=(kept[places] + share[places] * self.of_rows).astype(np.float32),
        )

    def summaries(self) -> Floats:
        """[rows, n_categories]: the statistic, or else a profile's strongest direction."""
        summaries = self.of_rows.copy()
        if (directions := self.profiles_of_rows[:, :, len(_HALF_COMMON) :]).size:
            summaries[:, self.profiled] = directions.argmax(axis=2)
        return summaries


def _prior_rows(n_codes: int) -> float:
    return _PROFILED_PRIOR_ROWS if n_codes > FEW_CODES else _PRIOR_ROWS


def _shrunk(sums: Doubles, totals: Doubles, prior_rows: float) -> Doubles:
    """Each level's mean less the overall mean, drawn toward zero where it has few rows."""
    overall = sums.sum(-1, keepdims=True) / np.maximum(totals.sum(-1, keepdims=True), 1e-30)
    return np.asarray((sums - overall * totals) / (totals + prior_rows))


def embedding_rows(dataset: Dataset, counts: Integers, fewest: int, most: int) -> Codes:
    """For each code, its row among the learned vectors.

    Only a column's `most` commonest levels with `fewest` rows or more have one of their own. The
    others share the unseen level's, and are told apart by their statistics alone. So are all of a
    pair's levels, whose vectors would only learn their rows by heart.
    """
    rows, n_rows = [np.zeros(0, np.int64)], 0
    schema = dataset.schema
    are_pairs = [False] * len(schema.categorical) + [len(c.columns) > 1 for c in schema.crosses]
    for column, is_pair in zip(np.split(counts, schema.code_starts[1:]), are_pairs, strict=False):
        needed = fewest if len(column) > FEW_CODES else 1  # a few levels cannot memorise much
        has_own = (column >= needed) & (not is_pair)
        has_own[np.argsort(-column, kind="stable")[most:]] = False
        has_own[UNSEEN_CODE] = True
        own = n_rows + np.cumsum(has_own) - 1
        rows.append(np.where(has_own, own, own[UNSEEN_CODE]))
        n_rows += int(has_own.sum())
    return np.concatenate(rows).astype(np.int32)
