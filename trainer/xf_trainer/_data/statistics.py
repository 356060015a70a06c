"""A number for each category level: its mean target, which never includes a row's own label."""

from dataclasses import dataclass

import numpy as np

from xf_runtime._arrays import FIRST_LEVEL_CODE, UNSEEN_CODE, Codes, Doubles, Floats, Integers
from xf_trainer._data.dataset import Dataset

_N_FOLDS = 10
_PRIOR_ROWS = 10.0


@dataclass(frozen=True)
class Statistics:
    values: Floats  # [n_codes]: for each column in turn, for each of its codes
    of_rows: Floats  # [rows, n_categories], for every row of the dataset
    counts: Integers  # [n_codes]: how many training rows have each code

    @classmethod
    def fit(cls, dataset: Dataset, rows: Integers, seed: int) -> "Statistics":
        """Learn from `rows` alone. Each of them is given the values of the other folds."""
        truth, weights = dataset.truth[rows], dataset.weights[rows].astype(np.float64)
        fold = np.random.default_rng(seed).permutation(len(rows)) % _N_FOLDS
        unit = _unit(dataset)
        of_rows = np.empty(dataset.rows.codes.shape, np.float32)
        values, counts = [np.zeros(0)], [np.zeros(0, np.int64)]
        for i, n_codes in enumerate(code_counts(dataset)):
            all_codes = dataset.rows.codes[:, i]
            codes = all_codes[rows]
            sums, totals = (
                np.bincount(fold * n_codes + codes, terms, _N_FOLDS * n_codes).reshape(_N_FOLDS, -1)
                for terms in (weights * truth / unit, weights)
            )
            values.append(_shrunk(sums.sum(axis=0), totals.sum(axis=0)))
            counts.append(np.bincount(codes, minlength=n_codes))
            of_rows[:, i] = values[-1][all_codes]
            others = 1 - np.eye(_N_FOLDS)
            of_rows[rows, i] = _shrunk(others @ sums, others @ totals)[fold, codes]
        return cls(np.concatenate(values).astype(np.float32), of_rows, np.concatenate(counts))


def _unit(dataset: Dataset) -> float:
    target = dataset.schema.target
    return (len(target.classes) - 1) / 2 if target.classes else target.scale


def _shrunk(sums: Doubles, totals: Doubles) -> Doubles:
    """Each level's mean less the overall mean, drawn toward zero where it has few rows."""
    overall = sums.sum(-1, keepdims=True) / np.maximum(totals.sum(-1, keepdims=True), 1e-30)
    return np.asarray((sums - overall * totals) / (totals + _PRIOR_ROWS))


def code_counts(dataset: Dataset) -> list[int]:
    return [FIRST_LEVEL_CODE + len(column.levels) for column in dataset.schema.categorical]


def code_starts(dataset: Dataset) -> Codes:
    """Where each column's codes begin in a list of them all."""
    return np.cumsum([0, *code_counts(dataset)], dtype=np.int32)[:-1]


def embedding_rows(dataset: Dataset, counts: Integers, fewest: int, most: int) -> Codes:
    """For each code, its row among the learned vectors.

    Only a column's `most` commonest levels with `fewest` rows or more have one of their own. The
    others share the unseen level's, and are told apart by their statistic alone.
    """
    rows, n_rows = [np.zeros(0, np.int64)], 0
    for column in np.split(counts, code_starts(dataset)[1:]) if len(counts) else []:
        needed = fewest if len(column) > 20 else 1  # a few levels cannot memorise much
        has_own = column >= needed
        has_own[np.argsort(-column, kind="stable")[most:]] = False
        has_own[UNSEEN_CODE] = True
        own = n_rows + np.cumsum(has_own) - 1
        rows.append(np.where(has_own, own, own[UNSEEN_CODE]))
        n_rows += int(has_own.sum())
    return np.concatenate(rows).astype(np.int32)
