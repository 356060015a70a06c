"""From the user's tables to a `Dataset`, with an account of what was done with each column."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

import numpy as np
import pyarrow as pa

from xf_runtime._base import (
    MAX_FEATURES,
    MAX_TOTAL_LEVELS,
    MIN_TRAINING_ROWS,
    Doubles,
    Encoded,
    InputError,
    quoted,
)
from xf_runtime._encoding import (
    CellError,
    Encoder,
    Verdict,
    column_array,
    finite_numbers,
    judge,
    learn_marks,
    naming_the_cell,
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
from xf_trainer._data.dataset import Dataset
from xf_trainer._data.target import describe_target
from xf_trainer._data.teacher_columns import teacher_outputs
from xf_trainer._settings import Settings

logger = logging.getLogger(__name__)

Reader = Callable[[Request], Iterable[Batch]]

_ROWS_JOINED = 2**15


@dataclass(frozen=True)
class Loaded:
    dataset: Dataset
    verdicts: list[Verdict]


def file_reader(inputs: Sequence[Path], options: ReadOptions) -> Reader:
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
) -> Loaded:
    """`classes`, if the caller has them already, keep their types and their order."""
    weight = [] if settings.weight is None else [settings.weight]
    hinted = [
        *weight,
        *settings.teacher_column,
        *settings.drop,
        *settings.categorical,
        *settings.numeric,
    ]
    batches = list(_in_long_batches(training(Request([target, *hinted], with_others=True))))
    header, where = batches[0].table.column_names, batches[0].source.name
    actual = {name: header[find_column(name, header, where)] for name in (target, *hinted)}
    roles = _roles(target, settings, actual)
    target, weight = actual[target], [actual[name] for name in weight]
    taught = [actual[name] for name in settings.teacher_column]
    _require_rows(sum(len(batch.table) for batch in batches), where)
    used = [name for name in header if roles.get(name) != "--drop"]
    sentinels = _sentinels(
        settings, header, where, [name for name in used if name not in weight + taught]
    )
    batches = [_prepared(batch, used, sentinels) for batch in batches if len(batch.table)]
    for _, own in groupby(batches, lambda batch: id(batch.source)):
        learn_marks(list(own), used)

    described = describe_target(target, batches, settings.task, *weight)
    described = replace(described, missing=sentinels[target])
    if len(classes) == len(described.classes):
        described = replace(described, classes=classes)
    names = [name for name in header if name not in (target, *weight, *taught)]
    verdicts = _judge_all(names, batches, roles, settings)
    columns = tuple(replace(v.column, missing=sentinels[v.name]) for v in verdicts if v.column)
    schema = Schema(columns, described, tuple(names))
    _check_features(schema, verdicts, where, settings)

    encoder = Encoder(schema, settings.on_bad_value)
    held = (
        list(validation(Request([*schema.names, target, *weight, *taught]))) if validation else []
    )
    return Loaded(_encode(schema, encoder, batches, held, weight, taught), verdicts)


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


def _roles(target: str, settings: Settings, actual: dict[str, str]) -> dict[str, str]:
    roles: dict[str, str] = {}
    for flag, names in {
        "--target": [target],
        "--weight": [] if settings.weight is None else [settings.weight],
        "--teacher-column": settings.teacher_column,
        "--drop": settings.drop,
        "--categorical": settings.categorical,
        "--numeric": settings.numeric,
    }.items():
        for name in names:
            if (other := roles.setdefault(actual[name], flag)) != flag:
                raise InputError(f"Column {quoted(name)} is named by both {other} and {flag}.")
    return roles


def _require_rows(n_rows: int, where: str, which: str = "") -> None:
    if n_rows < MIN_TRAINING_ROWS:
        raise InputError(
            f"{where} has too few rows{which} to train on: {n_rows}, and at least "
            f"{MIN_TRAINING_ROWS} are needed."
        )


def _judge_all(
    names: Sequence[str], batches: Sequence[Batch], roles: dict[str, str], settings: Settings
) -> list[Verdict]:
    kinds: dict[str | None, str] = {"--categorical": "category", "--numeric": "number"}
    strict = settings.on_bad_value == "error"

    def verdict(name: str) -> Verdict:
        if roles.get(name) == "--drop":
            return Verdict(name, None, "--drop")
        is_index = name in batches[0].source.stored_index or name.startswith("__index_level_")
        if is_index and name not in roles:
            return Verdict(name, None, "pandas' index; reset_index() before saving keeps it")
        return judge(name, batches, kinds.get(roles.get(name)), strict=strict)

    verdicts = list(map(verdict, names))
    if all(verdict.is_id for verdict in verdicts if verdict.column):
        return verdicts  # a count from 1 that is all there is to learn from is no id
    return [Verdict(v.name, None, "an id; --numeric keeps it") if v.is_id else v for v in verdicts]


def _check_features(
    schema: Schema, verdicts: list[Verdict], where: str, settings: Settings
) -> None:
    if not schema.columns:
        reasons = "".join(f" {quoted(v.name)}: {v.note}." for v in verdicts[:10])
        raise InputError(f"{where} has no column to learn from, besides the target.{reasons}")
    if (n_levels := sum(len(column.levels) for column in schema.columns)) > MAX_TOTAL_LEVELS:
        largest = max(schema.columns, key=lambda column: len(column.levels))
        raise InputError(
            f"{where} has {n_levels:,} category levels in all, past the limit of "
            f"{MAX_TOTAL_LEVELS:,}. Group the rare ones, or --drop {quoted(largest.name)}."
        )
    if len(schema.features) > MAX_FEATURES and settings.max_features is None:
        raise InputError(
            f"{where} gives {len(schema.features):,} features, past the limit of {MAX_FEATURES:,}. "
            "Pass --max-features 200, say, to keep the most informative ones."
        )


def _encode(
    schema: Schema,
    encoder: Encoder,
    training: list[Batch],
    held: list[Batch],
    weight: list[str],
    taught: list[str],
) -> Dataset:
    """Empties the lists as it goes, so that the raw table and its encoding never coexist whole."""
    size = sum(len(batch.table) for batch in training + held)
    rows = Encoded(
        np.empty((size, schema.n_numbers), np.float32),
        np.empty((size, len(schema.categorical)), np.int32),
    )
    truth, weights, ends = np.empty(size), np.empty(size), [0]
    given: list[Doubles] = []
    for batches in filter(None, (training, held)):
        where, end = batches[0].source.name, ends[-1]
        counts: Counter[str] = Counter()
        while batches:
            batch = batches.pop(0)
            encoded, repairs = encoder.encode(batch)
            values = encoder.encode_target(batch) - schema.target.origin
            has_target = ~np.isnan(values)
            row_weights = _weights(batch, weight[0], has_target) if weight else np.ones(len(values))
            used = has_target & (row_weights > 0)
            place = slice(end, end := end + int(used.sum()))
            rows.numbers[place], rows.codes[place] = encoded.numbers[used], encoded.codes[used]
            truth[place], weights[place] = values[used], row_weights[used]
            given += [teacher_outputs(batch, taught, schema.target, used)] if taught else []
            counts["rows with no target were left out"] += int((~has_target).sum())
            counts["rows of weight 0 were left out"] += int((has_target & ~used).sum())
            counts["unreadable cells were taken as missing"] += sum(
                count for (_, repair), count in repairs.items() if repair == "unparsable"
            )
            pa.default_memory_pool().release_unused()
        for what, count in (+counts).items():
            logger.warning("%s: %s %s.", where, f"{count:,}", what)
        if len(ends) == 1:
            which = " with a target" + " and a weight above zero" * bool(weight)
            _require_variety(schema, truth[:end], which)
            _require_rows(end, where, which)
        elif end == ends[-1]:
            raise InputError(f"{where} has no rows with a target to validate on.")
        ends.append(end)
    n_rows = ends[-1]
    scaled = (weights[:n_rows] / weights[: ends[1]].mean()).clip(1e-12, 1e12).astype(np.float32)
    outputs = np.concatenate(given) if given else None
    return Dataset(schema, rows[:n_rows], truth[:n_rows], scaled, n_rows - ends[1], outputs)


def _require_variety(schema: Schema, truth: Doubles, which: str) -> None:
    if len(truth) and truth.min() == truth.max():
        raise InputError(
            f"The target {quoted(schema.target.name)} has only one class or value among the rows"
            f"{which}. There is nothing to learn."
        )


def _weights(batch: Batch, name: str, has_target: np.ndarray) -> Doubles:
    weights = finite_numbers(batch, name)
    if (unusable := has_target & ~(weights >= 0)).any():
        with naming_the_cell(batch, name, column_array(batch, name)):
            raise CellError(int(unusable.argmax()), "is not a weight. Give a number, 0 or more.")
    return weights
