"""A bounded sample of a stream of rows, which does not depend on how they are cut into batches.

Each row has a pseudo-random priority, and the sample is the rows of the lowest. A rare class also
keeps its own lowest rows, and weights undo that. A query's rows share a priority, so stay together.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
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
_HIGHEST = np.uint64(2**64 - 1)


@dataclass(frozen=True)
class _Piece:
    batch: Batch
    numbers: Integers
    """Each row's index in the whole table."""
    priorities: Hashes
    classes: Hashes  # [rows, targets]

    def kept(self, is_kept: Flags) -> "_Piece":
        batch, numbers = self.batch.filtered(is_kept), self.numbers[is_kept]
        return _Piece(batch, numbers, self.priorities[is_kept], self.classes[is_kept])


class _Classes:
    """One target's classes, each with the priority up to which its rows are kept."""

    def __init__(self, target: str) -> None:
        self._target = target
        self.sizes: dict[int, int] = {}
        self._limits: dict[int, np.uint64] = {}
        self.are_few = True
        """Whether the target has had few enough values for them to be classes."""

    def count(self, batch: Batch) -> Hashes:
        """Count the batch's classes, and return each row's."""
        zeros = np.zeros(len(batch.table), np.uint64)
        if not self.are_few or len(column_array(batch, self._target).unique()) > MAX_CLASSES:
            self.are_few = False
            return zeros
        classes = keys_of(self._target, batch, zeros.view(np.int64))
        keys, counts = np.unique(classes, return_counts=True)
        for key, count in zip(keys.tolist(), counts.tolist(), strict=True):
            self.sizes[key] = self.sizes.get(key, 0) + count
        self.are_few = len(self.sizes) <= MAX_CLASSES
        return classes

    def limits_of(self, classes: Hashes) -> Hashes:
        keys, inverse = np.unique(classes, return_inverse=True)
        found = [self._limits.get(key, _HIGHEST) if self.are_few else 0 for key in keys.tolist()]
        return np.array(found, np.uint64)[inverse]

    def keep_lowest(self, n_rows: int, priorities: Hashes, classes: Hashes) -> None:
        """Set the limits so that the classes share about `n_rows` of these rows equally."""
        each = max(n_rows // max(len(self.sizes), 1), _FEWEST_OF_A_CLASS)
        order = np.lexsort([priorities, classes])
        keys, starts, counts = np.unique(classes[order], return_index=True, return_counts=True)
        is_full = counts >= each
        limits = priorities[order[starts[is_full] + each - 1]]
        self._limits = dict(zip(keys[is_full].tolist(), limits, strict=True))


class Sampler:
    """A sampler of about `size` rows. `query` names that column, if there is one."""

    def __init__(self, size: int, targets: Sequence[str], query: str | None) -> None:
        self._size, self._query = size, query
        self._targets = [] if query else [_Classes(target) for target in targets]
        self._pieces: list[_Piece] = []
        self._limit = _HIGHEST
        self._n_held = self.n_rows = 0

    def add(self, batch: Batch, numbers: Integers) -> None:
        """Take some rows, given each one's index in the table."""
        self.n_rows += len(numbers)
        priorities = keys_of(self._query, batch, numbers) if self._query else scrambled(numbers)
        classes = np.array([target.count(batch) for target in self._targets], np.uint64)
        piece = _Piece(batch, numbers, priorities, classes.reshape(len(classes), len(numbers)).T)
        self._pieces.append(piece.kept(priorities <= self._limits(piece.classes)))
        self._n_held += len(self._pieces[-1].numbers)
        if self._n_held > 1.5 * self._size:
            self._thin()

    def result(self) -> tuple[list[Batch], Integers, Doubles]:
        """Return the sample, its rows' indices, and how many rows each stands for."""
        self._thin()
        numbers, classes = map(self._joined, ("numbers", "classes"))
        if len(self._targets) == 1 and self._targets[0].are_few:  # whose totals are then exact
            keys, inverse, counts = np.unique(
                classes[:, 0], return_inverse=True, return_counts=True
            )
            sizes = np.array([self._targets[0].sizes[key] for key in keys.tolist()])
            weights = (sizes / counts)[inverse]
        else:
            weights = 1 / self._limits(classes)
            weights *= self.n_rows / weights.sum()
        return [piece.batch for piece in self._pieces], numbers, weights

    def _limits(self, classes: Hashes) -> Hashes:
        """Return the priority up to which each row is kept, given its classes, [rows, targets]."""
        of_targets = map(_Classes.limits_of, self._targets, classes.T)
        return reduce(np.maximum, of_targets, np.full(len(classes), self._limit))

    def _thin(self) -> None:
        priorities, classes = map(self._joined, ("priorities", "classes"))
        if len(priorities) > self._size:
            self._limit = min(self._limit, np.partition(priorities, self._size)[self._size])
        for target, column in zip(self._targets, classes.T, strict=True):
            if target.are_few:
                n_rows = int(_SHARE_FOR_CLASSES * self._size) // len(self._targets)
                target.keep_lowest(n_rows, priorities, column)
        pieces = (p.kept(p.priorities <= self._limits(p.classes)) for p in self._pieces)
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
