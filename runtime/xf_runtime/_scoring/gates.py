"""Limits on the rows that were scored, checked against their report."""

from dataclasses import dataclass
from typing import Any

from xf_runtime._base import InputError, quoted

Report = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Gates:
    max_unseen: float | None = None
    max_drift: float | None = None
    min_rows: int | None = None

    def __post_init__(self) -> None:
        for name, limit in vars(self).items():
            if limit is not None and not limit >= 0:  # a NaN would pass everything
                raise InputError(f"{name} must be 0 or more; got {limit!r}.")

    def __bool__(self) -> bool:
        return any(limit is not None for limit in vars(self).values())

    def violations(self, report: Report) -> list[str]:
        found = []
        if self.min_rows is not None and report["rows"] < self.min_rows:
            found.append(
                f"there are {report['rows']:,} rows, fewer than --min-rows {self.min_rows}"
            )
        elif not report["rows"] and self and self.min_rows is None:
            found.append("there are no rows to judge. --min-rows 0 accepts that")
        drifts = {
            f"column {quoted(name)}": column.get("gap_drift", column["drift"])
            for name, column in report["columns"].items()
        } | {"the predictions": report["prediction_drift"]}
        for name, column in report["columns"].items():
            share = column["unseen"] / max(report["rows"], 1)
            if self.max_unseen is not None and share > self.max_unseen:
                found.append(
                    f"column {quoted(name)}: an unseen level is in {share:.2%} of rows, past "
                    f"--max-unseen {self.max_unseen:g}"
                )
        for subject, drift in drifts.items():
            if self.max_drift is not None and drift > self.max_drift:
                found.append(
                    f"{subject}: drift (PSI) is {drift:.3g}, past --max-drift {self.max_drift:g}"
                )
        return found
