"""Fitting each text column's projection: a linear model of the target, and the main topics.

The linear model would know its own training rows too well, so each gets that of other folds.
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

from xf_runtime._base import Doubles, Encoded, Flags, Floats
from xf_runtime._cells import TERM_BITS, flags, terms_of
from xf_runtime._features import LENGTH, Projection, is_mostly_unknown
from xf_trainer._dataset import Dataset, Splitter
from xf_trainer._features.rare_levels import FEWEST_ROWS
from xf_trainer._features.step import Context, FeatureStep
from xf_trainer._reading import Table

_MOST_TERMS = 100_000
_MOST_ENTRIES = 15_000_000  # terms of all the rows that are learned from
_MOST_JUDGED = 5_000
_N_TOPICS = 4
_N_FOLDS = 5
_PENALTY = 2.0
_FOCUS = 0.75
_LARGEST = 6e4  # in float16


@dataclass(frozen=True)
class ProjectTexts(FeatureStep):
    fitted: dict[str, tuple[Projection, Doubles, float]]
    """What `_fit` found, for each text column."""

    @classmethod
    def fit(cls, table: Table, context: Context) -> Self | None:
        each = {
            n: _fit(table.dataset, words, table.settings.seed) for n, words in table.words.items()
        }
        return cls({name: found for name, found in each.items() if found}) if each else None

    def transform(self, table: Table) -> Table:
        schema, numbers = table.dataset.schema, table.dataset.rows.numbers
        for name, (projection, features, _) in self.fitted.items():
            before, after = np.hsplit(numbers, [schema.spans[name].stop])
            features[:, np.isnan(before[:, -1])] = np.nan
            numbers = np.hstack([before, features.T, after], dtype=np.float32)
            parts, packed = (
                (LENGTH, *(str(i + 1) for i in range(len(features)))),
                projection.packed(),
            )
            columns = (
                replace(c, parts=parts, projection=packed) if c.name == name else c
                for c in schema.columns
            )
            schema = replace(schema, columns=tuple(columns))
        rows = Encoded(numbers, table.dataset.rows.codes)
        unseen = {name: share for name, (_, _, share) in self.fitted.items()}
        dataset = replace(table.dataset, schema=schema, rows=rows, unseen_texts=unseen)
        return replace(table, dataset=dataset, words={})


def _fit(dataset: Dataset, words: pa.Array, seed: int) -> tuple[Projection, Doubles, float] | None:
    """Return it with every row's features, [n_parts, rows], and the usual share of unseen texts.

    There is none if every term is rare.
    """
    main = dataset.main_rows
    rows = np.random.default_rng(seed).permutation(main[flags(words.is_valid())[main]])
    rows = np.sort(rows[np.cumsum(pc.binary_length(words.take(rows))) <= _MOST_ENTRIES])
    if (vocabulary := _vocabulary(sample := words.take(rows))) is None:
        return None
    x, y = _matrix(vocabulary, sample), dataset.as_regression(rows)
    inner = Splitter(dataset, seed).inner_folds(rows, _N_FOLDS)
    weights, folds = dataset.weights[rows], inner.numbers

    def line(among: Flags) -> NDArray[np.float16]:
        return _line(x[among], y[among], weights[among])

    topics = randomized_svd(x, min(_N_TOPICS, *x.shape), n_iter=2, random_state=seed)[2]
    both = np.vstack([line(folds >= 0), topics], dtype=np.float16)
    features = (projection := replace(vocabulary, weights=both)).apply(words)[0]
    for fold, sources in enumerate(inner.sources):
        held = x[folds == fold] @ line(sources[folds] > 0).T.astype(np.float32)
        features[: y.shape[1], rows[folds == fold]] = held.T
    is_common, n_unseen = np.zeros(2**TERM_BITS, np.bool_), 0  # without any one of its rows
    is_common[vocabulary.hashes[x.getnnz(axis=0) > FEWEST_ROWS]] = True
    for terms in terms_of(sample[:_MOST_JUDGED]):
        n_unseen += is_mostly_unknown(terms, terms.rows[is_common[terms.hashes]]).sum()
    filled_share = flags(words.is_valid()).mean()
    return projection, features, float(filled_share * n_unseen / len(sample[:_MOST_JUDGED]))


def _line(x: Any, y: Doubles, weights: Floats) -> NDArray[np.float16]:
    """[width, n_terms]. Its mean is zero, so that the folds' lines differ only by noise.

    Most terms say nothing, so those that go with the target by themselves are penalised less.
    """
    if not x.nnz or not np.ptp(y, axis=0).any():
        return np.zeros((y.shape[1], x.shape[1]), np.float16)
    centred, squares = y - np.average(y, 0, weights), x.power(2).T @ weights
    evidence = np.linalg.norm(x.T @ (centred * weights[:, None]), axis=1) / np.sqrt(squares + 1e-9)
    scales = evidence**_FOCUS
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
    rarities = (1 + np.log(len(words) / counts[hashes])).astype(np.float16)
    return Projection(hashes, rarities, rarities[None][:0]) if len(hashes) else None


def _matrix(vocabulary: Projection, words: pa.Array) -> Any:
    blocks = []
    for terms in terms_of(words):
        rows, places, values = vocabulary.entries(terms)
        shape = terms.span.stop - terms.span.start, len(vocabulary.hashes)
        blocks.append(sparse.csr_matrix((values, (rows, places)), shape, np.float32))
    return sparse.vstack(blocks, "csr")
