"""The first pass over the training table, which keeps a small one and samples a large one."""

import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa

from xf_runtime._base import Doubles, Flags, Integers
from xf_runtime._cells import as_text, column_array, flags, is_number_list, is_text, matches
from xf_runtime._tables import Batch, Request
from xf_trainer._reading.counting import LevelCounts, likely_categories
from xf_trainer._reading.gathering import in_long_batches, require_rows
from xf_trainer._reading.roles import WEIGHTS, Role, Roles
from xf_trainer._reading.sampling import Sampler

Reader = Callable[[Request], Iterable[Batch]]

MOST_CELLS = 2**25
"""A table of more is trained on from disk. The limit is fixed, so every machine makes one model."""
_SAMPLE_SHARE = 1 / 4  # of those cells
_FEWEST_SAMPLED, _MOST_SAMPLED = 10_000, 500_000  # rows
_CELLS_IN_A_TEXT = 30


@dataclass(frozen=True)
class Survey:
    """What is known of all the rows of a table that was sampled."""

    n_rows: int
    numbers: Integers
    """Each sampled row's index in the table."""
    weights: Doubles
    """How many of the table's rows each sampled one stands for."""
    counts: Mapping[str, pa.Table | None]
    """The `LevelCounts` of the columns that the first rows showed to be categories."""
    again: Reader | None
    """A reader of a copy of the rows, if the table itself cannot be read twice."""


def survey_table(
    batches: Iterator[Batch], roles_in: Callable[[Batch], Roles], copy_in: Path | None
) -> tuple[list[Batch], Survey | None]:
    """Return all the batches and None, or else a sample of them and a survey.

    Args:
        roles_in: a function from a batch to the roles of its columns.
        copy_in: a folder for a copy of a large table's rows, if they cannot be read again.
    """
    held = [next(batches)]
    roles = roles_in(held[0])
    most_rows = MOST_CELLS // _width(held[0], roles)
    size = min(max(int(_SAMPLE_SHARE * most_rows), _FEWEST_SAMPLED), _MOST_SAMPLED)
    n_rows = len(held[0].table)
    while n_rows <= max(most_rows, 2 * size):
        if (batch := next(batches, None)) is None:
            return held, None
        held.append(batch)
        n_rows += len(batch.table)

    sampler = Sampler(size, roles.targets, roles.one(Role.QUERY))
    counts = LevelCounts(likely_categories(held[0], roles))
    copy = _Copy(copy_in) if copy_in else None
    n_rows = 0
    for read in chain((held.pop(0) for _ in range(len(held))), batches):
        is_usable = _is_usable(read, roles)
        batch = read if is_usable.all() else read.filtered(is_usable)
        sampler.add(batch, n_rows + np.flatnonzero(is_usable))
        n_rows += len(is_usable)
        counts.add(batch)
        if copy:
            copy.add(read)
    weighted = " and a weight above zero" if roles.one(Role.WEIGHT) else ""
    require_rows(sampler.n_rows, read.source.name, " with a target" + weighted)
    sample, numbers, weights = sampler.result()
    for batch in sample:
        batch.source.sampled_share = len(numbers) / n_rows
    pa.default_memory_pool().release_unused()
    return sample, Survey(n_rows, numbers, weights, counts.totals(), copy)


def usable_rows(read: Reader, roles: Roles, names: Sequence[str]) -> Iterator[Batch]:
    """Read some columns again, for the rows that have a target and a weight."""
    needed = [*names, *roles.named(Role.TARGET, *WEIGHTS)]
    for batch in in_long_batches(read(Request(list(dict.fromkeys(needed))))):
        yield batch.filtered(_is_usable(batch, roles))


def _is_usable(batch: Batch, roles: Roles) -> Flags:
    return _has_targets(batch, roles) & ~_has_no_weight(batch, roles)


def _width(batch: Batch, roles: Roles) -> int:
    """Return the cells in a row, counting a vector's numbers and more for a text."""
    lists = (column for column in batch.table.columns if is_number_list(column.type))
    n_in_vectors = sum(len(cell) for c in lists for cell in c[:100].drop_null()[:1].to_pylist())
    return int(
        batch.table.num_columns + n_in_vectors + _CELLS_IN_A_TEXT * len(roles.named(Role.TEXT))
    )


def _has_targets(batch: Batch, roles: Roles) -> Flags:
    arrays = (column_array(batch, name) for name in roles.targets)
    are_gaps = [(as_text(a) if is_text(a) else a).is_null(nan_is_null=True) for a in arrays]
    return np.asarray(~np.all(list(map(flags, are_gaps)), axis=0))


def _has_no_weight(batch: Batch, roles: Roles) -> Flags:
    """Return whether each row's weight is zero. Bad cells are refused later."""
    found = np.zeros(len(batch.table), np.bool_)
    for name in roles.named(*WEIGHTS):
        found |= matches(as_text(column_array(batch, name)), r"-?0+(?:[.,]0*)?")
    return found


class _Copy:
    """Batches in a file that has no name, so that only this process can read it or keep it."""

    def __init__(self, folder: Path) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._entries: list[tuple[Batch, int]] = []

    def add(self, batch: Batch) -> None:
        sink, options = pa.BufferOutputStream(), pa.ipc.IpcWriteOptions(compression="lz4")
        with pa.ipc.new_stream(sink, batch.table.schema, options=options) as writer:
            writer.write_table(batch.table)
        size = self._file.write(sink.getvalue())
        self._entries.append((Batch(pa.table({}), batch.source, batch.first_row), size))

    def __call__(self, request: Request) -> Iterator[Batch]:
        self._file.seek(0)
        for batch, size in self._entries:
            yield replace(batch, table=pa.ipc.open_stream(self._file.read(size)).read_all())
