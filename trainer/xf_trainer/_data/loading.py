"""From the user's tables to a `Dataset`, with an account of what was done with each column."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from xf_runtime._base import Place
from xf_runtime._encoding import (
    Verdict,
    learn_marks,
    plain_positive,
    without_sentinels,
)
from xf_runtime._format import Label, Schema
from xf_runtime._tables import (
    Batch,
    ReadOptions,
    Request,
    find_column,
    find_files,
    read_files,
    spelled_out,
)
from xf_trainer._data.counters import settle_counters
from xf_trainer._data.crossing import grow_crosses
from xf_trainer._data.dataset import Dataset
from xf_trainer._data.earlier import EarlierModel
from xf_trainer._data.gathering import gather, require_rows
from xf_trainer._data.goals import class_totals, weigh_classes, with_goals
from xf_trainer._data.judging import check_features, judge_columns
from xf_trainer._data.rare_levels import pool_rare_levels
from xf_trainer._data.roles import Roles
from xf_trainer._data.target import describe_target
from xf_trainer._data.text_features import project_texts
from xf_trainer._settings import Settings

logger = logging.getLogger(__name__)

Reader = Callable[[Request], Iterable[Batch]]

_ROWS_JOINED = 2**15


@dataclass(frozen=True)
class Loaded:
    dataset: Dataset
    verdicts: list[Verdict]
    settings: Settings
    """As they were given or, in an update, with what the earlier model settles."""
    earlier: EarlierModel | None = None
    class_totals: Sequence[float] = ()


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


def load(
    training: Reader,
    validation: Reader | None,
    target: str,
    settings: Settings,
    classes: tuple[Label, ...] = (),
    *,
    keeps_counters: bool = False,
) -> Loaded:
    """Read, judge and encode the rows.

    Args:
        classes: if the caller has them already, they keep their types and their order.
        keeps_counters: whether a running number that helps to predict is kept without asking.
    """
    earlier = None if settings.init_model is None else EarlierModel.read(settings.init_model)
    roles = Roles.asked(target, settings)
    request = Request(roles.named(*roles.columns), with_others=True)
    batches = list(_in_long_batches(training(earlier.request(request) if earlier else request)))
    header, where = batches[0].table.column_names, batches[0].source.name
    settings = earlier.with_roles(settings, header, where) if earlier else settings
    roles = Roles.asked(target, settings).found_in(header, where)
    require_rows(sum(len(batch.table) for batch in batches), where)
    batches = [batch for batch in batches if len(batch.table)]
    if earlier:
        settings = earlier.continued(settings, roles)
        schema, verdicts = earlier.grown(batches, roles.target, settings)
    else:
        schema, verdicts = _new_schema(batches, roles, settings, classes)
    check_features(schema, verdicts, where, settings)
    schema = replace(schema, target=with_goals(schema, settings))
    schema = schema if earlier else _toward_the_positive_class(schema)

    held = list(validation(Request([*schema.names, *roles.not_features]))) if validation else []
    gathered = gather(schema, batches, held, roles, settings.on_bad_value, is_update=bool(earlier))
    dataset, verdicts = pool_rare_levels(
        gathered.dataset, verdicts, earlier.card.schema if earlier else None
    )
    check_features(dataset.schema, verdicts, where, settings)
    totals = class_totals(dataset, earlier.card.provenance.class_totals if earlier else ())
    dataset = weigh_classes(dataset, settings.class_weight, totals)
    if earlier:
        dataset = grow_crosses(_never_negative_if_still_so(dataset))
    else:
        dataset = project_texts(dataset, gathered.texts, settings.seed)
        dataset, verdicts = settle_counters(
            dataset, verdicts, settings.seed, may_keep=keeps_counters
        )
    return Loaded(dataset, verdicts, settings, earlier, totals.tolist())


def _toward_the_positive_class(schema: Schema) -> Schema:
    """A column's direction is that of the second class, which need not be the positive one."""
    sign = 1 if schema.target.measured_class else -1
    columns = (replace(column, direction=sign * column.direction) for column in schema.columns)
    return replace(schema, columns=tuple(columns))


def _never_negative_if_still_so(dataset: Dataset) -> Dataset:
    target = dataset.schema.target
    if target.is_never_negative and dataset.truth[dataset.own_rows].min() < 0:
        target = replace(target, is_never_negative=False)
    return replace(dataset, schema=replace(dataset.schema, target=target))


def _new_schema(
    batches: list[Batch], roles: Roles, settings: Settings, classes: tuple[Label, ...]
) -> tuple[Schema, list[Verdict]]:
    """Replaces each batch by one with its gaps marked, and without the columns that are dropped."""
    header, where = batches[0].table.column_names, batches[0].source.name
    used = [name for name in header if roles.flags(name) != ["--drop"]]
    as_they_are = roles.named("--weight", "--teacher-column")
    sentinels = _sentinels(settings, header, where, [n for n in used if n not in as_they_are])
    batches[:] = [_prepared(batch, used, sentinels) for batch in batches]
    for _, own in groupby(batches, lambda batch: id(batch.source)):
        learn_marks(list(own), used)

    target = describe_target(roles.target, batches, settings, roles.one("--weight"))
    target = replace(target, missing=sentinels[roles.target])
    if len(classes) == len(target.classes):
        target = replace(
            target, classes=classes, positive=plain_positive(classes) if len(classes) == 2 else 1
        )
    names = [name for name in header if name not in roles.not_features]
    verdicts = judge_columns(names, batches, roles, strict=settings.on_bad_value == "error")
    columns = tuple(replace(v.column, missing=sentinels[v.name]) for v in verdicts if v.column)
    return Schema(columns, target, tuple(names)), verdicts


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
