"""Columns of lists of numbers of one length, such as embeddings, which become a few projections."""

import base64
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from xf_runtime._base import MAX_VECTOR_LENGTH, Doubles, Floats, InputError, opt, quoted
from xf_runtime._cells import Column, is_number_list, is_opaque, read_lists
from xf_runtime._features.column import ColumnEncoder, Verdict
from xf_runtime._features.feature import Repairs
from xf_runtime._tables import Batch

MOST_KEPT_WHOLE = 24
"""Up to this length, each of a vector's numbers is a feature."""
_ROWS_SAMPLED = 200
_USUAL_SHARE = 0.8  # of the lists that must have one length. Tags and baskets have many.
_MOST_RANGES = 50  # pairs like [0, 10], of so few different numbers, are a category's levels
_BLOCK_ROWS, _CHUNK_ROWS = 8, 128
_MOST_PRODUCTS = 2**18  # in one call to BLAS, which past this would start its threads


def with_projection(column: Column, directions: NDArray[Any], centre: NDArray[Any]) -> Column:
    """Return the column with a part for each of `directions`, [n_parts, length]."""
    packed = base64.b64encode(np.vstack([centre, directions]).astype("<f4").tobytes()).decode()
    parts = tuple(str(i + 1) for i in range(len(directions)))
    return replace(column, parts=parts, projection=packed)


class VectorEncoder(ColumnEncoder):
    """A vector column, whose parts are its projection's rows, named from 1."""

    kind = "vector"
    has_joint_parts = True

    @cached_property
    def projection(self) -> tuple[Doubles, Doubles]:
        """The weights, [length, n_parts], and the bias that make the parts."""
        stored = np.frombuffer(base64.b64decode(self.column.projection), "<f4")
        rows = stored.reshape(-1, self.column.length).astype(np.float64)
        weights = np.ascontiguousarray(rows[list(map(int, self.parts))].T)
        return weights, -np.einsum("d,dp->p", rows[0], weights)

    @staticmethod
    def is_declared(name: str, batches: Sequence[Batch]) -> bool:
        return _usual_length(name, batches) > 1

    @staticmethod
    def is_apparent(name: str, batches: Sequence[Batch]) -> bool:
        return False

    @classmethod
    def judge(
        cls, name: str, batches: Sequence[Batch], *, is_forced: bool, strict: bool
    ) -> Verdict:
        """Fix the length, and the parts that no rows decide. Training adds the others later.

        A long vector starts with one arbitrary direction, which tells different vectors apart.
        """
        length = _usual_length(name, batches)
        if length > MAX_VECTOR_LENGTH:
            raise InputError(
                f"Column {quoted(name)} has vectors of {length:,} numbers, and the limit is "
                f"{MAX_VECTOR_LENGTH:,}. Shorten them, or leave it out with {opt.drop}."
            )
        column = Column(name, cls.kind, length=length)
        vectors = np.vstack([cls(column).vectors(b, Counter(), strict=strict) for b in batches])
        present = vectors[~np.isnan(vectors[:, 0])]
        if not len(present) or (len(present) == len(vectors) and not np.ptp(present, axis=0).any()):
            return Verdict(name, None, "constant" if len(present) else "empty")
        arbitrary = np.random.default_rng(0).standard_normal((1, length))
        directions = np.eye(length) if length <= MOST_KEPT_WHOLE else arbitrary
        column = with_projection(column, directions, present.mean(axis=0, dtype=np.float64))
        return Verdict(name, column, f"{length:,} numbers", 1 - len(present) / len(vectors))

    def vectors(self, batch: Batch, repairs: Repairs, *, strict: bool) -> Floats:
        """Return [rows, length], with a row of NaN for a gap or, unless `strict`, a bad cell."""
        lists, length = read_lists(batch, self.name), self.column.length
        with np.errstate(over="ignore"):
            values = lists.values.astype(np.float32, copy=False)
        is_whole = lists.lengths == length
        if is_whole.all():
            vectors = values.reshape(-1, length)
        else:
            vectors = np.full((len(is_whole), length), np.nan, np.float32)
            vectors[is_whole] = values[is_whole.repeat(lists.lengths)].reshape(-1, length)
        is_bad = lists.is_other | (~is_whole & (lists.lengths > 0))
        # One sum finds the rows that need a closer look, at a fraction of the cost.
        odd = np.flatnonzero(~np.isfinite(np.einsum("rd->r", vectors)))
        is_bad[odd] |= ~(np.isfinite(vectors[odd]).all(axis=1) | np.isnan(vectors[odd]).all(axis=1))
        if not is_bad.any():
            return vectors
        if strict:
            row = int(is_bad.argmax())
            found = "a gap or an infinity" if is_whole[row] else f"{lists.lengths[row]:,} numbers"
            problem = "is not a list of numbers" if lists.is_other[row] else f"has {found}"
            raise InputError(
                f"{batch.place(row, self.name)}: the cell {problem}, where a vector of {length:,} "
                f"finite numbers is needed. Fix it, or pass {opt.on_bad_value('missing')}."
            )
        repairs[self.name, "unparsable"] = int(is_bad.sum())
        return np.where(is_bad[:, None], np.float32("nan"), vectors)

    def encode(self, batch: Batch, repairs: Repairs, *, strict: bool) -> Sequence[NDArray[Any]]:
        return self.features(self.vectors(batch, repairs, strict=strict))

    def features(self, values: NDArray[Any]) -> list[Doubles]:
        """Return the parts of [rows, length] vectors.

        The sums are in float64 and in blocks of one shape, so a row's batch does not change them.
        """
        weights, bias = self.projection
        n_rows = int(np.clip(2 ** int(np.log2(_MOST_PRODUCTS / weights.size)), 1, _BLOCK_ROWS))
        parts = np.empty((len(bias), len(values)))
        chunk = np.zeros((_CHUNK_ROWS, len(weights)))
        for start in range(0, len(values), _CHUNK_ROWS):
            size = len(rows := values[start : start + _CHUNK_ROWS])
            chunk[:size] = rows
            blocks = chunk[: size + -size % n_rows].reshape(-1, n_rows, len(weights))
            parts[:, start : start + size] = (blocks @ weights).reshape(-1, len(bias))[:size].T
        return list(parts + bias[:, None])

    def raw_cells(self, batch: Batch) -> pa.Array:
        vectors = self.vectors(batch, Counter(), strict=False)
        return pa.FixedSizeListArray.from_arrays(vectors.ravel(), self.column.length)


def _usual_length(name: str, batches: Sequence[Batch]) -> int:
    """Return the length that nearly all of a sample of the cells have as lists, or else 0."""
    lengths, distinct = Counter[int](), set[float]()
    is_typed = False
    for batch in batches:
        column = batch.table[name]
        is_typed |= is_number_list(column.type)
        if not is_typed and (pa.types.is_primitive(column.type) or is_opaque(column)):
            continue
        filled = np.flatnonzero(column.is_valid())
        sample = filled[:: len(filled) * len(batches) // _ROWS_SAMPLED + 1]
        lists = read_lists(replace(batch, table=pa.table({name: column.take(sample)})), name)
        lengths.update(lists.lengths[lists.is_other | (lists.lengths > 0)].tolist())
        distinct.update(lists.values[:_ROWS_SAMPLED].tolist())
    length, count = max(lengths.items(), key=lambda item: item[1], default=(0, 0))
    are_ranges = length == 2 and not is_typed and len(distinct) <= min(_MOST_RANGES, count / 2)
    return 0 if are_ranges or count < _USUAL_SHARE * lengths.total() else length
