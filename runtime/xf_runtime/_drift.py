"""Histograms of rows and predictions, and the population stability index (PSI) between them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from xf_runtime._arrays import FIRST_LEVEL_CODE, Codes, Doubles, Encoded, Floats, Integers

_DECILES = np.linspace(0.1, 0.9, 9)
_N_TRACKED_LEVELS = 20
_N_CODE_BINS = FIRST_LEVEL_CODE + _N_TRACKED_LEVELS + 1  # the last bin pools the rarer levels
_SMALLEST_SHARE = 1e-4
_ROWS_PER_PASS = 2**16
_MOST_NEAR_AN_EDGE = 0.03


@dataclass(frozen=True)
class Reference:
    """How the training rows, and the model's predictions for them, were distributed."""

    number_edges: list[list[float]]
    """For each number: the smallest value, the nine deciles and the largest value."""
    number_counts: list[list[int]]
    code_counts: list[list[int]]
    prediction_edges: list[float]
    prediction_counts: list[int]

    @classmethod
    def fit(cls, rows: Encoded, outputs: Floats) -> "Reference":
        edges = np.array([_edges(column) for column in rows.numbers.T], np.float32).reshape(-1, 11)
        prediction_edges = _clear_edges(outputs[:, -1])
        number_counts = sum(
            count_numbers(rows.numbers[start : start + _ROWS_PER_PASS], edges)
            for start in range(0, len(rows), _ROWS_PER_PASS)
        )
        return cls(
            number_edges=edges.tolist(),
            number_counts=np.asarray(number_counts).tolist(),
            code_counts=count_codes(rows.codes).tolist(),
            prediction_edges=prediction_edges.tolist(),
            prediction_counts=count_predictions(outputs, prediction_edges).tolist(),
        )


def _edges(values: Floats) -> Floats:
    present = values[~np.isnan(values)]
    if not len(present):
        return np.zeros(11, np.float32)
    return np.asarray(np.quantile(present, [0, *_DECILES, 1], method="lower"), np.float32)


def _clear_edges(predictions: Floats) -> Floats:
    """The deciles, each raised until few predictions are near it.

    Backends round differently, which must not carry a bunch of equal predictions into another bin.
    """
    ordered = np.sort(predictions)
    margin = max(0.01 * ordered.std(dtype=np.float64), 1e-4 * abs(ordered).max())
    places = ordered + 2 * margin
    n_near = ordered.searchsorted(places + margin) - ordered.searchsorted(places - margin)
    clear = places[n_near <= _MOST_NEAR_AN_EDGE * len(ordered)]
    return np.asarray(clear[clear.searchsorted(_edges(ordered))], np.float32)


def count_numbers(numbers: Floats, edges: Floats) -> Integers:
    """[n_numbers, 13] counts: missing, below the range, ten bins, above the range."""
    columns = np.ascontiguousarray(numbers.T)
    # Eleven vectorised comparisons cost a tenth of one binary search for each cell.
    above = np.empty((len(edges), 12, len(numbers)), np.bool_)
    np.equal(columns, columns, out=above[:, 0])
    np.greater_equal(columns, edges[:, :1], out=above[:, 1])
    np.greater(columns[:, None], edges[:, 1:, None], out=above[:, 2:])
    totals = np.zeros((len(edges), 14), np.int64)
    totals[:, 0] = len(numbers)
    totals[:, 1:-1] = np.bitwise_count(np.packbits(above, axis=-1)).sum(axis=-1)
    return totals[:, :-1] - totals[:, 1:]


def count_codes(codes: Codes) -> Integers:
    """[n_categories, 23] counts: missing, unseen, the twenty commonest levels, all the others."""
    n_columns = codes.shape[1]
    bins = np.minimum(codes, _N_CODE_BINS - 1) + _N_CODE_BINS * np.arange(n_columns, dtype=np.int32)
    counts = np.bincount(bins.ravel("K"), minlength=n_columns * _N_CODE_BINS)
    return counts.reshape(n_columns, _N_CODE_BINS)


def count_predictions(outputs: Floats, edges: Floats) -> Integers:
    """Bins of the value or the second class's probability; with more classes, the winners."""
    if outputs.shape[1] > 2:
        return np.bincount(outputs.argmax(axis=1), minlength=outputs.shape[1])
    return fold_tails(count_numbers(outputs[:, -1:], edges[None])[0])


def fold_tails(counts: Integers) -> Integers:
    """Join the out-of-range bins to their neighbours, as clamping does."""
    return np.array([counts[0], counts[1:3].sum(), *counts[3:-2], counts[-2:].sum()])


def psi(expected_counts: Sequence[int] | Integers, counts: Integers) -> float:
    if not counts.sum():
        return 0.0
    expected: Doubles = np.maximum(
        np.divide(expected_counts, sum(expected_counts)), _SMALLEST_SHARE
    )
    # An empty bin counts as half a row: a small file is bound to leave some bins empty.
    floor = np.maximum(np.minimum(expected, 0.5 / counts.sum()), _SMALLEST_SHARE)
    actual = np.maximum(counts / counts.sum(), floor)
    return float(((actual - expected) * np.log(actual / expected)).sum())
