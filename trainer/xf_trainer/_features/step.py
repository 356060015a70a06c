"""What a step is, and the transforms that several steps share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Self

import numpy as np

from xf_runtime._base import MAX_FEATURES, Doubles, Encoded, Flags, Integers
from xf_runtime._cells import Column
from xf_runtime._features import Generated, Verdict
from xf_trainer._dataset import Split
from xf_trainer._reading import Table
from xf_trainer._settings import Deadline
from xf_trainer._workspace import Progress


@dataclass(frozen=True)
class Context:
    """What a step may use, besides the table."""

    split: Split
    """The split whose training labels, and no others, may be used to choose features."""
    deadline: Deadline = field(default_factory=Deadline)
    progress: Progress = field(default_factory=Progress)


class FeatureStep(ABC):
    """One step of feature preparation: the class fits it, and the instance transforms a table."""

    @classmethod
    @abstractmethod
    def fit(cls, table: Table, context: Context) -> Self | None:
        """Return the fitted step, or None if it has nothing to do."""

    @abstractmethod
    def transform(self, table: Table) -> Table: ...


def with_column_features(table: Table, column: Column, features: Doubles) -> Table:
    """Return the table with a column's final format and features, [n_parts, rows]."""
    dataset, schema = table.dataset, table.dataset.schema
    span = schema.spans[column.name]
    before, _, after = np.hsplit(dataset.rows.numbers, [span.start, span.stop])
    rows = Encoded(np.hstack([before, features.T, after], dtype=np.float32), dataset.rows.codes)
    columns = tuple(column if c.name == column.name else c for c in schema.columns)
    dataset = replace(dataset, schema=replace(schema, columns=columns), rows=rows)
    raw_cells = {name: cells for name, cells in table.raw_cells.items() if name != column.name}
    return replace(table, dataset=dataset, raw_cells=raw_cells)


@dataclass(frozen=True)
class Selection(FeatureStep):
    """A step that leaves features out."""

    is_kept: Flags
    note: str
    """The reason to report for each column that loses all its features."""

    def transform(self, table: Table) -> Table:
        dataset = table.dataset.with_features(self.is_kept)
        columns = {column.name: column for column in dataset.schema.columns}
        verdicts = [
            Verdict(v.name, None, self.note)
            if v.column and v.name not in columns
            else replace(v, column=columns.get(v.name))
            for v in table.verdicts
        ]
        information = table.information[self.is_kept[: len(table.information)]]
        return replace(table, dataset=dataset, verdicts=verdicts, information=information)


@dataclass(frozen=True)
class Generation(FeatureStep):
    """A step that adds generated features."""

    generated: tuple[Generated, ...]

    @classmethod
    def fit(cls, table: Table, context: Context) -> Self | None:
        settings = table.settings
        if not settings.crosses or settings.preset == "paper" or settings.max_features is not None:
            return None
        room = max(MAX_FEATURES - len(table.dataset.schema.features), 0)
        found = tuple(islice(cls.propose(table, context.split[0]), room))
        return cls(found) if found else None

    @staticmethod
    @abstractmethod
    def propose(table: Table, rows: Integers) -> Iterator[Generated]:
        """Yield the features that the labels of `rows` show to be useful, the best first."""

    def transform(self, table: Table) -> Table:
        dataset = table.dataset.with_generated(table.dataset.schema.generated + self.generated)
        return replace(table, dataset=dataset, is_selected_by_labels=True)
