"""What the target says of each category level, which never includes a row's own label.

A level's statistic is its mean target. One number cannot sum up several classes, so in a multiclass
task each level of a many-level column also has a profile: its mean of the classes' directions.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from xf_runtime._base import UNSEEN_CODE, Codes, Doubles, Floats, Integers
from xf_trainer._data.dataset import Dataset, class_directions
from xf_trainer._data.splitter import Splitter

Halves = NDArray[np.float16]

_N_FOLDS = 10
_PRIOR_ROWS = 10.0
_PROFILE_PRIOR_ROWS = 3.0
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
        folds, splitter = np.full(len(dataset), _N_FOLDS), Splitter(dataset, seed)
        folds[rows] = splitter.fold_numbers(rows, _N_FOLDS)
        truth, weights = dataset.tamed[rows], dataset.weights[rows].astype(np.float64)
        n_classes = dataset.n_classes
        profiled = np.flatnonzero([n_classes > 2 and size > FEW_CODES for size in sizes])
        directions = class_directions(n_classes).T if len(profiled) else np.zeros((0, 0))

        def means(i: int, terms: Doubles, prior_rows: float) -> tuple[Doubles, Doubles]:
            """For each code of column `i`, and for each row."""
            cells, others = folds[rows] * sizes[i] + codes[rows, i], splitter.sources(_N_FOLDS)
            sums, totals = (
                np.bincount(cells, summed, _N_FOLDS * sizes[i]).reshape(_N_FOLDS, -1)
                for summed in (terms, weights)
            )
            whole = _shrunk(sums.sum(axis=0), totals.sum(axis=0), prior_rows)
            table = np.vstack([_shrunk(others @ sums, others @ totals, prior_rows), whole])
            return whole, table[folds, codes[:, i]]

        found = cls(
            values=np.zeros(sum(sizes), np.float32),
            of_rows=np.zeros(codes.shape, np.float32),
            counts=np.zeros(sum(sizes), np.int64),
            profiled=profiled,
            profiles=np.zeros((sum(sizes), len(directions)), np.float16),
            profiles_of_rows=np.zeros((len(dataset), len(profiled), len(directions)), np.float16),
        )
        spans = [slice(start, start + size) for start, size in zip(starts, sizes, strict=True)]
        for i, span in enumerate(spans):
            found.counts[span] = np.bincount(codes[rows, i], minlength=sizes[i])
            terms = weights * truth / dataset.unit
            found.values[span], found.of_rows[:, i] = means(i, terms, _PRIOR_ROWS)
        for k, direction in enumerate(directions):
            terms = weights * direction[truth.astype(np.int64)]
            for j, i in enumerate(profiled.tolist()):
                of_codes, of_rows = means(i, terms, _PROFILE_PRIOR_ROWS)
                found.profiles[spans[i], k], found.profiles_of_rows[:, j, k] = of_codes, of_rows
        return found

    def pooled(self, earlier: Floats, n_earlier: Doubles, dataset: Dataset) -> "Statistics":
        """As if each code had had so many more rows, whose statistic was `earlier`."""
        total = self.counts + n_earlier + _PRIOR_ROWS
        kept, share = earlier * (n_earlier + _PRIOR_ROWS) / total, (total - n_earlier) / total
        places = dataset.rows.codes + dataset.schema.code_starts
        return replace(
            self,
            values=(kept + share * self.values).astype(np.float32),
            of_rows=(kept[places] + share[places] * self.of_rows).astype(np.float32),
        )

    def summaries(self) -> Floats:
        """[rows, n_categories]: the statistic, or else a profile's strongest direction."""
        summaries = self.of_rows.copy()
        if len(self.profiled):
            summaries[:, self.profiled] = self.profiles_of_rows.argmax(axis=2)
        return summaries


def _shrunk(sums: Doubles, totals: Doubles, prior_rows: float) -> Doubles:
    """Each level's mean less the overall mean, drawn toward zero where it has few rows."""
    overall = sums.sum(-1, keepdims=True) / np.maximum(totals.sum(-1, keepdims=True), 1e-30)
    return np.asarray((sums - overall * totals) / (totals + prior_rows))


def embedding_rows(dataset: Dataset, counts: Integers, fewest: int, most: int) -> Codes:
    """For each code, its row among the learned vectors.

    Only a column's `most` commonest levels with `fewest` rows or more have one of their own. The
    others share the unseen level's, and are told apart by their statistics alone.
    """
    rows, n_rows = [np.zeros(0, np.int64)], 0
    for column in np.split(counts, dataset.schema.code_starts[1:]) if len(counts) else []:
        needed = fewest if len(column) > FEW_CODES else 1  # a few levels cannot memorise much
        has_own = column >= needed
        has_own[np.argsort(-column, kind="stable")[most:]] = False
        has_own[UNSEEN_CODE] = True
        own = n_rows + np.cumsum(has_own) - 1
        rows.append(np.where(has_own, own, own[UNSEEN_CODE]))
        n_rows += int(has_own.sum())
    return np.concatenate(rows).astype(np.int32)
