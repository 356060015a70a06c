"""From the user's tables to a `Dataset`, with an account of what was done with each column."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

import numpy as np
import pyarrow as pa

from xf_runtime._base import Doubles, Place
from xf_runtime._cells import learn_marks, without_sentinels
from xf_runtime._features import Verdict
from xf_runtime._schema import Schema
from xf_runtime._tables import (
    Batch,
    ReadOptions,
    Request,
    find_column,
    find_files,
    read_files,
    spelled_out,
)
from xf_runtime._tasks import Label, plain_positive
from xf_trainer._dataset import Dataset
from xf_trainer._decisions import with_decision_rule
from xf_trainer._reading.earlier import EarlierModel
from xf_trainer._reading.gathering import gather, require_rows
from xf_trainer._reading.goals import check_aims, class_totals, weigh_classes
from xf_trainer._reading.judging import check_features, judge_columns
from xf_trainer._reading.roles import NO_FEATURES, Role, Roles
from xf_trainer._reading.target import infer_task
from xf_trainer._settings import Settings

logger = logging.getLogger(__name__)

Reader = Callable[[Request], Iterable[Batch]]

_ROWS_JOINED = 2**15


@dataclass(frozen=True)
class Table:
    """The training table on its way from reading, through the steps that settle its features."""

    name: str
    dataset: Dataset
    verdicts: list[Verdict]
    settings: Settings
    """As they were given or, in an update, with what the earlier model settles."""
    earlier: EarlierModel | None = None
    class_totals: Sequence[float] = ()
    words: Mapping[str, pa.Array] = field(default_factory=dict)
    """Those of each text column that has yet to be given a projection."""
    keeps_counters: bool = False
    """Whether a running number that helps to predict is kept without asking."""
    information: Doubles = field(default_factory=lambda: np.zeros(0))
    """Each feature's mutual information with the target, once a step has measured it."""
    is_selected_by_labels: bool = False
    """Whether the training rows' labels have decided which features there are."""


def file_reader(inputs: Sequence[Place], options: ReadOptions) -> Reader:
    """The first file settles the columns, and the others must have them too."""
    first, *others = find_files(inputs)

    def read(request: Request) -> Iterable[Batch]:
        names: list[str] = []
        for batch in read_files([first], request, options):
            names = batch.table.column_names
            yield batch
        yield from read_files(others, Request(names), options)

    return read


def read_table(
    training: Reader,
    validation: Reader | None,
    target: str,
    settings: Settings,
    classes: tuple[Label, ...] = (),
    *,
    keeps_counters: bool = False,
) -> Table:
    """Read, judge and encode the rows.

    Args:
        classes: if the caller has them already, they keep their types and their order.
        keeps_counters: whether a running number that helps to predict is kept without asking.
    """
    earlier = None if settings.init_model is None else EarlierModel.read(settings.init_model)
    roles = Roles.asked(target, settings)
    request = Request(roles.named(*Role), with_others=True)
    batches = list(_in_long_batches(training(earlier.request(request) if earlier else request)))
    header, where = batches[0].table.column_names, batches[0].source.name
    settings = earlier.with_roles(settings, header, where) if earlier else settings
    roles = Roles.asked(target, settings).found_in(header, where)
    require_rows(sum(len(batch.table) for batch in batches), where)
    batches = [batch for batch in batches if len(batch.table)]
    if earlier:
        settings = earlier.continued(settings, roles)
        schema, verdicts = earlier.grown(batches, roles.target)
    else:
        schema, verdicts = _new_schema(batches, roles, settings, classes)
    check_features(schema, verdicts, where, settings)
    task = with_decision_rule(schema.task, settings, earlier.card if earlier else None)
    check_aims(task, settings)
    schema = replace(schema, task=task)
    schema = schema if earlier else _toward_the_positive_class(schema)

    request = Request([*schema.names, *roles.named(*NO_FEATURES)])
    held = list(validation(request)) if validation else []
    dataset, words = gather(
        schema, batches, held, roles, settings.on_bad_value, is_update=bool(earlier)
    )
    if task.is_never_negative and dataset.y[dataset.main_rows].min() < 0:  # in an update
        dataset = dataset.with_task(replace(task, is_never_negative=False))
    totals = class_totals(dataset, earlier.card.provenance.class_totals if earlier else ())
    dataset = weigh_classes(dataset, settings.class_weight, totals)
    return Table(
        where, dataset, verdicts, settings, earlier, totals.tolist(), words, keeps_counters
    )


def _toward_the_positive_class(schema: Schema) -> Schema:
    """A column's direction is that of the second class, which need not be the positive one."""
    sign = 1 if schema.task.measured_class else -1
    columns = (replace(column, direction=sign * column.direction) for column in schema.columns)
    return replace(schema, columns=tuple(columns))


def _new_schema(
    batches: list[Batch], roles: Roles, settings: Settings, classes: tuple[Label, ...]
) -> tuple[Schema, list[Verdict]]:
    """Replaces each batch by one with its gaps marked, and without the columns that are dropped."""
    header, where = batches[0].table.column_names, batches[0].source.name
    used = [name for name in header if roles.of(name) != [Role.DROP]]
    as_they_are = set(roles.named(*NO_FEATURES)) - {roles.target}
    sentinels = _sentinels(settings, header, where, [n for n in used if n not in as_they_are])
    batches[:] = [_prepared(batch, used, sentinels) for batch in batches]
    for _, own in groupby(batches, lambda batch: id(batch.source)):
        learn_marks(list(own), used)

    task = infer_task(roles.target, batches, settings, roles.one(Role.WEIGHT))
    task = replace(task, missing=sentinels[roles.target])
    if len(classes) == len(task.classes):
        task = replace(
            task, classes=classes, positive=plain_positive(classes) if len(classes) == 2 else 1
        )
    names = [name for name in header if name not in roles.named(*NO_FEATURES)]
    verdicts = judge_columns(names, batches, roles, strict=settings.on_bad_value == "error")
    columns = tuple(replace(v.column, missing=sentinels[v.name]) for v in verdicts if v.column)
    return Schema(columns, task, tuple(names)), verdicts


def _in_long_batches(batches: Iterable[Batch]) -> Iterator[Batch]:
    """A wide table comes in short batches, and each column of each costs many calls to Arrow."""
    for _, own in groupby(batches, lambda b: (id(b.source), b.first_row // _ROWS_JOINED)):
        yield Batch.joined(list(own))


def _sentinels(
    settings: Settings, header: list[str], where: str, names: list[str]
) -> dict[str, tuple[str, ...]]:
    """For each of `names`, the values that stand for a gap in it."""
    given = [str(entry).rpartition("=") for entry in settings.missing]
    pairs = [(name and header[find_column(name, header, where)], value) for name, _, value in given]
    return {name: tuple(value for own, value in pairs if own in ("", name)) for name in names}


def _prepared(batch: Batch, used: list[str], sentinels: dict[str, tuple[str, ...]]) -> Batch:
    return without_sentinels(replace(batch, table=spelled_out(batch.table.select(used))), sentinels)
