"""The histograms of training, and the population stability index (PSI) against them."""

import numpy as np

from xf_runtime._base import Encoded, Floats, Integers
from xf_runtime._features import count_codes, count_numbers, decile_edges, fold_tails
from xf_runtime._format import Reference

_ROWS_PER_PASS = 2**16
_MAX_SHARE_NEAR_EDGE = 0.03


def fit_reference(rows: Encoded, outputs: Floats, n_targets: int = 1) -> Reference:
    deciles = [decile_edges(column) for column in rows.numbers.T]
    edges = np.array(deciles, np.float32).reshape(-1, 11)
    prediction_edges = np.concatenate(list(map(_stable_edges, outputs.T[-n_targets:])))
    number_counts = sum(
        count_numbers(rows.numbers[start : start + _ROWS_PER_PASS], edges)
        for start in range(0, len(rows), _ROWS_PER_PASS)
    )
    return Reference(
        number_edges=edges.tolist(),
        number_counts=np.asarray(number_counts).tolist(),
        code_counts=count_codes(rows.codes).tolist(),
        prediction_edges=prediction_edges.tolist(),
        prediction_counts=count_predictions(outputs, prediction_edges).tolist(),
    )


def _stable_edges(predictions: Floats) -> Floats:
    """Return the deciles, each raised until few predictions are near it.

    Backends round differently, which must not carry a bunch of equal predictions into another bin.
    """
    ordered = np.sort(predictions)
    margin = max(0.01 * ordered.std(dtype=np.float64), 1e-4 * abs(ordered).max())
    candidates = ordered + 2 * margin
    n_near = ordered.searchsorted(candidates + margin) - ordered.searchsorted(candidates - margin)
    stable = candidates[n_near <= _MAX_SHARE_NEAR_EDGE * len(ordered)]
    return np.asarray(stable[stable.searchsorted(decile_edges(ordered))], np.float32)


def count_predictions(outputs: Floats, edges: Floats) -> Integers:
    """Return a histogram of the value, or of the second class's probability, for each target.

    The histograms lie end to end, as their edges do. Of more than two classes, count how often each
    is the likeliest.
    """
    edges = edges.reshape(-1, 11)
    if outputs.shape[1] > max(len(edges), 2):
        return np.bincount(outputs.argmax(axis=1), minlength=outputs.shape[1])
    return np.concatenate(list(map(fold_tails, count_numbers(outputs[:, -len(edges) :], edges))))
