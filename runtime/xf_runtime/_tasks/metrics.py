"""The metrics' names, and those that are made of the rows' ranks."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xf_runtime._base import Doubles

Metrics = dict[str, float | None]
"""A metric that the rows do not define, such as the AUC of one class, is None."""
RowTerms = dict[str, NDArray[Any]]
"""For each name, a term for each row. Metrics are made of the terms' weighted means, so that they
can be gathered batch by batch, and drawn again with other weights."""

HIGHER_IS_BETTER = ("auc", "average_precision", "accuracy", "precision", "recall", "f1", "r2")
LOWER_IS_BETTER = ("log_loss", "brier", "rmse", "mae", "huber", "deviance", "pinball")
ONE_CLASS_METRICS = (
    *("average_precision", "precision", "recall", "f1"),
    *("mean_prediction", "mean_actual"),
)
N_RANKS = 2**19  # so that log-odds within 1e-4 of each other are ties


def ranking_metrics(negatives: Doubles, positives: Doubles) -> Metrics:
    """From each class's weight at each rank."""
    if not (n_pairs := negatives.sum() * positives.sum()):
        return dict.fromkeys(("auc", "average_precision"))
    beaten = np.cumsum(negatives) - negatives / 2
    found, chosen = (np.cumsum(own[::-1])[::-1] for own in (positives, positives + negatives))
    precisions = found / np.maximum(chosen, 1e-300)
    return {
        "auc": float((positives * beaten).sum() / n_pairs),
        "average_precision": float((positives * precisions).sum() / positives.sum()),
    }


def as_error(name: str, value: float | None) -> float:
    """A metric's value, turned so that lower is better."""
    if value is None:
        return math.inf
    return -value if name in HIGHER_IS_BETTER else value


def format_number(value: float | None) -> str:
    if value is None:
        return "undefined"
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}"
