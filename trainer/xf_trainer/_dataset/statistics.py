"""Target encoding of category levels, which never includes a row's own label.

A level's statistic is its mean target. Each level of a many-level column also has a profile. That
tells how common the level is, and so how far to trust its statistic. One number cannot sum up
several classes or targets, so with those the profile also has the level's mean of each.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from xf_runtime._base import UNSEEN_CODE, Codes, Doubles, Floats, Integers
from xf_trainer._dataset.dataset import Dataset
from xf_trainer._dataset.splitter import Splitter

Halves = NDArray[np.float16]

_FOLD_COUNTS = (10, 32)
_FOLD_ROWS = 400  # with much smaller folds, an out-of-fold mean would leak a row's label
_PRIOR_ROWS = 10.0
_PROFILED_PRIOR_ROWS = 2.0  # small, because the network sees the count and can shrink by itself
_COUNT_SCALES = np.array([1, 5, 30, 300])  # each h gives a profile count / (count + h)
FEW_CODES = 20


@dataclass(frozen=True)
class TargetEncoding:
    values: Floats  # [n_codes]: for each column in turn, for each of its codes
    row_values: Floats  # [rows, n_categories], for every row of the dataset
    counts: Integers  # [n_codes]: how many training rows have each code
    profiled: Integers  # [n_profiled]: indices of the categories that have profiles
    profiles: Halves  # [n_codes, width], zero in the other columns
    profiles_of_rows: Halves  # [rows, n_profiled, width]

    @classmethod
    def fit(cls, dataset: Dataset, rows: Integers, seed: int) -> "TargetEncoding":
        """Fit the statistics on `rows` alone, and give those rows out-of-fold values."""
        sizes, starts = dataset.schema.code_counts, dataset.schema.code_starts
        codes = dataset.rows.codes
        n_folds = int(np.clip(len(rows) // _FOLD_ROWS, *_FOLD_COUNTS))
        inner = Splitter(dataset, seed).inner_folds(rows, n_folds)
        folds = np.full(len(dataset), n_folds)
        folds[rows] = inner.numbers
        y, weights = dataset.y_clipped[rows, 0], dataset.weights[rows].astype(np.float64)
        profiled = np.flatnonzero([size > FEW_CODES for size in sizes])
        is_wide = len(profiled) and dataset.as_regression(rows[:1]).size > 1
        directions = dataset.as_regression(rows).T if is_wide else np.zeros((0, 0))
        width = len(_COUNT_SCALES) + len(directions) if len(profiled) else 0

        def means(i: int, terms: Doubles) -> tuple[Doubles, Doubles]:
            """Return the shrunk means of `terms` for each code of column `i`, and for each row."""
            by_fold = inner.sums(codes[rows, i], sizes[i], terms, weights)
            prior_rows = _prior_rows(sizes[i])
            whole = _shrunk(by_fold.sum(axis=1), prior_rows)
            table = np.vstack([_shrunk(inner.out_of_fold(by_fold), prior_rows), whole])
            return whole, table[folds, codes[:, i]]

        fitted = cls(
            values=np.zeros(sum(sizes), np.float32),
            row_values=np.zeros(codes.shape, np.float32),
            counts=np.zeros(sum(sizes), np.int64),
            profiled=profiled,
            profiles=np.zeros((sum(sizes), width), np.float16),
            profiles_of_rows=np.zeros((len(dataset), len(profiled), width), np.float16),
        )
        spans = [slice(start, start + size) for start, size in zip(starts, sizes, strict=True)]
        for i, span in enumerate(spans):
            fitted.counts[span] = np.bincount(codes[rows, i], minlength=sizes[i])
            terms = weights * y / dataset.y_scale
            fitted.values[span], fitted.row_values[:, i] = means(i, terms)
        for j, i in enumerate(profiled.tolist()):
            (out_of_fold,) = inner.out_of_fold(inner.sums(codes[rows, i], sizes[i], None))
            counts = np.vstack([out_of_fold, fitted.counts[spans[i]]])
            counts *= len(rows) / counts.sum(axis=1, keepdims=True).clip(1)
            for k, scale in enumerate(_COUNT_SCALES):
                table = counts / (counts + scale)
                fitted.profiles[spans[i], k] = table[-1]
                fitted.profiles_of_rows[:, j, k] = table[folds, codes[:, i]]
        for k, direction in enumerate(directions, len(_COUNT_SCALES)):
            terms = weights * direction
            for j, i in enumerate(profiled.tolist()):
                of_codes, row_values = means(i, terms)
                fitted.profiles[spans[i], k], fitted.profiles_of_rows[:, j, k] = (
                    of_codes,
                    row_values,
                )
        return fitted

    def pooled(self, earlier: Floats, n_earlier: Doubles, dataset: Dataset) -> "TargetEncoding":
        """Return the statistics as if each code had `n_earlier` more rows of value `earlier`."""
        sizes = dataset.schema.code_counts
        prior_rows = np.repeat(list(map(_prior_rows, sizes)), sizes)
        total = self.counts + n_earlier + prior_rows
        kept = earlier * (n_earlier + prior_rows) / total
        share = (total - n_earlier) / total
        places = dataset.rows.codes + dataset.schema.code_starts
        return replace(
            self,
            values=(kept + share * self.values).astype(np.float32),
            row_values=(kept[places] + share[places] * self.row_values).astype(np.float32),
        )

    def summaries(self) -> Floats:
        """Return [rows, n_categories]: the statistic, or a profile's strongest class direction."""
        summaries = self.row_values.copy()
        if (directions := self.profiles_of_rows[:, :, len(_COUNT_SCALES) :]).size:
            summaries[:, self.profiled] = directions.argmax(axis=2)
        return summaries


def _prior_rows(n_codes: int) -> float:
    return _PROFILED_PRIOR_ROWS if n_codes > FEW_CODES else _PRIOR_ROWS


def _shrunk(sums_and_totals: Doubles, prior_rows: float) -> Doubles:
    """Return each level's mean less the overall mean, shrunk toward zero if it has few rows."""
    sums, totals = sums_and_totals
    overall = sums.sum(-1, keepdims=True) / np.maximum(totals.sum(-1, keepdims=True), 1e-30)
    return np.asarray((sums - overall * totals) / (totals + prior_rows))


def embedding_rows(dataset: Dataset, counts: Integers, fewest: int, most: int) -> Codes:
    """Return each code's row in the table of learned embeddings.

    Only a column's `most` commonest levels with `fewest` rows or more have a row to themselves. The
    others share the unseen level's, and are told apart by their statistics alone.
    """
    rows, n_rows = [np.zeros(0, np.int64)], 0
    schema = dataset.schema
    encoders = (feature.encoder for feature in schema.features[schema.n_numbers :])
    for column, encoder in zip(np.split(counts, schema.code_starts[1:]), encoders, strict=False):
        needed = fewest if len(column) > FEW_CODES else 1  # a few levels cannot memorise much
        has_vector = (column >= needed) & encoder.learns_embeddings
        has_vector[np.argsort(-column, kind="stable")[most:]] = False
        has_vector[UNSEEN_CODE] = True
        indices = n_rows + np.cumsum(has_vector) - 1
        rows.append(np.where(has_vector, indices, indices[UNSEEN_CODE]))
        n_rows += int(has_vector.sum())
    return np.concatenate(rows).astype(np.int32)
