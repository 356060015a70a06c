"""The scoring options that `Predictor`, `xf-score` and Spark share, and the result columns."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from xf_runtime._backends import BACKEND_CHOICES, SCORING_PRECISIONS, Devices, read_devices
from xf_runtime._base import Doubles, Floats, InputError, Option, opt, quoted, require_choice
from xf_runtime._schema import ON_BAD_VALUE, Schema
from xf_runtime._scoring.explaining import ExplainOptions
from xf_runtime._tables import ReadOptions
from xf_runtime._tasks import PerTarget, as_items

# The arguments of `Predictor.load` that a server may be given as text, with their types.
TEXT_OPTIONS: dict[str, Callable[[str], Any]] = {
    **dict.fromkeys(("backend", "precision", "on_bad_value", "date_format", "decimal"), str),
    "time_zone": str,
    "positive": str,
    "threads": int,
    "threshold": str,
}


@dataclass(frozen=True, kw_only=True)
class ScoringOptions:
    backend: str = "auto"
    precision: str | None = None
    threads: int | None = None
    device_index: Devices = 0
    use_gpu: bool = True
    """Whether the backend "auto" may choose a GPU."""
    on_bad_value: str = "error"
    threshold: Any = None
    positive: Any = None
    """`threshold` and `positive` are each a value, a list of [TARGET=]VALUE, or a mapping."""
    reading: ReadOptions = field(default_factory=ReadOptions)

    def __post_init__(self) -> None:
        object.__setattr__(self, "device_index", read_devices(self.device_index))
        require_choice("backend", self.backend, BACKEND_CHOICES)
        require_choice("on_bad_value", self.on_bad_value, ON_BAD_VALUE)
        if self.precision is not None:
            require_choice("precision", self.precision, SCORING_PRECISIONS)
        for name in ("threshold", "positive"):
            object.__setattr__(self, name, as_items(getattr(self, name)) or None)

    def applied_to(self, schema: Schema, option: Option = opt.positive) -> Schema:
        """Return the model's schema with this positive class and threshold in place of its own.

        Args:
            option: the option with which the caller named the class, for error messages.
        """
        if not (self.positive or self.threshold):
            return schema
        parts = list(schema.task.parts)
        names = [part.target for part in parts]
        positives = PerTarget.read(option, self.positive, names)
        thresholds = PerTarget.read(opt.threshold, self.threshold, names)
        has_classes = any(part.classes for part in parts)
        for i, part in enumerate(parts):
            takes_shared = bool(part.classes) or not has_classes  # if none does, the first refuses
            if (label := positives.of(i, takes_shared=takes_shared)) is not None:
                parts[i] = part.with_positive(label, option)
            if (threshold := thresholds.of(i, takes_shared=takes_shared)) is not None:
                parts[i] = parts[i].with_threshold(_probability(threshold), option)
        return replace(schema, task=schema.task.with_parts(parts))

    @classmethod
    def from_plain(cls, values: dict[str, Any]) -> "ScoringOptions":
        """Rebuild the options from the dict that `dataclasses.asdict` made of them."""
        return replace(cls(**values), reading=ReadOptions(**values["reading"]))


def _probability(given: Any) -> float:
    with suppress(TypeError, ValueError):
        if 0 <= (value := float(given)) <= 1:
            return value
    raise InputError(
        f"{opt.threshold} must be a number from 0 to 1, or TARGET=NUMBER; got {given!r}."
    )


def check_keep(keep: Sequence[str], schema: Schema, explaining: ExplainOptions) -> list[str]:
    names = list(dict.fromkeys([keep] if isinstance(keep, str) else keep))
    for name in names:
        if name in schema.task.columns + explaining.columns(schema):
            raise InputError(
                f"Column {quoted(name)} cannot be kept: the results have a column of that name. "
                "Rename it."
            )
    return names


def result_arrays(
    schema: Schema,
    explaining: ExplainOptions,
    outputs: Floats,
    values: Doubles,
    *,
    as_text: bool = False,
) -> dict[str, pa.Array]:
    """Return the result columns by name, without the kept input columns."""
    task = schema.task
    arrays = task.arrays(outputs, labels_as_text=as_text) + explaining.arrays(schema, values)
    return dict(zip(task.columns + explaining.columns(schema), arrays, strict=True))


def example_results(schema: Schema, explaining: ExplainOptions, n_rows: int) -> dict[str, pa.Array]:
    """Return made-up results, with each class in turn and every digit that a score can have."""
    width = schema.task.width
    is_chosen = np.arange(n_rows)[:, None] % width == np.arange(width)
    outputs = np.where(is_chosen, 2 / 3, 1e-30 / 3).astype(np.float32)
    values = np.full((n_rows, 1 + len(schema.columns)), 1 / 3)
    return result_arrays(schema, explaining, outputs, values)


def result_fields(schema: Schema, explaining: ExplainOptions) -> pa.Schema:
    """Return the names and types of the results' columns, less the kept ones."""
    return pa.table(example_results(schema, explaining, 0)).schema
