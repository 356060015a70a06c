"""Fitting each text column's projection: a linear model of the target, and the main topics.

The linear model overfits its training rows, so those rows get out-of-fold predictions.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from scipy import sparse
from sklearn.linear_model import Ridge
from sklearn.utils.extmath import randomized_svd

from xf_runtime._base import Doubles, Flags, Floats
from xf_runtime._cells import TERM_BITS, flags, terms_of
from xf_runtime._features import LENGTH, Projection, is_mostly_unknown
from xf_trainer._dataset import Dataset, Splitter
from xf_trainer._features.rare_levels import FEWEST_ROWS
from xf_trainer._features.step import Context, FeatureStep, with_column_features
from xf_trainer._reading import Table

_MOST_TERMS = 100_000
_MOST_ENTRIES = 15_000_000  # terms of all the rows that are learned from
_MOST_CHECKED = 5_000
_N_TOPICS = 4
_N_FOLDS = 5
_PENALTY = 2.0
_EVIDENCE_POWER = 0.75
_LARGEST = 6e4  # just under the largest float16


@dataclass(frozen=True)
class ProjectTexts(FeatureStep):
    fitted: dict[str, tuple[Projection, Doubles, float]]
    """For each text column: its projection, every row's features, and the share of unseen texts."""

    @classmethod
    def fit(cls, table: Table, context: Context) -> Self | None:
        encoders = table.dataset.schema.column_encoders
        texts = {n: words for n, words in table.raw_cells.items() if encoders[n].kind == "text"}
        fits = {n: _fit(table.dataset, words, table.settings.seed) for n, words in texts.items()}
        return cls({name: found for name, found in fits.items() if found}) if fits else None

    def transform(self, table: Table) -> Table:
        for name, (projection, features, _) in self.fitted.items():
            schema = table.dataset.schema
            (lengths,) = schema.inputs_of([name], table.dataset.rows)
            features[:, np.isnan(lengths)] = np.nan
            parts = (LENGTH, *(str(i + 1) for i in range(len(features))))
            column = schema.column_encoders[name].column
            column = replace(column, parts=parts, projection=projection.packed())
            table = with_column_features(table, column, np.vstack([lengths, features]))
        unseen = {name: share for name, (_, _, share) in self.fitted.items()}
        return replace(table, dataset=replace(table.dataset, unseen_texts=unseen))


def _fit(dataset: Dataset, words: pa.Array, seed: int) -> tuple[Projection, Doubles, float] | None:
    """Return a projection, all rows' features [n_parts, rows] and the usual share of unseen texts.

    Return None if every term is rare.
    """
    main = dataset.main_rows
    rows = np.random.default_rng(seed).permutation(main[flags(words.is_valid())[main]])
    rows = np.sort(rows[np.cumsum(pc.binary_length(words.take(rows))) <= _MOST_ENTRIES])
    sample = words.take(rows)
    if (vocabulary := _vocabulary(sample)) is None:
        return None
    x = _matrix(vocabulary, sample)
    y = dataset.as_linear_targets(rows, x)
    inner = Splitter(dataset, seed).inner_folds(rows, _N_FOLDS)
    weights, folds = dataset.weights[rows], inner.numbers

    def coefficients(mask: Flags) -> NDArray[np.float16]:
        return _ridge_coefficients(x[mask], y[mask], weights[mask])

    topics = randomized_svd(x, min(_N_TOPICS, *x.shape), n_iter=2, random_state=seed)[2]
    directions = np.vstack([coefficients(folds >= 0), topics], dtype=np.float16)
    projection = replace(vocabulary, weights=directions)
    features = projection.apply(words)[0]
    for fold, sources in enumerate(inner.sources):
        held = x[folds == fold] @ coefficients(sources[folds] > 0).T.astype(np.float32)
        features[: y.shape[1], rows[folds == fold]] = held.T
    # A term counts as common if it would still be stored with any one of its rows left out.
    is_common = np.zeros(2**TERM_BITS, np.bool_)
    is_common[vocabulary.hashes[x.getnnz(axis=0) > FEWEST_ROWS]] = True
    n_unseen = 0
    for terms in terms_of(sample[:_MOST_CHECKED]):
        n_unseen += is_mostly_unknown(terms, terms.rows[is_common[terms.hashes]]).sum()
    filled_share = flags(words.is_valid()).mean()
    return projection, features, float(filled_share * n_unseen / len(sample[:_MOST_CHECKED]))


def _ridge_coefficients(x: Any, y: Doubles, weights: Floats) -> NDArray[np.float16]:
    """Return ridge coefficients, [width, n_terms].

    The target is centred, so that the folds' models differ only by noise. Most terms carry no
    signal, so those that correlate with the target are penalised less.
    """
    if not x.nnz or not np.ptp(y, axis=0).any():
        return np.zeros((y.shape[1], x.shape[1]), np.float16)
    centred = y - np.average(y, 0, weights)
    squares = x.power(2).T @ weights
    evidence = np.linalg.norm(x.T @ (centred * weights[:, None]), axis=1) / np.sqrt(squares + 1e-9)
    scales = evidence**_EVIDENCE_POWER
    scales = (scales * np.sqrt(squares.sum() / (squares @ scales**2 + 1e-30))).astype(np.float32)
    ridge = Ridge(_PENALTY, fit_intercept=False, solver="lsqr", tol=1e-3)
    found = ridge.fit(x @ sparse.diags(scales), centred.astype(np.float32), weights).coef_ * scales
    return np.atleast_2d(found).clip(-_LARGEST, _LARGEST).astype(np.float16)


def _vocabulary(words: pa.Array) -> Projection | None:
    counts = np.zeros(2**TERM_BITS, np.int32)
    for terms in terms_of(words):
        np.add.at(counts, terms.hashes, np.int32(1))
    hashes = np.flatnonzero(counts >= FEWEST_ROWS)
    hashes = np.sort(hashes[np.argsort(-counts[hashes], kind="stable")[:_MOST_TERMS]])
    idf = (1 + np.log(len(words) / counts[hashes])).astype(np.float16)
    return Projection(hashes, idf, idf[None][:0]) if len(hashes) else None


def _matrix(vocabulary: Projection, words: pa.Array) -> Any:
    blocks = []
    for terms in terms_of(words):
        rows, places, values = vocabulary.entries(terms)
        shape = terms.span.stop - terms.span.start, len(vocabulary.hashes)
        blocks.append(sparse.csr_matrix((values, (rows, places)), shape, np.float32))
    return sparse.vstack(blocks, "csr")
