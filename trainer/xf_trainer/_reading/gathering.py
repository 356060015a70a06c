"""Encoding the rows that can be learned from, with their targets and weights."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from xf_runtime._base import (
    MIN_TRAINING_ROWS,
    Doubles,
    Encoded,
    Flags,
    InputError,
    Integers,
    opt,
    quoted,
    worded,
)
from xf_runtime._cells import Column, stored_weights
from xf_runtime._schema import Encoder, Schema
from xf_runtime._tables import Batch
from xf_runtime._tasks import Task, is_labelled
from xf_trainer._dataset import Dataset
from xf_trainer._reading.roles import Role, Roles
from xf_trainer._reading.split_columns import groups_of, times_of
from xf_trainer._settings import Settings

logger = logging.getLogger(__name__)

_ROWS_JOINED = 2**15


def require_rows(n_rows: int, where: str, which: str = "") -> None:
    if n_rows < MIN_TRAINING_ROWS:
        raise InputError(
            f"{where} has too few rows{which} to train on: {n_rows}, and at least "
            f"{MIN_TRAINING_ROWS} are needed."
        )


def check_large_table_settings(settings: Settings, where: str, n_rows: int) -> None:
    """Refuse what needs every row in memory, and say what will see only the sample."""
    if settings.recipe.get("tree_share") or settings.recipe.get("folds", 1) > 1:
        raise InputError(
            f"{where} has {n_rows:,} rows, which are trained on from disk, and tree_share and "
            "folds need them in memory. Leave those settings out."
        )
    if settings.teacher is not None:
        warning = (
            "%s is too large for memory, so the teacher and its student learn from a sample of it. "
            f"To learn from every row, give the teacher's predictions with {opt.teacher_column}."
        )
        logger.warning(worded(warning), where)


@dataclass(frozen=True)
class Part:
    """The usable rows of one batch, encoded."""

    is_used: Flags
    """A mask over all of the batch's rows."""
    rows: Encoded
    y: Doubles
    weights: Doubles
    soft_targets: Doubles | None
    raw_cells: dict[str, pa.Array]
    notes: Counter[str]


def gather(
    schema: Schema,
    training: list[Batch],
    validation: list[Batch],
    roles: Roles,
    on_bad_value: str,
    clock: Column | None,
    sampling_weights: Doubles | None,
    *,
    is_update: bool,
) -> tuple[Dataset, dict[str, pa.Array], Flags]:
    """Return the encoded rows, the `raw_cells` of any projections, and which rows were usable.

    Both lists of batches are emptied on the way, so that the raw table and its encoding are never
    both whole in memory.
    """
    teacher_columns = roles.named(Role.TEACHER)
    _check_teacher_columns(schema.task, teacher_columns)
    group = roles.one(Role.SPLIT_GROUP)
    times = times_of(clock, training) if clock else None
    groups = groups_of(group, training) if group else None
    encoder = Encoder(schema, on_bad_value)
    size = sum(len(b.table) for b in training + validation)
    numbers = np.empty((size, schema.n_numbers), np.float32)
    codes = np.empty((size, schema.n_categories), np.int32)
    parts: list[Part] = []

    def encode_all(batches: list[Batch], end: int, *, is_sample: bool = False) -> int:
        where = batches[0].source.name
        notes = Counter[str]()
        while batches:
            part = encode_usable(
                batches.pop(0), encoder, schema, roles, with_raw_cells=not is_update
            )
            span = slice(end, end + len(part.y))
            end = span.stop
            numbers[span], codes[span] = part.rows.numbers, part.rows.codes
            parts.append(replace(part, rows=Encoded(numbers[span], codes[span])))
            notes += part.notes
            pa.default_memory_pool().release_unused()
        if not is_sample:  # whose table is counted in full later
            log_notes(where, notes)
        return end

    where = training[0].source.name
    n_rows = n_main = encode_all(training, 0, is_sample=sampling_weights is not None)
    y = np.concatenate([part.y for part in parts])
    is_used = np.concatenate([part.is_used for part in parts])
    which = " with a target" + (" and a weight above zero" if roles.one(Role.WEIGHT) else "")
    if len(y) and not is_update:  # an update may have just one value
        _require_variety(schema.task, y, where, which)
    require_rows(n_main, where, which)
    if validation:
        where = validation[0].source.name
        n_rows = encode_all(validation, n_main)
        if n_rows == n_main:
            raise InputError(f"{where} has no rows with a target to validate on.")
    weights = np.concatenate([part.weights for part in parts])
    represented = 1.0
    if sampling_weights is not None:
        represented = float(sampling_weights[is_used].mean())
        weights[:n_main] *= sampling_weights[is_used] / represented
    soft_targets = [part.soft_targets for part in parts if part.soft_targets is not None]
    dataset = Dataset(
        schema,
        Encoded(numbers, codes)[:n_rows],
        np.concatenate([part.y for part in parts]),
        (weights / weights[:n_main].mean()).clip(1e-12, 1e12).astype(np.float32),
        n_validation_rows=n_rows - n_main,
        soft_targets=np.concatenate(soft_targets) if soft_targets else None,
        times=None if times is None else times[is_used],
        groups=None if groups is None else groups[is_used],
        represented=represented,
    )
    if dataset.soft_targets is not None:
        schema.task.check_direction(teacher_columns[0], dataset.y, dataset.soft_targets)
    cells = {n: pa.concat_arrays([p.raw_cells[n] for p in parts]) for n in parts[0].raw_cells}
    return _with_whole_queries(dataset, roles).as_rates(), cells, is_used


