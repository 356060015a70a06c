"""Target encoding of category levels, which never includes a row's own label.

A level's statistic is its mean target. Each level of a many-level column also has a profile. That
tells how common the level is, and so how far to trust its statistic. One number cannot sum up
several classes or targets, so with those the profile also has the level's mean of each.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise, starmap

import numpy as np
from numpy.typing import NDArray

from xf_runtime._base import UNSEEN_CODE, Codes, Doubles, Floats, Integers
from xf_trainer._dataset.dataset import Dataset
from xf_trainer._dataset.spill import Spill
from xf_trainer._dataset.splitter import Splitter

Halves = NDArray[np.float16]

_FOLD_COUNTS = (10, 32)
_FOLD_ROWS = 400  # with much smaller folds, an out-of-fold mean would leak a row's label
_PRIOR_ROWS = 10.0
_PROFILED_PRIOR_ROWS = 2.0  # small, because the network sees the count and can shrink by itself
_COUNT_SCALES = np.array([1, 5, 30, 300])  # each h gives a profile count / (count + h)
_N_USUAL_TERMS = 3
FEW_CODES = 20


@dataclass(frozen=True)
class LevelTables:
    """Each code's statistics: for each fold without that fold's rows, and last with all rows."""

    values: Floats  # [n_folds + 1, n_codes]: for each column in turn, for each of its codes
    profiles: Halves  # [n_folds + 1, n_codes, width], zero but in the profiled columns
    counts: Integers  # [n_codes]: how many training rows have each code
    profiled: Integers  # [n_profiled]: indices of the categories that have profiles

    @classmethod
    def of_sums(
        cls, sizes: list[int], sources: Doubles, n_terms: int, sums: Callable[[int, int], Doubles]
    ) -> "LevelTables":
        """Make the tables from `sums` of a column and one of `_terms`, by fold and code."""
        profiled = np.flatnonzero([size > FEW_CODES for size in sizes])
        width = len(_COUNT_SCALES) + n_terms - _N_USUAL_TERMS if len(profiled) else 0
        shape = len(sources) + 1, sum(sizes)
        values, profiles = np.zeros(shape, np.float32), np.zeros((*shape, width), np.float16)
        tables = cls(values, profiles, np.zeros(sum(sizes), np.int64), profiled)

        def totals(i: int, term: int) -> Doubles:
            by_fold = sums(i, term)
            return np.vstack([sources @ by_fold, by_fold.sum(axis=0)])

        for i, span in enumerate(starmap(slice, pairwise(accumulate(sizes, initial=0)))):
            counts, weights, prior_rows = totals(i, 0), totals(i, 1), _prior_rows(sizes[i])
            tables.counts[span] = counts[-1]
            values[:, span] = _shrunk(totals(i, 2), weights, prior_rows)
            if sizes[i] > FEW_CODES:
                counts *= counts[-1].sum() / counts.sum(axis=1, keepdims=True).clip(1)
                for k, scale in enumerate(_COUNT_SCALES):
                    profiles[:, span, k] = counts / (counts + scale)
                for k, term in enumerate(range(_N_USUAL_TERMS, n_terms), len(_COUNT_SCALES)):
                    profiles[:, span, k] = _shrunk(totals(i, term), weights, prior_rows)
        return tables

    @classmethod
    def of_spill(cls, spill: Spill, y_scale: float, *, with_held: bool) -> "LevelTables":
        """Return the tables of a spill's rows. `y_scale` is the sample's, as a block's varies."""
        schema, sources = spill.schema, spill.fold_sources
        n_codes = sum(schema.code_counts)
        sums = np.zeros((0, len(sources), n_codes))
        for block in np.flatnonzero(spill.block_sizes(with_held=with_held) * n_codes).tolist():
            dataset, folds = spill.read(block, slice(1 + with_held))
            terms = _terms(dataset, dataset.main_rows, y_scale)
            sums = sums if len(sums) else np.zeros((len(terms), len(sources), n_codes))
            cells = n_codes * folds + (dataset.rows.codes + schema.code_starts).T
            for total, term in zip(sums, terms, strict=True):
                for column in cells:
                    np.add.at(total.ravel(), column, term)

        def of_column(i: int, term: int) -> Doubles:
            return sums[term, :, schema.code_starts[i] :][:, : schema.code_counts[i]]

        return cls.of_sums(schema.code_counts, sources, len(sums), of_column)

    def pooled(self, earlier: Floats, n_earlier: Doubles, sizes: list[int]) -> "LevelTables":
        """Return the tables as if each code had `n_earlier` more rows of value `earlier`."""
        prior_rows = np.repeat(list(map(_prior_rows, sizes)), sizes)
        total = self.counts + n_earlier + prior_rows
        kept = earlier * (n_earlier + prior_rows) / total
        share = (total - n_earlier) / total
        return replace(self, values=(kept + share * self.values).astype(np.float32))


