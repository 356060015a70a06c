"""Columns of free text, which become a length and a few projections of their terms."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from xf_runtime._base import Codes, Doubles, Flags, Integers
from xf_runtime._cells import (
    TERM_BITS,
    Column,
    Terms,
    as_text,
    as_words,
    blank_missing,
    column_array,
    terms_of,
    to_numpy,
)
from xf_runtime._features.column import ColumnEncoder, Verdict
from xf_runtime._features.feature import Repairs
from xf_runtime._tables import Batch

LENGTH = "length"


@dataclass(frozen=True)
class Projection:
    """A linear map from a text's hashed terms to a few numeric features."""

    hashes: Integers  # [n_terms], ascending
    rarities: NDArray[np.float16]  # [n_terms]
    weights: NDArray[np.float16]  # [n_parts, n_terms]

    def packed(self) -> str:
        arrays = (
            np.append(len(self.hashes), self.hashes).astype("<u4"),
            np.vstack([self.rarities, self.weights]).astype("<f2"),
        )
        return base64.b64encode(b"".join(array.tobytes() for array in arrays)).decode()

    @classmethod
    def unpacked(cls, text: str) -> "Projection":
        content = base64.b64decode(text)
        n_terms = int.from_bytes(content[:4], "little")
        hashes = np.frombuffer(content, "<u4", n_terms, 4).astype(np.int64)
        halves = np.frombuffer(content, "<f2", offset=4 + 4 * n_terms).reshape(-1, n_terms)
        return cls(hashes, halves[0], halves[1:])

    @cached_property
    def _places(self) -> Codes:
        places = np.full(2**TERM_BITS, -1, np.int32)
        places[self.hashes] = np.arange(len(self.hashes))
        return places

    @cached_property
    def _doubles(self) -> tuple[Doubles, Doubles]:
        return self.rarities.astype(np.float64), self.weights.astype(np.float64)

    def entries(self, terms: Terms) -> tuple[Integers, Codes, Doubles]:
        """Return the row, index and value of each known term. Each row has unit norm."""
        indices = self._places[terms.hashes]
        rows, indices = terms.rows[indices >= 0], indices[indices >= 0]
        values = self._doubles[0][indices]
        return rows, indices, values / np.sqrt(np.bincount(rows, values**2))[rows]

    def apply(self, words: pa.Array) -> tuple[Doubles, Flags]:
        """Return the parts, [n_parts, rows], and whether each text is unseen."""
        parts = np.zeros((len(self.weights), len(words)))
        is_unseen = np.zeros(len(words), np.bool_)
        for terms in terms_of(words):
            rows, indices, values = self.entries(terms)
            is_unseen[terms.span] = is_mostly_unknown(terms, rows)
            for part, weights in zip(parts[:, terms.span], self._doubles[1], strict=True):
                part[:] = np.bincount(rows, values * weights[indices], len(part))
        return parts, is_unseen


def is_mostly_unknown(terms: Terms, known_rows: Integers) -> Flags:
    """Return whether most of each text's terms are unknown, given the row of each known term."""
    size = terms.span.stop - terms.span.start
    return 2 * np.bincount(known_rows, minlength=size) < np.bincount(terms.rows, minlength=size)


class TextEncoder(ColumnEncoder):
    """A text column, whose parts are the length and then the projection's rows, named from 1."""

    kind = "text"
    has_joint_parts = True

    @cached_property
    def _projection(self) -> Projection:
        return Projection.unpacked(self.column.projection)

    @staticmethod
    def is_apparent(name: str, batches: Sequence[Batch]) -> bool:
        return False

    @classmethod
    def judge(
        cls, name: str, batches: Sequence[Batch], *, is_forced: bool, strict: bool
    ) -> Verdict:
        """Keep any column that is not empty. The projection needs the target, so comes later."""
        n_missing = sum(blank_missing(as_text(column_array(b, name))).null_count for b in batches)
        missing_share = n_missing / sum(len(batch.table) for batch in batches)
        if missing_share == 1:
            return Verdict(name, None, "empty")
        return Verdict(name, Column(name, cls.kind, parts=(LENGTH,)), "", missing_share)

    def raw_cells(self, batch: Batch) -> pa.Array:
        return as_words(column_array(batch, self.name)).cast(pa.large_string())

    def encode(self, batch: Batch, repairs: Repairs, *, strict: bool) -> Sequence[NDArray[Any]]:
        words = as_words(column_array(batch, self.column.name))
        lengths = to_numpy(pc.utf8_length(words)) - 2.0
        if not (rows := [int(part) - 1 for part in self.parts[1:]]):
            return [lengths]
        parts, is_unseen = self._projection.apply(words)
        repairs[self.column.name, "unseen"] = int(is_unseen.sum())
        return [lengths, *np.where(np.isnan(lengths), np.nan, parts[rows])]
