"""Counting the levels of a large table's categories, as its rows stream past."""

from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from xf_runtime._base import MAX_LEVELS
from xf_runtime._cells import as_text, blank_missing, column_array, is_opaque, is_text
from xf_runtime._features import KINDS
from xf_runtime._tables import Batch, pandas_types_as_text
from xf_trainer._reading.roles import Role, Roles

_MOST_COUNTED_BYTES = 2**25  # of one column's different values


def _is_filled(batch: Batch, name: str) -> bool:
    cells = column_array(batch, name)
    if cells.null_count < len(cells) and is_text(cells):
        cells = blank_missing(as_text(cells.unique()))
    return bool(cells.null_count < len(cells))


def _may_be_category(batch: Batch, name: str, roles: Roles) -> bool:
    return (
        Role.CATEGORICAL in roles.of(name)
        or KINDS["category"].is_declared(name, [batch])
        or (is_text(column_array(batch, name)) and not KINDS["number"].is_apparent(name, [batch]))
    )


class LevelCounts:
    """The counts of each possible category's values, from the first batch that has any."""

    def __init__(self, header: Sequence[str], roles: Roles) -> None:
        allowed = {Role.CATEGORICAL, Role.SPLIT_GROUP}
        self._roles = roles
        self._empty = [name for name in header if set(roles.of(name)) <= allowed]
        self._counters: dict[str, _Counter] = {}

    def add(self, batch: Batch) -> None:
        for name in list(self._empty):
            if is_opaque(batch.table[name]):
                self._empty.remove(name)
            elif _is_filled(batch, name):
                self._empty.remove(name)
                if _may_be_category(batch, name, self._roles):
                    self._counters[name] = _Counter()
        shown = replace(batch, table=pandas_types_as_text(batch.table.select(list(self._counters))))
        self._counters = {n: c for n, c in self._counters.items() if c.add(column_array(shown, n))}

    def totals(self) -> dict[str, pa.Table]:
        counts = {name: counter.totals() for name, counter in self._counters.items()}
        return {name: found for name, found in counts.items() if len(found) <= MAX_LEVELS}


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
