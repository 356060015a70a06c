"""How to score, as `Predictor`, `xf-score` and Spark are all told."""

import numbers
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from xf_runtime._backends import BACKEND_CHOICES, SCORING_PRECISIONS
from xf_runtime._base import InputError, quoted, require_choice
from xf_runtime._encoding import ON_BAD_VALUE
from xf_runtime._format import Target
from xf_runtime._tables import ReadOptions


@dataclass(frozen=True, kw_only=True)
class ScoringOptions:
    backend: str = "auto"
    precision: str | None = None
    threads: int | None = None
    device_index: int = 0
    use_gpu: bool = True
    """Whether "auto" may take one."""
    on_bad_value: str = "error"
    threshold: float | None = None
    reading: ReadOptions = field(default_factory=ReadOptions)

    def __post_init__(self) -> None:
        require_choice("backend", self.backend, BACKEND_CHOICES)
        require_choice("on_bad_value", self.on_bad_value, ON_BAD_VALUE)
        if self.precision is not None:
            require_choice("precision", self.precision, SCORING_PRECISIONS)
        if self.threshold is not None and not (
            isinstance(self.threshold, numbers.Real) and 0 <= self.threshold <= 1
        ):
            raise InputError(f"--threshold must be a number from 0 to 1; got {self.threshold!r}.")

    def applied_to(self, target: Target) -> Target:
        """The model's target, with this threshold in place of its own."""
        if self.threshold is None:
            return target
        if len(target.classes) != 2:
            raise InputError(f"--threshold is for two classes. The target is {target.describe()}.")
        return replace(target, threshold=float(self.threshold))

    @classmethod
    def from_plain(cls, values: dict[str, Any]) -> "ScoringOptions":
        """The inverse of `asdict`."""
        return replace(cls(**values), reading=ReadOptions(**values["reading"]))


def check_keep(keep: Sequence[str], target: Target) -> list[str]:
    names = list(dict.fromkeys([keep] if isinstance(keep, str) else keep))
    for name in names:
        if name in target.outputs.columns:
            raise InputError(
                f"Column {quoted(name)} cannot be kept: the results have a column of that name. "
                "Rename it."
            )
    return names
