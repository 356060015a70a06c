"""From the user's tables to a `Dataset`, with an account of what was done with each column."""

import logging
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path

import numpy as np
import pyarrow as pa

from xf_runtime._base import Doubles, Encoded, Integers, Place, StorePath, quoted
from xf_runtime._cells import learn_marks, without_sentinels
from xf_runtime._features import Verdict
from xf_runtime._schema import Encoder, Schema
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
from xf_trainer._reading.all_levels import count_levels, with_all_levels
from xf_trainer._reading.copies import copy_keys, with_copies_grouped
from xf_trainer._reading.earlier import EarlierModel
from xf_trainer._reading.gathering import (
    check_large_table_settings,
    gather,
    in_long_batches,
    require_rows,
)
from xf_trainer._reading.goals import (
    check_task_settings,
    class_factors,
    class_totals,
)
from xf_trainer._reading.judging import check_features, judge_columns
from xf_trainer._reading.plausibility import check_offsets, warn_of_outliers
from xf_trainer._reading.roles import NO_FEATURES, Role, Roles
from xf_trainer._reading.several import infer_several
from xf_trainer._reading.spilling import Remainder, sample_keys
from xf_trainer._reading.split_columns import clock_of
from xf_trainer._reading.survey import Reader, survey_table, usable_rows
from xf_trainer._reading.target import infer_task
from xf_trainer._settings import Settings

logger = logging.getLogger(__name__)

_MOST_FOR_TREES = 128


@dataclass(frozen=True)
class Whole:
    """A table that is too large for memory."""

    remainder: Remainder
    read: Reader
    level_counts: Mapping[str, Integers]
    """For each category that was counted, the rows that have each code."""
    folder: Path | None

    def encoded(self, schema: Schema) -> Iterator[Encoded]:
        """Read the columns of `schema` again, and yield the rows that training uses."""
        encoder = Encoder(schema, self.remainder.on_bad_value)
        for batch in usable_rows(self.read, self.remainder.roles, schema.names):
            yield encoder.encode(batch)[0]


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
    inputs: Sequence[str] = ()
    """The table's columns in their order, but for the targets and the weights."""
    whole: Whole | None = None
    """The way to all of the rows, if the dataset is only a sample of them."""
    final_slopes: Mapping[str, float] = field(default_factory=dict)
    """After a split by time, each trend's slope over all the rows, which the refit takes."""

    def most_informative(self) -> Integers:
        """Return the sorted indices of as many features as small trees can afford."""
        return np.sort(np.argsort(-self.information, kind="stable")[:_MOST_FOR_TREES])


@dataclass(frozen=True)
class FileReader:
    """A reader of files, each of which must have the columns of the first."""

    files: Sequence[Place]
    options: ReadOptions

    @property
    def is_repeatable(self) -> bool:
        """Whether a second reading gives the same rows, unlike that of a pipe or a query."""
        return all(
            isinstance(file, StorePath)
            or (isinstance(file, Path) and (file.is_file() or file.is_dir()))
            for file in self.files
        )

    def __call__(self, request: Request) -> Iterator[Batch]:
        names: list[str] = []
        for batch in read_files(self.files[:1], request, self.options):
            names = batch.table.column_names
            yield batch
        seen = set[str]()
        for batch in read_files(self.files[1:], Request(names), self.options):
            seen |= batch.source.stored_index
            if request.with_others and (added := [n for n in batch.source.unread if n not in seen]):
                logger.warning(
                    "%s has columns that the first file lacks, which are left out: %s. To learn "
                    "from them, give every file those columns, even if empty.",
                    batch.source.name,
                    ", ".join(map(quoted, added)),
                )
                seen.update(added)
            yield batch


def file_reader(inputs: Sequence[Place], options: ReadOptions) -> FileReader:
    return FileReader(list(find_files(inputs)), options)


