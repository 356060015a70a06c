"""The kind of each column: the one that the user gives, or else one inferred from its values."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from xf_runtime._base import LARGEST_TERM, MAX_FEATURES, MAX_TOTAL_LEVELS, InputError, opt, quoted
from xf_runtime._cells import refuse_first
from xf_runtime._features import KINDS, MeasureEncoder, Verdict, judge
from xf_runtime._schema import Schema
from xf_runtime._tables import Batch
from xf_trainer._reading.roles import DIRECTIONS, FORCED_KINDS, SLOPES, Role, Roles
from xf_trainer._settings import Settings

_FARTHEST = 30  # for a trend's value from its median, in spans of the middle 98% of its values


def judge_columns(
    names: Sequence[str], batches: Sequence[Batch], roles: Roles, *, strict: bool
) -> list[Verdict]:
    verdicts = [_verdict(name, batches, roles.of(name), strict) for name in names]
    if all(verdict.is_id or verdict.is_counter for verdict in verdicts if verdict.column):
        verdicts = [replace(verdict, is_counter=False) for verdict in verdicts]
    if all(verdict.is_id for verdict in verdicts if verdict.column):
        return verdicts  # ids are kept when there is nothing else to learn from
    return [
        Verdict(v.name, None, f"an id; {opt.numeric} keeps it") if v.is_id else v for v in verdicts
    ]


def _verdict(name: str, batches: Sequence[Batch], roles: list[Role], strict: bool) -> Verdict:
    if Role.DROP in roles:
        return Verdict(name, None, str(opt.drop))
    if roles == [Role.SPLIT_GROUP]:  # useless as a feature: scoring meets only new groups
        return Verdict(name, None, f"{opt.split_group}; {opt.categorical} keeps it")
    is_index = name in batches[0].source.stored_index or name.startswith("__index_level_")
    if is_index and not roles:
        return Verdict(name, None, "pandas' index; reset_index() before saving keeps it")
    forced = next(filter(None, map(FORCED_KINDS.get, roles)), None)
    verdict = judge(name, batches, forced, strict=strict)
    if roles:  # a column that the user gave a role is neither an id nor a counter
        verdict = replace(verdict, is_id=False, is_counter=False)
    for role in DIRECTIONS.keys() & roles:
        verdict = _with_direction(verdict, batches, role, strict)
    for role in SLOPES.keys() & roles:
        verdict = _with_slope(verdict, batches, role)
    return verdict


def _with_slope(verdict: Verdict, batches: Sequence[Batch], role: Role) -> Verdict:
    """Return the verdict of a column with a linear path, which is zero at the column's median."""
    column = verdict.column
    encoder = column and KINDS[column.kind](column)
    if not (column and isinstance(encoder, MeasureEncoder)):
        what = f"is a {column.kind}" if column else f"was left out ({verdict.note})"
        raise InputError(
            f"{role.option} takes a number or a date that varies, and column "
            f"{quoted(verdict.name)} {what}."
        )
    values = encoder.values(batches)
    low, origin, high = np.nanquantile(values, [0.01, 0.5, 0.99], method="nearest").tolist()
    if role == Role.TREND:
        reach = min(_FARTHEST * (high - low or np.inf), LARGEST_TERM)
        complaint = (
            f"is far from the other values, and {role.option} would carry it into the prediction. "
            f"Fix it or, if it stands for a gap, name it with {opt.missing}."
        )
        for batch in batches:
            is_far = np.isinf(cells := encoder.values([batch])) | (abs(cells - origin) > reach)
            refuse_first(batch, column.name, is_far, complaint)
    note = f"{verdict.note}; {role.value}" if role.value != column.kind else verdict.note
    return replace(verdict, column=replace(column, origin=origin, slope=SLOPES[role]), note=note)


def _with_direction(
    verdict: Verdict, batches: Sequence[Batch], role: Role, strict: bool
) -> Verdict:
    """Return the verdict of a column that has a monotone constraint, and so must be numeric."""
    name, column = verdict.name, verdict.column
    if column is None or column.levels or column.parts:  # booleans and coded grades are numbers too
        try:
            verdict = judge(name, batches, "number", strict=True)
        except InputError:
            what = column.kind if column else "text"
            raise InputError(
                f"{role.option} takes a number, and column {quoted(name)} is a {what}. Give its "
                "values as numbers, in their order."
            ) from None
    column = verdict.column and replace(verdict.column, direction=DIRECTIONS[role])
    return replace(verdict, column=column, note=f"{verdict.note}; {role.value}")


def check_features(schema: Schema, verdicts: list[Verdict], where: str, settings: Settings) -> None:
    if not schema.columns:
        reasons = "".join(f" {quoted(v.name)}: {v.note}." for v in verdicts[:10])
        raise InputError(f"{where} has no column to learn from, besides the target.{reasons}")
    if (n_levels := sum(len(column.levels) for column in schema.columns)) > MAX_TOTAL_LEVELS:
        largest = max(schema.columns, key=lambda column: len(column.levels))
        raise InputError(
            f"{where} has {n_levels:,} category levels in all, past the limit of "
            f"{MAX_TOTAL_LEVELS:,}. Group the rare ones, or {opt.drop} {quoted(largest.name)}."
        )
    if len(schema.features) > MAX_FEATURES and settings.max_features is None:
        raise InputError(
            f"{where} gives {len(schema.features):,} features, past the limit of "
            f"{MAX_FEATURES:,}. Pass {opt.max_features(200)}, say, to keep the most informative "
            "ones."
        )
