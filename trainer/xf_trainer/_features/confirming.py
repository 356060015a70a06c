"""Deciding how many generated features to keep, on rows that took no part in choosing them."""

from collections.abc import Iterable
from typing import TypeVar

import numpy as np

from xf_runtime._base import Doubles, Flags
from xf_trainer._dataset import Folds

T = TypeVar("T")

_STANDARD_ERRORS = 2.5
_PATIENCE = 12  # features in a row that are not kept


def confirming_rows(folds: Folds) -> Flags:
    """Return the third of the rows that is held out of the choice."""
    return np.asarray(folds.numbers % 3 == 2)


def confirmed(residuals: Doubles, steps: Iterable[tuple[T, Doubles]]) -> list[T]:
    """Return as many of the first features as give the lowest error on the held-out rows.

    None is returned unless their gain together is clearly more than chance.

    Args:
        residuals: those of the held-out rows, [outputs, rows], before any new feature.
        steps: each feature in the order of choice, with those residuals after it.
    """
    features: list[T] = []
    n_kept, kept, best_gain = 0, residuals, 0.0
    for feature, after in steps:
        features.append(feature)
        gain = np.square(residuals).sum() - np.square(after).sum()
        if gain > best_gain:
            n_kept, kept, best_gain = len(features), after, gain
        elif len(features) - n_kept >= _PATIENCE:
            break
    # This tests that the features' predictions correlate with the residuals.
    products = (residuals * (residuals - kept)).sum(axis=0)
    is_clear = products.sum() > _STANDARD_ERRORS * np.linalg.norm(products)
    return features[:n_kept] if is_clear else []
