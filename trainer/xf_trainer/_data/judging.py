"""What each column is taken as: what the user says it is, or else what it looks like."""

from collections.abc import Sequence
from dataclasses import replace

from xf_runtime._base import MAX_FEATURES, MAX_TOTAL_LEVELS, InputError, quoted
from xf_runtime._encoding import Verdict, judge
from xf_runtime._format import Schema
from xf_runtime._tables import Batch
from xf_trainer._data.roles import Roles
from xf_trainer._settings import Settings

_FORCED = {
    "--categorical": "category",
    "--numeric": "number",
    "--text": "text",
    "--exposure": "exposure",
}
_DIRECTIONS = {"--increasing": 1, "--decreasing": -1}


def judge_columns(
    names: Sequence[str], batches: Sequence[Batch], roles: Roles, *, strict: bool
) -> list[Verdict]:
    verdicts = [_verdict(name, batches, roles.flags(name), strict) for name in names]
    if all(verdict.is_id for verdict in verdicts if verdict.column):
        return verdicts  # a count from 1 that is all there is to learn from is no id
    return [Verdict(v.name, None, "an id; --numeric keeps it") if v.is_id else v for v in verdicts]


def _verdict(name: str, batches: Sequence[Batch], flags: list[str], strict: bool) -> Verdict:
    if "--drop" in flags:
        return Verdict(name, None, "--drop")
    if flags == ["--split-group"]:  # the groups to be scored are new ones
        return Verdict(name, None, "--split-group; --categorical keeps it")
    is_index = name in batches[0].source.stored_index or name.startswith("__index_level_")
    if is_index and not flags:
        return Verdict(name, None, "pandas' index; reset_index() before saving keeps it")
    forced = next(filter(None, map(_FORCED.get, flags)), None)
    verdict = judge(name, batches, forced, strict=strict)
    if flags:  # the option says what it is for
        verdict = replace(verdict, is_id=False, is_counter=False)
    for flag in _DIRECTIONS.keys() & flags:
        return _directed(verdict, batches, flag, strict)
    return verdict


def _directed(verdict: Verdict, batches: Sequence[Batch], flag: str, strict: bool) -> Verdict:
    name, column = verdict.name, verdict.column
    if column is None or column.levels or column.parts:  # booleans and coded grades are numbers too
        try:
            verdict = judge(name, batches, "number", strict=True)
        except InputError:
            what = column.kind if column else "text"
            raise InputError(
                f"{flag} takes a number, and column {quoted(name)} is a {what}. Give its values "
                "as numbers, in their order."
            ) from None
    column = verdict.column and replace(verdict.column, direction=_DIRECTIONS[flag])
    return replace(verdict, column=column, note=f"{verdict.note}; {flag[2:]}")


def check_features(schema: Schema, verdicts: list[Verdict], where: str, settings: Settings) -> None:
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
