"""The kind of each column: the one that the user gives, or else one inferred from its values."""

from collections.abc import Sequence
from dataclasses import replace

from xf_runtime._base import MAX_FEATURES, MAX_TOTAL_LEVELS, InputError, opt, quoted
from xf_runtime._features import Verdict, judge
from xf_runtime._schema import Schema
from xf_runtime._tables import Batch
from xf_trainer._reading.roles import DIRECTIONS, FORCED_KINDS, Role, Roles
from xf_trainer._settings import Settings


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
        return _with_direction(verdict, batches, role, strict)
    return verdict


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
