"""Rows like those that an earlier model learned from, which it never stored.

Each starts as a new row, and has cells drawn again from the histograms that drift is measured
against. The further a column has drifted, the more of its cells are redrawn.
"""

from itertools import product

import numpy as np

from xf_runtime._base import (
    FIRST_LEVEL_CODE,
    UNSEEN_CODE,
    Codes,
    Doubles,
    Encoded,
    Floats,
    Integers,
)
from xf_runtime._features import fold_tails
from xf_runtime._format import N_KNOTS
from xf_runtime._schema import Schema
from xf_trainer._updating.warm_start import WarmStart

_MOST_REDRAWN = 0.7  # of a row's cells, in the columns that have not moved
_ENOUGH_ROWS = 100  # with more new rows than this, fewer of their cells are redrawn
# Columns that drift by more than this share of their rows often measure time. In half the rows they
# take one shared quantile, the row's age, so that they go back in time together. In the other half
# they are independent, as a new region's latitude and longitude are.
_LARGE_DRIFT = 0.5


def draw_old_rows(warm_start: WarmStart, n_rows: int, seed: int) -> Encoded:
    dataset = warm_start.dataset
    random = np.random.default_rng(seed)
    schema, reference = dataset.schema, warm_start.earlier.card.reference
    new = dataset.rows[random.choice(dataset.main_rows, n_rows)]
    rows = Encoded(new.numbers.copy(), new.codes.copy())
    most = _MOST_REDRAWN * min(_ENOUGH_ROWS / len(dataset.main_rows), 1)
    shares = random.uniform(0, most, n_rows)
    ages = np.where(random.random(n_rows) < 0.5, random.random(n_rows), np.nan)
    for column in schema.numeric:
        if schema.column_encoders[column.name].can_be_redrawn:
            cells = rows.numbers[:, schema.spans[column.name]]
            _redraw(warm_start, column.name, cells, shares, ages, random)
    _follow_parts(schema, new.numbers, rows.numbers)
    for i, codes in enumerate(rows.codes.T[: len(schema.categorical)]):
        counts = np.array(reference.code_counts[i])
        size = warm_start.earlier.card.schema.code_counts[i]
        drift = warm_start.drifts[schema.n_numbers + i]
        is_drawn = (random.random(n_rows) < np.maximum(shares, drift)) | (codes >= size)
        codes[is_drawn] = _draw_codes(counts, size, random, int(is_drawn.sum()))
    rows = schema.completed(rows)
    is_known = warm_start.is_known_code[rows.codes + schema.code_starts]
    return Encoded(rows.numbers, np.where(is_known, rows.codes, UNSEEN_CODE).astype(np.int32))


def _redraw(
    warm_start: WarmStart,
    name: str,
    cells: Floats,
    shares: Doubles,
    ages: Doubles,
    random: np.random.Generator,
) -> None:
    """Replace some rows of a numeric column's features, [rows, parts], with old values.

    Args:
        shares: each row's chance of being redrawn, if the column has not drifted.
        ages: each row's quantile in a column that has drifted far, or NaN for a random one.
    """
    dataset, earlier = warm_start.dataset, warm_start.earlier
    encoder, start = dataset.schema.column_encoders[name], dataset.schema.spans[name].start
    n_rows, n_drawn = len(cells), cells.shape[1] if encoder.has_joint_parts else 1
    drawn, is_outside, most_drift = np.empty((n_rows, n_drawn)), np.zeros(n_rows, np.bool_), 0.0
    for i, place in enumerate(warm_start.feature_places[start : start + n_drawn]):
        edges = np.array(earlier.card.reference.number_edges[place], np.float32)
        counts = np.array(earlier.card.reference.number_counts[place])
        drift = warm_start.drifts[start + i]
        most_drift = max(most_drift, drift)
        is_outside |= (cells[:, i] < edges[0]) | (cells[:, i] > edges[-1])
        levels = np.where(np.isnan(ages) | (drift <= _LARGE_DRIFT), random.random(n_rows), ages)
        knots = np.unique(earlier.tensors["number_knots"][place])
        drawn[:, i] = _quantiles(levels, edges, counts, knots)
    drawn[random.random(n_rows) < counts[0] / counts.sum()] = np.nan
    if not encoder.has_joint_parts:
        drawn = encoder.redrawn(drawn[:, 0], cells[:, 0])
    is_drawn = is_outside | (random.random(n_rows) < np.maximum(shares, most_drift))
    cells[is_drawn] = drawn[is_drawn]


def _quantiles(shares: Doubles, edges: Floats, counts: Integers, knots: Floats) -> Doubles:
    """Return the values at the quantiles `shares` of a histogram.

    The knots are quantiles too, so they tell how the values are spread within a bin.
    """
    places = np.arange(len(knots))
    totals = np.append(0, fold_tails(counts)[1:].cumsum())
    ends = np.interp(edges, knots, places)
    has_every_value = len(knots) < N_KNOTS
    if has_every_value:
        ends[0] -= 1
    positions = np.interp(shares * totals[-1], totals, ends)
    drawn: Doubles = np.interp(np.ceil(positions) if has_every_value else positions, places, knots)
    return drawn


def _follow_parts(schema: Schema, new: Floats, drawn: Floats) -> None:
    """Let a column that repeats a part of another, such as a date's day, go on doing so."""
    encoders = (schema.column_encoders[column.name] for column in schema.numeric)
    columns = (e.column for e in encoders if e.can_be_redrawn and not e.has_joint_parts)
    spans = [(schema.spans[column.name], column.parts) for column in columns]
    parts = [i for span, _ in spans for i in range(span.start + 1, span.stop)]
    for place, part in product((span.start for span, has_parts in spans if not has_parts), parts):
        if np.ptp(new[:, place]) > 0 and np.array_equal(new[:, place], new[:, part]):
            drawn[:, place] = drawn[:, part]


def _draw_codes(counts: Integers, size: int, random: np.random.Generator, n_rows: int) -> Codes:
    """Draw `n_rows` codes from a histogram.

    The levels past the commonest share one count, which is divided among them as 1 / rank.
    """
    tail = 1 / (np.arange(len(counts) - 1, size) - FIRST_LEVEL_CODE + 1.0)
    weights = np.append(counts[:-1][:size], counts[-1] * tail / (tail.sum() or 1))
    return random.choice(len(weights), n_rows, p=weights / weights.sum()).astype(np.int32)
