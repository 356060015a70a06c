"""Encoding the rows that can be learned from, with their targets and weights."""

import logging
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from xf_runtime._base import MIN_TRAINING_ROWS, Doubles, Encoded, InputError, quoted
from xf_runtime._encoding import (
    Encoder,
    as_words,
    check_direction,
    check_for_loss,
    column_array,
    given_outputs,
    given_weights,
)
from xf_runtime._format import Schema
from xf_runtime._tables import Batch
from xf_trainer._data.dataset import Dataset
from xf_trainer._data.roles import Roles
from xf_trainer._data.split_columns import groups_of, times_of

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Gathered:
    dataset: Dataset
    texts: dict[str, pa.Array]
    """The words of each text column that has yet to be given a projection."""


def require_rows(n_rows: int, where: str, which: str = "") -> None:
    if n_rows < MIN_TRAINING_ROWS:
        raise InputError(
            f"{where} has too few rows{which} to train on: {n_rows}, and at least "
            f"{MIN_TRAINING_ROWS} are needed."
        )


def gather(
    schema: Schema,
    training: list[Batch],
    held: list[Batch],
    roles: Roles,
    on_bad_value: str,
    *,
    is_update: bool,
) -> Gathered:
    """Empties the lists as it goes, so that the raw table and its encoding never coexist whole."""
    encoder, size = (
        Encoder(schema, on_bad_value),
        sum(len(batch.table) for batch in training + held),
    )
    rows = Encoded(
        np.empty((size, schema.n_numbers), np.float32),
        np.empty((size, schema.n_categories), np.int32),
    )
    truth, weights, ends, is_used = np.empty(size), np.empty(size), [0], []
    weight, taught = roles.one("--weight"), roles.named("--teacher-column")
    times = (
        times_of(name, training, schema if is_update else None)
        if (name := roles.one("--split-time"))
        else None
    )
    groups = groups_of(name, training) if (name := roles.one("--split-group")) else None
    given: list[Doubles] = []
    texts: dict[str, list[pa.Array]] = {
        c.name: [] for c in schema.columns if c.kind == "text" and not c.projection
    }
    for batches in filter(None, (training, held)):
        where, end = batches[0].source.name, ends[-1]
        counts: Counter[str] = Counter()
        while batches:
            batch = batches.pop(0)
            encoded, repairs = encoder.encode(batch)
            values = encoder.encode_target(batch) - schema.target.origin
            has_target = ~np.isnan(values)
            row_weights = (
                given_weights(batch, weight, has_target) if weight else np.ones(len(values))
            )
            counted = has_target & (row_weights > 0)
            is_exposed = schema.exposed(np.ones((len(values), 1)), encoded)[:, 0] > 0
            check_for_loss(batch, schema.target, np.where(counted, values, np.nan), is_exposed)
            is_used.append(used := counted & is_exposed)
            place = slice(end, end := end + int(used.sum()))
            rows.numbers[place], rows.codes[place] = encoded.numbers[used], encoded.codes[used]
            truth[place], weights[place] = values[used], row_weights[used]
            given += [given_outputs(taught, schema.target, batch, used)] if taught else []
            for text, own in texts.items():
                own.append(as_words(column_array(encoder.prepared(batch), text).filter(used)))
            counts["rows with no target were left out"] += int((~has_target).sum())
            counts["rows of weight 0 were left out"] += int((has_target & ~counted).sum())
            counts["rows of exposure 0 were left out"] += int((counted & ~used).sum())
            counts["unreadable cells were taken as missing"] += sum(
                count for (_, repair), count in repairs.items() if repair == "unparsable"
            )
            pa.default_memory_pool().release_unused()
        for what, count in (+counts).items():
            logger.warning("%s: %s %s.", where, f"{count:,}", what)
        if len(ends) == 1:
            which = " with a target" + " and a weight above zero" * bool(weight)
            if not is_update:  # whose rows may happen to be all of one class
                _require_variety(schema, truth[:end], which)
            require_rows(end, where, which)
            kept = np.concatenate(is_used)
            times = None if times is None else times[kept]
            groups = None if groups is None else groups[kept]
        elif end == ends[-1]:
            raise InputError(f"{where} has no rows with a target to validate on.")
        ends.append(end)
    n_rows = ends[-1]
    dataset = Dataset(
        schema,
        rows[:n_rows],
        truth[:n_rows],
        (weights[:n_rows] / weights[: ends[1]].mean()).clip(1e-12, 1e12).astype(np.float32),
        n_given_for_validation=n_rows - ends[1],
        teacher_outputs=np.concatenate(given) if given else None,
        times=times,
        groups=groups,
    )
    if dataset.teacher_outputs is not None:
        check_direction(taught[0], schema.target, dataset.truth, dataset.teacher_outputs)
    words = {
        name: pa.concat_arrays([a.cast(pa.large_string()) for a in own])
        for name, own in texts.items()
    }
    return Gathered(dataset.per_exposure(), words)


def _require_variety(schema: Schema, truth: Doubles, which: str) -> None:
    if len(truth) and truth.min() == truth.max():
        raise InputError(
            f"The target {quoted(schema.target.name)} has only one class or value among the rows"
            f"{which}. There is nothing to learn."
        )
