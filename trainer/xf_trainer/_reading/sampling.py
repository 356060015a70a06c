"""A bounded sample of a stream of rows, which does not depend on how they are cut into batches.

Each row has a pseudo-random priority, and the sample is the rows of the lowest. A rare class also
keeps its own lowest rows, and weights undo that. A query's rows share a priority, so stay together.
"""

from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np
import pyarrow as pa

from xf_runtime._base import MAX_CLASSES, Doubles, Flags, Integers
from xf_runtime._cells import column_array
from xf_runtime._format import Hashes
from xf_runtime._tables import Batch
from xf_trainer._reading.split_columns import keys_of, scrambled

_SHARE_FOR_CLASSES = 0.02  # of the sample, which rare classes may add
_FEWEST_OF_A_CLASS = 5


@dataclass(frozen=True)
class _Piece:
    batch: Batch
    numbers: Integers
    """Each row's index in the whole table."""
    priorities: Hashes
    classes: Hashes

    def kept(self, is_kept: Flags) -> "_Piece":
        batch, numbers = self.batch.filtered(is_kept), self.numbers[is_kept]
        return _Piece(batch, numbers, self.priorities[is_kept], self.classes[is_kept])


class Sampler:
    """A sampler of about `size` rows. `target` and `query` name those columns, if there are any."""

    def __init__(self, size: int, target: str | None, query: str | None) -> None:
        self._size, self._query = size, query
        self._target = None if query else target
        self._pieces: list[_Piece] = []
        self._class_sizes: dict[int, int] = {}
        self._limit = np.uint64(2**64 - 1)
        self._class_limits: dict[int, np.uint64] = {}
        self._n_held = self.n_rows = 0

    def add(self, batch: Batch, numbers: Integers) -> None:
        """Take some rows, given each one's index in the table."""
        self.n_rows += len(numbers)
        priorities = keys_of(self._query, batch, numbers) if self._query else scrambled(numbers)
        piece = _Piece(batch, numbers, priorities, self._classes(batch))
        self._pieces.append(piece.kept(self._is_wanted(piece)))
        self._n_held += len(self._pieces[-1].numbers)
        if self._n_held > 1.5 * self._size:
            self._thin()

    def result(self) -> tuple[list[Batch], Integers, Doubles]:
        """Return the sample, its rows' indices, and how many rows each stands for."""
        self._thin()
        numbers, classes = map(self._joined, ("numbers", "classes"))
        weights = np.full(len(numbers), self.n_rows / len(numbers))
        if self._target:
            keys, inverse, counts = np.unique(classes, return_inverse=True, return_counts=True)
            weights = (np.array([self._class_sizes[key] for key in keys.tolist()]) / counts)[
                inverse
            ]
        return [piece.batch for piece in self._pieces], numbers, weights

    def _classes(self, batch: Batch) -> Hashes:
        """Count the batch's classes. Once the target has too many values, it has none."""
        zeros = np.zeros(len(batch.table), np.uint64)
        if self._target and len(column_array(batch, self._target).unique()) > MAX_CLASSES:
            self._target = None
        if not self._target:
            return zeros
        classes = keys_of(self._target, batch, zeros.view(np.int64))
        keys, counts = np.unique(classes, return_counts=True)
        for key, count in zip(keys.tolist(), counts.tolist(), strict=True):
            self._class_sizes[key] = self._class_sizes.get(key, 0) + count
        if len(self._class_sizes) > MAX_CLASSES:
            self._target = None
        return classes

    def _is_wanted(self, piece: _Piece) -> Flags:
        limits = np.full(len(piece.numbers), self._limit)
        if self._target:
            keys, inverse = np.unique(piece.classes, return_inverse=True)
            found = [self._class_limits.get(key, 2**64 - 1) for key in keys.tolist()]
            limits = np.maximum(limits, np.array(found, np.uint64)[inverse])
        return np.asarray(piece.priorities <= limits)

    def _thin(self) -> None:
        priorities, classes = map(self._joined, ("priorities", "classes"))
        if len(priorities) > self._size:
            self._limit = min(self._limit, np.partition(priorities, self._size)[self._size])
        if self._target:
            each = int(_SHARE_FOR_CLASSES * self._size) // len(self._class_sizes)
            each = max(each, _FEWEST_OF_A_CLASS)
            order = np.lexsort([priorities, classes])
            keys, starts, counts = np.unique(classes[order], return_index=True, return_counts=True)
            is_full = counts >= each
            limits = priorities[order[starts[is_full] + each - 1]]
            self._class_limits = dict(zip(keys[is_full].tolist(), limits, strict=True))
        pieces = (piece.kept(self._is_wanted(piece)) for piece in self._pieces)
        by_source = groupby(pieces, lambda piece: id(piece.batch.source))
        joined = (_one_of(list(group)) for _, group in by_source)
        self._pieces = [piece for piece in joined if len(piece.numbers)]
        self._n_held = min(sum(len(piece.numbers) for piece in self._pieces), self._size)

    def _joined(self, field: str) -> np.ndarray:
        return np.concatenate([getattr(piece, field) for piece in self._pieces])


def _one_of(pieces: list[_Piece]) -> _Piece:
    batches = [piece.batch for piece in pieces]
    table = pa.concat_tables([batch.table for batch in batches]).combine_chunks()
    rows = np.concatenate([batch.row_numbers for batch in batches])
    arrays = zip(*((p.numbers, p.priorities, p.classes) for p in pieces), strict=True)
    return _Piece(replace(batches[0], table=table, picked=rows), *map(np.concatenate, arrays))
