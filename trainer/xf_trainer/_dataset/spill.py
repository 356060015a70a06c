"""The encoded rows of a table that is too large for memory, in blocks on disk.

Each row is dealt to a random block, so every block is a fair sample however the table is sorted.
The file has no name. So no one else can open it, and it is gone once the process ends in any way.
"""

import errno
import math
import os
import shutil
import tempfile
import weakref
import zlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from xf_runtime._base import Doubles, Encoded, Flags, Integers
from xf_runtime._schema import Schema
from xf_trainer._dataset.dataset import Dataset
from xf_trainer._dataset.importance import importance_sample

N_SPILL_FOLDS = 10
BLOCK_BYTES = 2**23
_MOST_BLOCKS = 2_048  # past which the blocks grow, so that reading one takes few seeks
_BLOCKS_PER_CHUNK = 4  # of rows that wait in memory, to be written in the order of their blocks


@dataclass(frozen=True)
class Spill:
    schema: Schema
    record: np.dtype[Any]
    sizes: Integers
    """The rows of each block that are trained on, and that are held out: [n_blocks, 2]."""
    mean_weight: float
    fold_sources: Doubles
    """As in `Folds`."""
    checksum: int
    """Of the targets in their order, which is the same on any machine."""
    digest: int
    """Of all that was encoded."""
    file: IO[bytes] | None
    starts: Integers
    """The record at which each chunk's part of each half block begins: [chunks, 2 x blocks + 1]."""

    def without_rows(self) -> "Spill":
        """Return a description that can be sent to another process."""
        return replace(self, file=None, starts=self.starts[:0])

    def block_sizes(self, *, with_held: bool) -> Integers:
        return np.asarray(self.sizes[:, : 1 + with_held].sum(axis=1))

    def read(self, block: int, halves: slice) -> tuple[Dataset, Integers]:
        """Return a block's rows with their folds. Half 0 is trained on, and half 1 is held out."""
        assert self.file is not None
        first, end, _ = halves.indices(2)
        spans = self.starts[:, [2 * block + first, 2 * block + end]] * self.record.itemsize
        descriptor = self.file.fileno()
        content = b"".join(os.pread(descriptor, b - a, a) for a, b in spans.tolist() if b > a)
        records = np.frombuffer(content, self.record)
        # A block's two halves alternate by chunk, and the chunks depend on the table's batches.
        records = records[records["is_held"].argsort(kind="stable")] if end - first > 1 else records
        rows = Encoded(records["numbers"].copy(), records["codes"].copy())
        weights = (records["weight"] / self.mean_weight).clip(1e-12, 1e12).astype(np.float32)
        soft = records["soft"].copy() if records["soft"].shape[1] else None
        dataset = Dataset(self.schema, rows, records["y"].copy(), weights, soft_targets=soft)
        return dataset, records["fold"].astype(np.int64)

    def sample(self, n_rows: int, *, with_held: bool) -> tuple[Encoded, Doubles, Doubles]:
        """Return an `importance_sample` of all the blocks: the rows, targets and weights."""
        sizes, drawn = self.block_sizes(with_held=with_held), []
        for block in np.flatnonzero(sizes).tolist():
            dataset, _ = self.read(block, slice(1 + with_held))
            n_drawn = n_rows * sizes[block] / sizes.sum()
            kept, weights = importance_sample(dataset.y, dataset.weights, n_drawn, block)
            rows = dataset.rows[kept]
            drawn.append((rows.numbers, rows.codes, dataset.y[kept], weights))
        numbers, codes, targets, weights = map(np.concatenate, zip(*drawn, strict=True))
        return Encoded(numbers, codes), targets, weights