@dataclass(frozen=True)
class TargetEncoding:
    """The statistics of a dataset's rows."""

    tables: LevelTables
    dataset: Dataset
    folds: Integers  # [rows]: the row of the tables that each takes its statistics from

    @classmethod
    def fit(cls, dataset: Dataset, rows: Integers, seed: int) -> "TargetEncoding":
        """Fit the statistics on `rows` alone, and give those rows out-of-fold values."""
        sizes, codes = dataset.schema.code_counts, dataset.rows.codes
        n_folds = int(np.clip(len(rows) // _FOLD_ROWS, *_FOLD_COUNTS))
        inner = Splitter(dataset, seed).inner_folds(rows, n_folds)
        folds = np.full(len(dataset), n_folds)
        folds[rows] = inner.numbers
        terms = _terms(dataset, rows, dataset.y_scale)

        def sums(i: int, term: int) -> Doubles:
            return np.asarray(inner.sums(codes[rows, i], sizes[i], terms[term])[0])

        return cls(LevelTables.of_sums(sizes, inner.sources, len(terms), sums), dataset, folds)

    @property
    def values(self) -> Floats:
        return np.asarray(self.tables.values[-1])

    @cached_property
    def row_values(self) -> Floats:
        """[rows, n_categories]"""
        places = self.dataset.rows.codes + self.dataset.schema.code_starts
        return np.ascontiguousarray(self.tables.values[self.folds[:, None], places])

    @cached_property
    def profiles_of_rows(self) -> Halves:
        """[rows, n_profiled, width]"""
        profiled = self.tables.profiled
        places = self.dataset.rows.codes[:, profiled] + self.dataset.schema.code_starts[profiled]
        return np.ascontiguousarray(self.tables.profiles[self.folds[:, None], places])

    def summaries(self) -> Floats:
        """Return [rows, n_categories]: the statistic, or a profile's strongest class direction."""
        summaries = self.row_values.copy()
        if (directions := self.profiles_of_rows[:, :, len(_COUNT_SCALES) :]).size:
            summaries[:, self.tables.profiled] = directions.argmax(axis=2)
        return summaries


def _terms(dataset: Dataset, rows: Integers, y_scale: float) -> list[Doubles]:
    """Return what is summed by level: 1, the weight, the weighted target, and any directions."""
    weights = dataset.weights[rows].astype(np.float64)
    terms = [np.ones(len(rows)), weights, weights * dataset.y_clipped[rows, 0] / y_scale]
    is_profiled = max(dataset.schema.code_counts, default=0) > FEW_CODES
    is_wide = is_profiled and dataset.as_regression(rows[:1]).size > 1
    return [*terms, *(weights * dataset.as_regression(rows).T if is_wide else ())]


def _prior_rows(n_codes: int) -> float:
    return _PROFILED_PRIOR_ROWS if n_codes > FEW_CODES else _PRIOR_ROWS


def _shrunk(sums: Doubles, totals: Doubles, prior_rows: float) -> Doubles:
    """Return each level's mean less the overall mean, shrunk toward zero if it has few rows."""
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
