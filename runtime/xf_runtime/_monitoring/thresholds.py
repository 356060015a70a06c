"""What each of a few thresholds would do."""

import math
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from xf_runtime._base import Doubles
from xf_runtime._format import Target, TwoProbabilities
from xf_runtime._monitoring.metrics import Metrics

_SHARES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9)  # of the rows that pass


def threshold_table(
    target: Target, truth: Doubles, outputs: NDArray[Any], weights: NDArray[Any]
) -> list[Metrics]:
    """Return what the model's own threshold does, and round ones for the positive class."""
    truth, outputs = cast(TwoProbabilities, target.outputs).oriented(truth, outputs)
    scores, weights = outputs[:, 1].astype(np.float64), weights.astype(np.float64)
    spread = {_rounded(cut) for cut in np.quantile(scores, 1 - np.array(_SHARES)).tolist()}
    table = []
    for cut in sorted({*spread, 0.5 if target.threshold is None else target.threshold}):
        is_chosen = scores >= cut
        found, chosen, actual, total = (
            float((weights * own).sum()) for own in (is_chosen * truth, is_chosen, truth, 1)
        )
        ratios = {
            "predicted_share": (chosen, total),
            "precision": (found, chosen),
            "recall": (found, actual),
            "f1": (2 * found, chosen + actual),
            "false_positive_rate": (chosen - found, total - actual),
        }
        table.append({"threshold": cut} | {k: a / b if b else None for k, (a, b) in ratios.items()})
    return table


def _rounded(cut: float) -> float:
    """To two digits, counted from whichever of 0 and 1 is nearer."""
    return round(cut, 1 - math.floor(math.log10(max(min(cut, 1 - cut), 1e-5))))