class SpillWriter:
    """A writer of up to `n_rows` rows, which keeps only those of some `blocks`."""

    def __init__(
        self, schema: Schema, n_rows: int, has_soft: bool, folder: Path | None, blocks: slice
    ) -> None:
        self._schema, task = schema, schema.task
        self._record = np.dtype(
            [
                ("numbers", np.float32, (schema.n_numbers,)),
                ("codes", np.int32, (schema.n_categories,)),
                ("y", np.float64, (len(task.target_columns),)),
                ("soft", np.float64, (task.width if has_soft else 0,)),
                ("weight", np.float64),
                ("fold", np.uint8),
                ("is_held", np.bool_),
            ]
        )
        n_bytes = n_rows * self._record.itemsize
        self.n_blocks = min(math.ceil(n_bytes / BLOCK_BYTES), _MOST_BLOCKS)
        self._is_kept = np.zeros(self.n_blocks, np.bool_)
        self._is_kept[blocks] = True
        self._chunk_rows = _BLOCKS_PER_CHUNK * n_rows // self.n_blocks
        _require_room(folder or Path(tempfile.gettempdir()), n_bytes * self._is_kept.mean())
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._close = weakref.finalize(self, self._file.close)
        self._waiting: list[tuple[NDArray[Any], Integers]] = []
        self._starts: list[Integers] = []
        self._sizes = np.zeros(2 * self.n_blocks, np.int64)
        self._total_weight, self._digest = 0.0, 0

    def add(
        self,
        rows: Encoded,
        y: Doubles,
        weights: Doubles,
        soft_targets: Doubles | None,
        folds: Integers,
        blocks: Integers,
        is_held: Flags,
    ) -> None:
        records = np.empty(len(y), self._record)
        fields = rows.numbers, rows.codes, y, soft_targets, weights, folds, is_held
        for name, values in zip(self._record.names or (), fields, strict=True):
            if values is not None:
                records[name] = values
        halves = 2 * blocks + is_held
        self._sizes += np.bincount(halves, minlength=len(self._sizes))
        self._total_weight += weights.sum()
        self._digest = zlib.crc32(_as_bytes(records).data, self._digest)
        is_kept = slice(None) if self._is_kept.all() else self._is_kept[blocks]
        self._waiting.append((_as_bytes(records)[is_kept], halves[is_kept]))
        if sum(len(halves) for _, halves in self._waiting) >= self._chunk_rows:
            self._write_chunk()

    def finish(self, fold_sources: Doubles, checksum: int) -> Spill:
        if self._waiting:
            self._write_chunk()
        self._file.flush()
        # Rounded, since a sum's last digits depend on the batches that it was taken in.
        mean_weight = float(np.float32(self._total_weight / self._sizes.sum()))
        sizes, starts = self._sizes.reshape(-1, 2), np.array(self._starts)
        facts = fold_sources, checksum, self._digest, self._file, starts
        spill = Spill(self._schema, self._record, sizes, mean_weight, *facts)
        self._close.detach()
        weakref.finalize(spill, self._file.close)
        return spill

    def _write_chunk(self) -> None:
        records, halves = map(np.concatenate, zip(*self._waiting, strict=True))
        self._waiting.clear()
        end = self._starts[-1][-1] if self._starts else 0
        counts = np.bincount(halves, minlength=len(self._sizes))
        self._starts.append(end + np.append(0, counts.cumsum()))
        self._file.write(records.take(halves.astype(np.uint16).argsort(kind="stable"), axis=0).data)


def _as_bytes(records: NDArray[Any]) -> NDArray[np.uint8]:
    """Return [rows, bytes], which numpy moves far faster than it does records."""
    return records.view(np.uint8).reshape(len(records), records.dtype.itemsize)


def _require_room(folder: Path, n_bytes: float) -> None:
    if (free := shutil.disk_usage(folder).free) < n_bytes:
        raise OSError(
            errno.ENOSPC,
            f"The encoded table needs {n_bytes / 1e9:,.2f} GB here, and {free / 1e9:,.2f} GB are "
            "free. Make room, or write the model to another disk.",
            str(folder),
        )
