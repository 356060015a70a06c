"""The histograms of encoded rows, from which drift is measured."""

import numpy as np

from xf_runtime._base import FIRST_LEVEL_CODE, MISSING_CODE, UNSEEN_CODE, Codes, Floats, Integers

_DECILES = np.linspace(0.1, 0.9, 9)
_N_TRACKED_LEVELS = 20
_N_CODE_BINS = FIRST_LEVEL_CODE + _N_TRACKED_LEVELS + 1  # the last bin pools the rarer levels


def decile_edges(values: Floats) -> Floats:
    present = values[~np.isnan(values)]
    if not len(present):
        return np.zeros(11, np.float32)
    return np.asarray(np.quantile(present, [0, *_DECILES, 1], method="lower"), np.float32)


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


def fold_tails(counts: Integers) -> Integers:
    """Join the out-of-range bins to their neighbours, as clamping does."""
    return np.array([counts[0], counts[1:3].sum(), *counts[3:-2], counts[-2:].sum()])


def tally_numbers(counts: Integers) -> tuple[dict[str, int], Integers]:
    """Return the report's counts from a number's histogram, and the bins that drift uses."""
    return {"missing": int(counts[0]), "clamped": int(counts[1] + counts[-1])}, fold_tails(counts)


def tally_codes(counts: Integers) -> tuple[dict[str, int], Integers]:
    return {"missing": int(counts[MISSING_CODE]), "unseen": int(counts[UNSEEN_CODE])}, counts
