"""Synthetic rows that exercise every path through the graph. None is a row of the user's."""

import numpy as np

from xf_runtime._base import FIRST_LEVEL_CODE, LARGEST_TERM, MISSING_CODE, UNSEEN_CODE, Encoded
from xf_runtime._schema import Schema
from xf_trainer._dataset import Scaling

N_PROBES = 64


def probe_rows(schema: Schema, scaling: Scaling, seed: int) -> Encoded:
    """Return rows of independent cells: half of the rows ordinary, then gaps, then extremes."""
    random = np.random.default_rng(seed)
    numbers = np.empty((N_PROBES, schema.n_numbers), np.float32)
    for column, padded in zip(numbers.T, scaling.knots, strict=True):
        knots = np.unique(padded)
        positions = random.uniform(0, len(knots) - 1, N_PROBES)
        positions[::4] = positions[::4].round()  # exactly on a knot
        column[:] = np.interp(positions, np.arange(len(knots)), knots)
    n_levels = np.array(schema.code_counts) - FIRST_LEVEL_CODE
    shares = random.random((N_PROBES, len(n_levels)))
    shares[::2] **= 4  # the common levels, which have vectors of their own
    codes = (FIRST_LEVEL_CODE + shares * n_levels).astype(np.int32)

    ordinary = numbers.copy()
    largest = np.finfo(np.float32).max
    for rows, number, code in (
        (slice(32, 44), np.nan, MISSING_CODE),
        (slice(44, 54), largest, UNSEEN_CODE),
        (slice(54, 64), -1e30, FIRST_LEVEL_CODE + n_levels - 1),
    ):
        for cells, special in ((numbers[rows], number), (codes[rows], code)):
            is_special = random.random(cells.shape) < 0.3
            is_special[0] = True
            cells[:] = np.where(is_special, special, cells)
    # An extreme on a linear path would swamp all else, so these lie one range outside instead.
    linear = list(schema.linear)
    spans = np.ptp(scaling.knots[linear], axis=1).clip(max=LARGEST_TERM)
    numbers[:, linear] = numbers[:, linear].clip(
        scaling.knots[linear, 0] - spans, scaling.knots[linear, -1] + spans
    )
    checked = np.setdiff1d(schema.bypassing, schema.monotone).astype(np.int64)
    numbers[:, checked] = ordinary[:, checked]  # their encoders refuse gaps and extremes
    return Encoded(numbers, codes)
