"""The metrics' names, and the metrics that are computed from the rows' ranks."""

import math
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xf_runtime._base import Doubles

Metrics = dict[str, float | None]
"""A metric that the rows do not define, such as the AUC of one class, is None."""
RowTerms = dict[str, NDArray[Any]]
"""For each name, a term for each row. Metrics are made of the terms' weighted means, so that they
can be gathered batch by batch, and resampled with other weights."""

_HIGHER_IS_BETTER = ("auc", "average_precision", "accuracy", "precision", "recall", "f1", "r2")
MEAN_LOSS = "loss"
"""The mean of several targets' losses, each in its `loss_unit`."""
_LOWER_IS_BETTER = ("log_loss", "brier", "rmse", "mae", "huber", "deviance", "pinball", MEAN_LOSS)
UNITLESS_METRICS = (*_HIGHER_IS_BETTER, "log_loss", "brier")
ONE_CLASS_METRICS = (
    *("average_precision", "precision", "recall", "f1"),
    *("mean_prediction", "mean_actual"),
)
N_RANKS = 2**19  # so that log-odds within 1e-4 of each other are ties


def ranking_metrics(negatives: Doubles, positives: Doubles) -> Metrics:
    """Return the AUC and average precision, from each class's total weight at each rank."""
    if not (n_pairs := negatives.sum() * positives.sum()):
        return dict.fromkeys(("auc", "average_precision"))
    negatives_below = np.cumsum(negatives) - negatives / 2
    true_positives = np.cumsum(positives[::-1])[::-1]
    predicted_positives = np.cumsum((positives + negatives)[::-1])[::-1]
    precisions = true_positives / np.maximum(predicted_positives, 1e-300)
    return {
        "auc": float((positives * negatives_below).sum() / n_pairs),
        "average_precision": float((positives * precisions).sum() / positives.sum()),
    }


def cutoff_of(name: str | None) -> int | None:
    """Return the K of a metric that is named ndcg@K, or else None."""
    found = re.fullmatch(r"ndcg@([1-9]\d{0,8})", name or "")
    return int(found[1]) if found else None


def direction_of(name: str) -> int:
    """Return 1 if a higher value of the metric is better, -1 if a lower one is, or else 0."""
    name = name.partition("/")[0]  # without the target's name
    return int(name in _HIGHER_IS_BETTER or bool(cutoff_of(name))) - (name in _LOWER_IS_BETTER)


def as_error(name: str, value: float | None) -> float:
    """Return a metric's value with the sign that makes lower better, or infinity for None."""
    if value is None:
        return math.inf
    return -value if direction_of(name) > 0 else value


def format_number(value: float | None) -> str:
    if value is None:
        return "undefined"
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}"