def read_table(
    training: Reader,
    validation: Reader | None,
    targets: Sequence[str],
    settings: Settings,
    classes: tuple[Label, ...] = (),
    *,
    keeps_counters: bool = False,
    folder: Path | None = None,
) -> Table:
    """Read, judge and encode the rows, or a sample of them if they are too many for memory.

    Args:
        classes: the class labels, if the caller has them. Their types and order are kept.
        keeps_counters: whether a running number that helps to predict is kept without asking.
        folder: where a large table's rows may be kept. By default, the temporary folder.
    """
    earlier = None if settings.init_model is None else EarlierModel.read(settings.init_model)
    roles = Roles.asked(targets, settings)
    request = Request(roles.named(*Role), with_others=True)

    def roles_in(batch: Batch) -> Roles:
        nonlocal settings
        header, where = batch.table.column_names, batch.source.name
        settings = earlier.with_roles(settings, header, where) if earlier else settings
        return Roles.asked(targets, settings).found_in(header, where)

    stream = in_long_batches(training(earlier.request(request) if earlier else request))
    is_repeatable = not isinstance(training, FileReader) or training.is_repeatable
    copy_in = None if is_repeatable else folder or Path(tempfile.gettempdir())
    batches, survey = survey_table(stream, roles_in, copy_in)
    roles, where = roles_in(batches[0]), batches[0].source.name
    outputs = roles.named(Role.TARGET, Role.WEIGHT)
    inputs = [name for name in batches[0].table.column_names if name not in outputs]
    require_rows(sum(len(batch.table) for batch in batches), where)
    batches = [batch for batch in batches if len(batch.table)]
    if survey:
        check_large_table_settings(settings, where, survey.n_rows)
    if earlier:
        settings = earlier.continued(settings, roles)
        schema, verdicts = earlier.grown(batches, roles.targets)
    else:
        schema, verdicts = _new_schema(batches, roles, settings, classes)
    level_counts: dict[str, Integers] = {}
    if survey:
        training = survey.again or training
        counts = count_levels(schema, survey, training, roles)
        schema, verdicts, level_counts = with_all_levels(
            schema, verdicts, counts, batches[0].source
        )
    check_features(schema, verdicts, where, settings)
    task = with_decision_rules(schema.task, settings, earlier.card if earlier else None)
    task = replace(task, query=roles.one(Role.QUERY) or "").measuring(settings.metric)
    check_task_settings(task, settings)
    schema = replace(schema, task=task)
    if not earlier:
        schema = _orient_directions(schema)

    request = Request([*schema.names, *roles.named(*NO_FEATURES)])
    validation_batches = list(validation(request)) if validation else []
    time = roles.one(Role.SPLIT_TIME)
    clock = clock_of(time, batches, schema if earlier else None) if time else None
    keys = sample_keys(roles, batches, survey.numbers) if survey else None
    reading = roles, settings.on_bad_value, clock, survey.weights if survey else None
    dataset, raw_cells, is_used = gather(
        schema, batches, validation_batches, *reading, is_update=bool(earlier)
    )
    check_offsets(dataset)
    warn_of_outliers(dataset)
    had_groups, dataset = dataset.groups is not None, with_copies_grouped(dataset)
    if task.is_never_negative and dataset.y[dataset.main_rows].min() < 0:  # in an update
        dataset = dataset.with_task(replace(task, is_never_negative=False))
    totals = class_totals(dataset, earlier.card.provenance.class_totals if earlier else ())
    factors = class_factors(task, settings.class_weight, totals)
    if settings.class_weight is not None:
        dataset = dataset.reweighted(factors[dataset.strata(np.arange(len(dataset)))])
    whole = None
    if survey and keys is not None:
        sampled = survey.numbers[is_used], keys[is_used]
        remainder = Remainder(where, survey.n_rows, *reading[:3], factors, *sampled)
        if dataset.groups is not None and not had_groups:
            keys = copy_keys(schema, dataset.rows[dataset.main_rows])
            remainder = replace(remainder, keys=keys, copies_by=schema)
        whole = Whole(remainder, training, level_counts, folder)
    return Table(
        where,
        dataset,
        verdicts,
        settings,
        earlier,
        totals.tolist(),
        raw_cells,
        keeps_counters,
        inputs=inputs,
        whole=whole,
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


def _sentinels(
    settings: Settings, header: list[str], where: str, names: list[str]
) -> dict[str, tuple[str, ...]]:
    """Return, for each of `names`, the values that mean missing in that column."""
    given = [str(entry).rpartition("=") for entry in settings.missing]
    pairs = [(name and header[find_column(name, header, where)], value) for name, _, value in given]
    return {name: tuple(value for column, value in pairs if column in ("", name)) for name in names}
