"""The settings that say what to predict, in the forms that people type and programs pass."""

import math
import numbers
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, cast

import numpy as np

from xf_runtime._base import InputError, opt

METRICS = (
    *("auc", "average_precision", "accuracy", "f1", "log_loss", "brier"),
    *("rmse", "mae", "r2", "huber", "deviance", "pinball"),
)
BALANCED = "balanced"
_MOST_QUANTILES = 99


@dataclass(frozen=True)
class ThresholdRule:
    name: Literal["fixed", "f1", "balanced-accuracy", "precision", "recall"]
    value: float = 0.0


def read_quantiles(given: Any) -> tuple[float, ...]:
    """Return sorted quantile levels from a list, one number, or comma-separated text."""
    items = given.split(",") if isinstance(given, str) else np.ravel(np.array(given, object))
    levels = sorted(map(_number, items))
    if not all(0 < level < 1 for level in levels) or len(set(levels)) < len(levels):
        raise InputError(
            f"{opt.quantiles} takes different numbers between 0 and 1, such as 0.05,0.5,0.95; got "
            f"{given!r}."
        )
    if len(levels) > _MOST_QUANTILES:
        raise InputError(f"{opt.quantiles} takes at most {_MOST_QUANTILES}; got {len(levels):,}.")
    return tuple(levels)


def read_threshold(given: Any) -> ThresholdRule:
    name, _, value = str(given).lower().replace("_", "-").partition("=")
    name = name.strip()
    if name in ("f1", "balanced-accuracy") and not value:
        return ThresholdRule(cast(Any, name))
    if name in ("precision", "recall") and 0 < _number(value) <= 1:
        return ThresholdRule(cast(Any, name), _number(value))
    if 0 <= _number(given) <= 1:
        return ThresholdRule("fixed", _number(given))
    raise InputError(
        f"{opt.threshold} takes a number from 0 to 1, f1, balanced-accuracy, or an aim such as "
        f"precision=0.8 or recall=0.9; got {given!r}."
    )


def read_class_weights(given: Any) -> list[tuple[Any, float]]:
    """Return (label, weight) pairs from a mapping or LABEL=W,... A label may hold a comma."""
    pairs: Iterable[tuple[Any, Any]] = ()
    if isinstance(given, Mapping):
        pairs = given.items()
    elif isinstance(given, str) and re.fullmatch(r".+=[^=,]+", given):
        pairs = re.findall(r"(.+?)=([^=,]+)(?:,|$)", given)
    weights = [(label, _number(weight)) for label, weight in pairs]
    if not weights or not all(1e-6 <= weight <= 1e6 for _, weight in weights):
        raise InputError(
            f"{opt.class_weight} takes {BALANCED}, or weights from 1e-6 to 1e6 such as "
            f"yes=5,no=1; got {given!r}."
        )
    return weights


def _number(value: Any) -> float:
    """Return the value as a float or, if it is no number, NaN, which fails every comparison."""
    with suppress(ValueError):
        if isinstance(value, str | numbers.Real):
            return float(str(value))
    return math.nan
