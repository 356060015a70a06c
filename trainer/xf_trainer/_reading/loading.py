"""From the user's tables to a `Dataset`, with an account of what was done with each column."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

import numpy as np
import pyarrow as pa

from xf_runtime._base import Doubles, Integers, Place
from xf_runtime._cells import learn_marks, without_sentinels
from xf_runtime._features import Verdict
from xf_runtime._schema import Schema
from xf_runtime._tables import (
    Batch,
    ReadOptions,
    Request,
    find_column,
    find_files,
    pandas_types_as_text,
    read_files,
)
from xf_runtime._tasks import Label, infer_positive_index
from xf_trainer._dataset import Dataset
from xf_trainer._decisions import with_decision_rules
from xf_trainer._reading.copies import with_copies_grouped
from xf_trainer._reading.earlier import EarlierModel
from xf_trainer._reading.gathering import gather, require_rows
from xf_trainer._reading.goals import (
    check_offsets,
    check_task_settings,
    class_totals,
    weigh_classes,
)
from xf_trainer._reading.judging import check_features, judge_columns
from xf_trainer._reading.roles import NO_FEATURES, Role, Roles
from xf_trainer._reading.several import infer_several
from xf_trainer._reading.target import infer_task
from xf_trainer._settings import Settings

logger = logging.getLogger(__name__)

Reader = Callable[[Request], Iterable[Batch]]

_ROWS_JOINED = 2**15
_MOST_FOR_TREES = 128


@dataclass(frozen=True)
class Table:
    """The training table, as it passes from reading through the feature steps."""

    name: str
    dataset: Dataset
    verdicts: list[Verdict]
    settings: Settings
    """The user's settings, completed in an update by the earlier model's."""
    earlier: EarlierModel | None = None
    class_totals: Sequence[float] = ()
    raw_cells: Mapping[str, pa.Array] = field(default_factory=dict)
    """The cells of each text or vector column that has no projection yet."""
    keeps_counters: bool = False
    """Whether a running number that helps to predict is kept without asking."""
    information: Doubles = field(default_factory=lambda: np.zeros(0))
    """Each feature's mutual information with the target, once a step has measured it."""
    is_selected_by_labels: bool = False
    """Whether the training rows' labels have decided which features there are."""

    def most_informative(self) -> Integers:
        """Return the sorted indices of as many features as small trees can afford."""
        return np.sort(np.argsort(-self.information, kind="stable")[:_MOST_FOR_TREES])


def file_reader(inputs: Sequence[Place], options: ReadOptions) -> Reader:
    """Return a reader of files, each of which must have the columns of the first."""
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
    targets: Sequence[str],
    settings: Settings,
    classes: tuple[Label, ...] = (),
    *,
    keeps_counters: bool = False,
) -> Table:
    """Read, judge and encode the rows.

    Args:
        classes: the class labels, if the caller has them. Their types and order are kept.
        keeps_counters: whether a running number that helps to predict is kept without asking.
    """
    earlier = None if settings.init_model is None else EarlierModel.read(settings.init_model)
    roles = Roles.asked(targets, settings)
    request = Request(roles.named(*Role), with_others=True)
    batches = list(_in_long_batches(training(earlier.request(request) if earlier else request)))
    header, where = batches[0].table.column_names, batches[0].source.name
    if earlier:
        settings = earlier.with_roles(settings, header, where)
    roles = Roles.asked(targets, settings).found_in(header, where)
    require_rows(sum(len(batch.table) for batch in batches), where)
    batches = [batch for batch in batches if len(batch.table)]
    if earlier:
        settings = earlier.continued(settings, roles)
        schema, verdicts = earlier.grown(batches, roles.targets)
    else:
        schema, verdicts = _new_schema(batches, roles, settings, classes)
    check_features(schema, verdicts, where, settings)
    task = with_decision_rules(schema.task, settings, earlier.card if earlier else None)
    task = replace(task, query=roles.one(Role.QUERY) or "").measuring(settings.metric)
    check_task_settings(task, settings)
    schema = replace(schema, task=task)
    if not earlier:
        schema = _orient_directions(schema)

    request = Request([*schema.names, *roles.named(*NO_FEATURES)])
    validation_batches = list(validation(request)) if validation else []
    dataset, raw_cells = gather(
        schema, batches, validation_batches, roles, settings.on_bad_value, is_update=bool(earlier)
    )
    check_offsets(dataset)
    dataset = with_copies_grouped(dataset)
    if task.is_never_negative and dataset.y[dataset.main_rows].min() < 0:  # in an update
        dataset = dataset.with_task(replace(task, is_never_negative=False))
    totals = class_totals(dataset, earlier.card.provenance.class_totals if earlier else ())
    dataset = weigh_classes(dataset, settings.class_weight, totals)
    return Table(
        where, dataset, verdicts, settings, earlier, totals.tolist(), raw_cells, keeps_counters
    )


