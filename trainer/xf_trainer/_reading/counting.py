"""Counting the levels and the keys of a large table, as its rows stream past."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from xf_runtime._base import MAX_LEVELS, Integers
from xf_runtime._cells import as_text, column_array, is_opaque, is_text
from xf_runtime._features import KINDS
from xf_runtime._tables import Batch, pandas_types_as_text
from xf_trainer._reading.roles import Role, Roles

_MOST_COUNTED_BYTES = 2**25  # of one column's different values
_MOST_KEYS = 2**19  # that are counted, and that wait to be


def likely_categories(batch: Batch, roles: Roles) -> Iterator[str]:
    """Yield the columns that one batch shows to be categories."""
    for name, column in zip(batch.table.column_names, batch.table.columns, strict=True):
        if is_opaque(column) or set(roles.of(name)) - {Role.CATEGORICAL, Role.SPLIT_GROUP}:
            continue
        is_declared = Role.CATEGORICAL in roles.of(name) or KINDS["category"].is_declared(
            name, [batch]
        )
        has_text = is_text(column_array(batch, name))
        if is_declared or (has_text and not KINDS["number"].is_apparent(name, [batch])):
            yield name


class LevelCounts:
    """The counts of some columns' values."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = list(names)
        self._counters = {name: _Counter() for name in self._names}

    def add(self, batch: Batch) -> None:
        shown = replace(batch, table=pandas_types_as_text(batch.table.select(list(self._counters))))
        self._counters = {n: c for n, c in self._counters.items() if c.add(column_array(shown, n))}

    def totals(self) -> dict[str, pa.Table | None]:
        """Return each column's `value` and `count`, or None if it has too many values."""
        counts = {name: counter.totals() for name, counter in self._counters.items()}
        few = {name: found for name, found in counts.items() if len(found) <= MAX_LEVELS}
        return {name: few.get(name) for name in self._names}


class _Counter:
    """The count of each different value of a column, for as long as there are not too many."""

    def __init__(self) -> None:
        self._parts: list[pa.Table] = []
        self._n_unmerged = 0

    def add(self, cells: pa.Array) -> bool:
        """Count more cells, and return whether to go on."""
        values, counts = pc.value_counts(cells).flatten()
        self._parts.append(pa.table({"value": as_text(values).cast(pa.string()), "count": counts}))
        self._n_unmerged += len(values) + 100
        if self._n_unmerged <= MAX_LEVELS:
            return True
        totals = self.totals()
        self._parts, self._n_unmerged = [totals], 0
        return bool(len(totals) <= MAX_LEVELS and totals.nbytes <= _MOST_COUNTED_BYTES)

    def totals(self) -> pa.Table:
        """Return each `value` with its `count`, the commonest first."""
        groups = pa.concat_tables(self._parts).group_by("value", use_threads=False)
        totals = groups.aggregate([("count", "sum")]).rename_columns({"count_sum": "count"})
        return totals.sort_by([("count", "descending"), ("value", "ascending")])


class KeyCounts:
    """The counts of the commonest keys of a stream, however that is cut into batches.

    Where the keys are too many, the rarest so far are forgotten, so a count is never too high.
    """

    def __init__(self) -> None:
        self._keys = self._counts = np.zeros(0, np.int64)
        self._waiting = [self._keys]

    def add(self, keys: Integers) -> None:
        self._waiting.append(keys)
        while sum(map(len, self._waiting)) >= _MOST_KEYS:
            self._merge()

    def totals(self) -> tuple[Integers, Integers]:
        """Return the keys in ascending order, and their counts."""
        self._merge()
        return self._keys, self._counts

    def _merge(self) -> None:
        new, rest = np.split(np.concatenate(self._waiting), [_MOST_KEYS])
        new, n_new = np.unique(new, return_counts=True)
        keys, places = np.unique(np.append(self._keys, new), return_inverse=True)
        counts = np.bincount(places, np.append(self._counts, n_new)).astype(np.int64)
        kept = np.sort(np.argsort(-counts, kind="stable")[:_MOST_KEYS])
        self._keys, self._counts, self._waiting = keys[kept], counts[kept], [rest]
