"""Limits on the rows that were scored, checked against their report."""

import logging
import math
import numbers
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from xf_runtime._base import InputError, Option, opt, quoted, worded
from xf_runtime._schema import Schema
from xf_runtime._tables import find_column

logger = logging.getLogger(__name__)

Report = dict[str, Any]
GivenLimits = float | str | Sequence[float | str] | Mapping[str | None, float] | None
"""A number, [COL=]NUMBER, a list of those, or a mapping in which None is every other column."""


@dataclass(frozen=True)
class Limits:
    """One option's limits: for named columns, and for all else."""

    option: Option
    overall: float | None = None
    by_column: Mapping[str, float] = field(default_factory=dict)

    @classmethod
    def read(cls, option: Option, given: GivenLimits, schema: Schema, most: float) -> "Limits":
        if isinstance(given, Mapping):
            pairs = list(given.items())
        else:
            items = [given] if isinstance(given, str | numbers.Real) else given or ()
            pairs = [str(item).rpartition("=")[::2] for item in items]  # type: ignore[misc, union-attr]
        limits: dict[str | None, float] = {}
        # A column that this model left out may be named, so that a job outlives a retraining.
        known = list(dict.fromkeys([*schema.names, *schema.table_columns]))
        for name, value in pairs:
            key = None
            if name:
                subject = f"{option} names a column of the training table"
                key = known[find_column(name, known, subject)]
            if key is not None and key not in schema.names:
                message = "%s limits nothing in %s, which the model left out."
                logger.warning(message, worded(str(option)), quoted(key))
            limit = _limit(option, value, most)
            if limits.setdefault(key, limit) != limit:
                subject = "every column" if key is None else f"column {quoted(key)}"
                raise InputError(f"{option} gives two limits for {subject}. Keep one.")
        return cls(option, limits.pop(None, None), {str(k): v for k, v in limits.items()})

    def __bool__(self) -> bool:
        return self.overall is not None or bool(self.by_column)

    def on(self, columns: Sequence[str]) -> float:
        """Return the limit on a feature that is made of these columns: the loosest of theirs."""
        limits = (self.by_column.get(name, self.overall) for name in columns)
        return max((limit for limit in limits if limit is not None), default=math.inf)


def _limit(option: Option, value: object, most: float) -> float:
    with suppress(ValueError):
        limit = float(str(value))
        if math.isfinite(limit) and 0 <= limit <= most:  # a limit of NaN would never be exceeded
            return limit
    wanted = "0 or more" if most == math.inf else f"from 0 to {most:g}"
    raise InputError(f"{option} takes a finite number, {wanted}, or COLUMN=NUMBER; got {value!r}.")


@dataclass(frozen=True, kw_only=True)
class Gates:
    max_unseen: GivenLimits = None
    max_drift: GivenLimits = None
    min_rows: int | None = None

    def for_model(self, schema: Schema) -> "ModelGates":
        """Check the limits, and find the columns that they name."""
        if self.min_rows is not None and not self.min_rows >= 0:
            raise InputError(f"{opt.min_rows} must be 0 or more; got {self.min_rows!r}.")
        return ModelGates(
            Limits.read(opt.max_unseen, self.max_unseen, schema, 1),
            Limits.read(opt.max_drift, self.max_drift, schema, math.inf),
            self.min_rows,
        )


@dataclass(frozen=True)
class ModelGates:
    unseen: Limits
    drift: Limits
    min_rows: int | None

    def __bool__(self) -> bool:
        return bool(self.unseen or self.drift) or self.min_rows is not None

    def violations(self, report: Report) -> list[str]:
        messages = []
        n_rows = report["rows"]
        if self.min_rows is not None and n_rows < self.min_rows:
            messages.append(f"there are {n_rows:,} rows, fewer than --min-rows {self.min_rows}")
        elif not n_rows and self and self.min_rows is None:
            messages.append("there are no rows to judge. --min-rows 0 accepts that")
        subjects = list(_subjects(report))
        for subject, columns, counts in subjects:
            limit = self.unseen.on(columns)
            if counts.get("excess_unseen", 0) > limit:
                share, usual = counts["unseen"] / n_rows, counts["usual_unseen"]
                beside = f", where {usual:.2%} is usual" if usual else ""
                messages.append(
                    f"{subject}: an unseen level is in {share:.2%} of rows{beside}, past "
                    f"--max-unseen {limit:g}"
                )
        drifts = [
            (subject, counts.get("gap_drift", counts["drift"]), self.drift.on(columns))
            for subject, columns, counts in subjects
        ]
        for target, drift in (targets := report["prediction_drift_by_target"]).items():
            which = f" of {quoted(target)}" if len(targets) > 1 else ""
            drifts.append((f"the predictions{which}", drift, self.drift.on([""])))
        return messages + [
            f"{subject}: drift (PSI) is {drift:.3g}, past --max-drift {limit:g}"
            for subject, drift, limit in drifts
            if drift > limit
        ]


def _subjects(report: Report) -> Iterator[tuple[str, Sequence[str], dict[str, Any]]]:
    """Yield each column and each generated feature: its name, its columns and its counts."""
    for name, column in report["columns"].items():
        yield f"column {quoted(name)}", [name], column
        for feature, counts in column.get("generated", {}).items():
            if counts["columns"][0] == name and len(counts["columns"]) > 1:
                parents = " and ".join(map(quoted, counts["columns"]))
                yield f"{quoted(feature)}, made of columns {parents}", counts["columns"], counts