def _orient_directions(schema: Schema) -> Schema:
    """Return the schema with directions and slopes turned from the positive class to the second.

    A column stores them for the second class, which need not be the positive one.
    """
    sign = 1 if schema.task.measured_class else -1
    columns = (
        replace(c, direction=sign * c.direction, slope=c.slope and sign * c.slope)
        for c in schema.columns
    )
    return replace(schema, columns=tuple(columns))


def _new_schema(
    batches: list[Batch], roles: Roles, settings: Settings, classes: tuple[Label, ...]
) -> tuple[Schema, list[Verdict]]:
    """Return the schema that the batches suggest, and a verdict on each column.

    Each batch is replaced in the list by one with its missing values marked, and without the
    dropped columns.
    """
    header, where = batches[0].table.column_names, batches[0].source.name
    used = [name for name in header if roles.of(name) != [Role.DROP]]
    exempt = set(roles.named(*NO_FEATURES)) - set(roles.targets)
    sentinels = _sentinels(settings, header, where, [n for n in used if n not in exempt])
    batches[:] = [
        without_sentinels(
            replace(batch, table=pandas_types_as_text(batch.table.select(used))), sentinels
        )
        for batch in batches
    ]
    for _, source_batches in groupby(batches, lambda batch: id(batch.source)):
        learn_marks(list(source_batches), used)

    if settings.per_target:
        task = infer_several(roles.targets, batches, settings, roles.one(Role.WEIGHT))
    else:
        task = infer_task(roles.targets[0], batches, settings, roles.one(Role.WEIGHT))
    task = task.with_parts([replace(part, missing=sentinels[part.target]) for part in task.parts])
    if len(classes) == len(task.classes):
        task = replace(
            task,
            classes=classes,
            positive=infer_positive_index(classes) if len(classes) == 2 else 1,
        )
    names = [name for name in header if name not in roles.named(*NO_FEATURES)]
    verdicts = judge_columns(names, batches, roles, strict=settings.on_bad_value == "error")
    columns = tuple(replace(v.column, missing=sentinels[v.name]) for v in verdicts if v.column)
    return Schema(columns, task, tuple(names)), verdicts


def _in_long_batches(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Yield the batches joined into longer ones.

    A wide table comes in short batches, and each column of each batch costs many calls to Arrow.
    """
    for _, group in groupby(batches, lambda b: (id(b.source), b.first_row // _ROWS_JOINED)):
        yield Batch.joined(list(group))


def _sentinels(
    settings: Settings, header: list[str], where: str, names: list[str]
) -> dict[str, tuple[str, ...]]:
    """Return, for each of `names`, the values that mean missing in that column."""
    given = [str(entry).rpartition("=") for entry in settings.missing]
    pairs = [(name and header[find_column(name, header, where)], value) for name, _, value in given]
    return {name: tuple(value for column, value in pairs if column in ("", name)) for name in names}
