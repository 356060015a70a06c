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
from xf_runtime._features import count_codes, count_numbers, fold_tails
from xf_runtime._format import N_KNOTS
from xf_runtime._schema import Schema
from xf_trainer._updating.warm_start import WarmStart

_MOST_REDRAWN = 0.7  # of a row's cells, in the columns that have not moved
_ENOUGH_ROWS = 100  # with more new rows than this, fewer of their cells are redrawn
# Columns that drift by more than this share of their rows mostly measure time. They are redrawn
# from one shared quantile for each row, so that they go back in time together.
_LARGE_DRIFT = 0.5


def draw_old_rows(warm_start: WarmStart, n_rows: int, seed: int) -> Encoded:
    dataset = warm_start.dataset
    random = np.random.default_rng(seed)
    schema, reference = dataset.schema, warm_start.earlier.card.reference
    new = dataset.rows[random.choice(dataset.main_rows, n_rows)]
    rows = Encoded(new.numbers.copy(), new.codes.copy())
    most = _MOST_REDRAWN * min(_ENOUGH_ROWS / len(dataset.main_rows), 1)
    shares = random.uniform(0, most, n_rows)
    ages = random.random(n_rows)
    for column in schema.numeric:
        span = schema.spans[column.name]
        encoder, cells = schema.column_encoders[column.name], rows.numbers[:, span.start]
        if not encoder.can_be_redrawn:
            continue
        place = warm_start.feature_places[span.start]
        edges = np.array(reference.number_edges[place], np.float32)
        counts = np.array(reference.number_counts[place])
        learned = dataset.rows.numbers[dataset.main_rows, span.start, None]
        drift = _distance(counts, count_numbers(learned, edges[None])[0])
        is_drawn = (random.random(n_rows) < np.maximum(shares, drift)) | (cells < edges[0])
        is_drawn |= cells > edges[-1]
        knots = np.unique(warm_start.earlier.tensors["number_knots"][place])
        drawn = _quantiles(
            ages if drift > _LARGE_DRIFT else random.random(n_rows), edges, counts, knots
        )
        drawn[random.random(n_rows) < counts[0] / counts.sum()] = np.nan
        rows.numbers[is_drawn, span] = encoder.redrawn(drawn, cells)[is_drawn]
    _follow_parts(schema, new.numbers, rows.numbers)
    for i, codes in enumerate(rows.codes.T[: len(schema.categorical)]):
        counts = np.array(reference.code_counts[i])
        size = warm_start.earlier.card.schema.code_counts[i]
        drift = _distance(counts, count_codes(dataset.rows.codes[dataset.main_rows, i, None])[0])
        is_drawn = (random.random(n_rows) < np.maximum(shares, drift)) | (codes >= size)
        codes[is_drawn] = _draw_codes(counts, size, random, int(is_drawn.sum()))
    rows = schema.completed(rows)
    is_known = warm_start.is_known_code[rows.codes + schema.code_starts]
    return Encoded(rows.numbers, np.where(is_known, rows.codes, UNSEEN_CODE).astype(np.int32))


def _distance(first: Integers, second: Integers) -> float:
    """Return the share of one histogram that would have to move to give the other, less chance."""
    shares = first / first.sum()
    errors = np.sqrt(shares * (1 - shares) * (1 / first.sum() + 1 / second.sum()))
    return float((abs(shares - second / second.sum()) - 2 * errors).clip(0).sum() / 2)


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
    columns = (c for c in schema.numeric if schema.column_encoders[c.name].can_be_redrawn)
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