def _require_variety(task: Task, y: Doubles, where: str, which: str) -> None:
    for part, column in zip(task.parts, y.T, strict=False):
        values = column[~np.isnan(column)]
        if len(values) and not np.ptp(values):
            raise InputError(
                f"The target {quoted(part.target)} has only one class or value among the rows"
                f"{which}. There is nothing to learn."
            )
        if len(values) < len(y):
            require_rows(len(values), where, f" with a value of {quoted(part.target)}")


def _with_whole_queries(dataset: Dataset, roles: Roles) -> Dataset:
    """Return the dataset with one group, and one time, for all the rows of each query."""
    queries = dataset.schema.task.queries(dataset.y[dataset.main_rows])
    if queries is None:
        return dataset
    if not queries.any():
        raise InputError(f"{opt.rank_within} needs rows from two queries at least.")
    times, groups = dataset.times, queries
    if dataset.groups is not None:
        groups = _highest_in_query(dataset.groups, queries)
        if (groups != dataset.groups)[dataset.groups >= 0].any():  # a missing group is negative
            query, group = (quoted(roles.named(r)[0]) for r in (Role.QUERY, Role.SPLIT_GROUP))
            raise InputError(
                f"A query of {query} has rows in several groups of {group}, so a split cannot keep "
                f"both whole. Give {opt.split_group} a column that is the same throughout a query, "
                "such as its user, or leave it out."
            )
    if times is not None:
        times = _highest_in_query(times, queries)
    return replace(dataset, groups=groups, times=times)


def _highest_in_query(values: NDArray[Any], queries: Integers) -> NDArray[Any]:
    """Return, for each row, the highest of `values` among the rows of its query."""
    highest = np.full(queries.max() + 1, values.min())
    np.maximum.at(highest, queries, values)
    return np.asarray(highest[queries])


def in_long_batches(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Yield the batches joined into longer ones.

    A wide table comes in short batches, and each column of each batch costs many calls to Arrow.
    """
    for _, group in groupby(batches, lambda b: (id(b.source), b.first_row // _ROWS_JOINED)):
        yield Batch.joined(list(group))


def log_notes(where: str, notes: Counter[str]) -> None:
    for note, count in notes.items():
        logger.warning("%s: %s %s.", where, f"{count:,}", note)


def encode_usable(
    batch: Batch, encoder: Encoder, schema: Schema, roles: Roles, *, with_raw_cells: bool
) -> Part:
    rows, repairs = encoder.encode(batch)
    y = encoder.read_targets(batch)
    has_target = is_labelled(y)
    multipliers = schema.multipliers(rows)
    weights = stored_weights(batch, roles.one(Role.WEIGHT), has_target)
    has_weight = has_target & (weights > 0)
    schema.task.check_targets(batch, np.where(has_weight[:, None], y, np.nan), lambda: multipliers)
    is_used = has_weight & (multipliers[:, 0] > 0)
    teacher_columns = roles.named(Role.TEACHER)
    soft = schema.task.read_outputs(teacher_columns, batch, is_used) if teacher_columns else None
    prepared = encoder.prepared(batch)
    cells = {n: e.raw_cells(prepared) for n, e in schema.column_encoders.items() if with_raw_cells}
    raw_cells = {name: found.filter(is_used) for name, found in cells.items() if found is not None}
    notes = {
        "rows with no target were left out": (~has_target).sum(),
        "rows of weight 0 were left out": (has_target & ~has_weight).sum(),
        "rows of exposure 0 were left out": (has_weight & ~is_used).sum(),
        "unreadable cells were taken as missing": sum(
            repairs[n, "unparsable"] for n in schema.names
        ),
    }
    return Part(
        is_used,
        rows if is_used.all() else rows[is_used],
        y[is_used],
        weights[is_used],
        soft,
        raw_cells,
        Counter(notes),
    )


def _check_teacher_columns(task: Task, names: list[str]) -> None:
    if len(names) not in (0, task.width, task.n_logits):
        order = ", in the order of its classes" if task.n_logits > 1 else ""
        raise InputError(
            f"{opt.teacher_column} names {len(names)} columns, and the target is "
            f"{task.describe()}. It needs {task.n_logits}{order}."
        )
