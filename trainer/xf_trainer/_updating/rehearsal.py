"""Rows like those that an earlier model learned from, which it never stored.

Each starts as a new row, and has cells drawn again from the histograms that drift is measured
against: the more of them, the further a column has moved.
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
from xf_trainer._updating.inheritance import Inheritance

_MOST_REDRAWN = 0.7  # of a row's cells, in the columns that have not moved
_ENOUGH_ROWS = 100  # new ones. The more there are past this, the less they need varying
_MOVED = 0.5  # of a column's rows. Such columns are mostly clocks, which must go back together.


def draw_old_rows(inheritance: Inheritance, n_rows: int, seed: int) -> Encoded:
    dataset, random = inheritance.dataset, np.random.default_rng(seed)
    schema, reference = dataset.schema, inheritance.earlier.card.reference
    new = dataset.rows[random.choice(dataset.main_rows, n_rows)]
    rows = Encoded(new.numbers.copy(), new.codes.copy())
    most = _MOST_REDRAWN * min(_ENOUGH_ROWS / len(dataset.main_rows), 1)
    shares, ages = random.uniform(0, most, n_rows), random.random(n_rows)
    for column in schema.numeric:
        span = schema.spans[column.name]
        encoder, cells = schema.column_encoders[column.name], rows.numbers[:, span.start]
        if not encoder.can_be_redrawn:
            continue
        place = inheritance.feature_places[span.start]
        edges = np.array(reference.number_edges[place], np.float32)
        counts = np.array(reference.number_counts[place])
        learned = dataset.rows.numbers[dataset.main_rows, span.start, None]
        moved = _distance(counts, count_numbers(learned, edges[None])[0])
        is_drawn = (random.random(n_rows) < np.maximum(shares, moved)) | (cells < edges[0])
        is_drawn |= cells > edges[-1]
        knots = np.unique(inheritance.earlier.tensors["number_knots"][place])
        drawn = _quantiles(ages if moved > _MOVED else random.random(n_rows), edges, counts, knots)
        drawn[random.random(n_rows) < counts[0] / counts.sum()] = np.nan
        rows.numbers[is_drawn, span] = encoder.redrawn(drawn, cells)[is_drawn]
    _follow_parts(schema, new.numbers, rows.numbers)
    for i, codes in enumerate(rows.codes.T[: len(schema.categorical)]):
        counts, size = (
            np.array(reference.code_counts[i]),
            inheritance.earlier.card.schema.code_counts[i],
        )
        moved = _distance(counts, count_codes(dataset.rows.codes[dataset.main_rows, i, None])[0])
        is_drawn = (random.random(n_rows) < np.maximum(shares, moved)) | (codes >= size)
        codes[is_drawn] = _codes(counts, size, random, int(is_drawn.sum()))
    rows = schema.completed(rows)
    is_known = inheritance.is_known_code[rows.codes + schema.code_starts]
    return Encoded(rows.numbers, np.where(is_known, rows.codes, UNSEEN_CODE).astype(np.int32))


def _distance(first: Integers, second: Integers) -> float:
    """Return the share of one histogram that would have to move to give the other, less chance."""
    shares = first / first.sum()
    errors = np.sqrt(shares * (1 - shares) * (1 / first.sum() + 1 / second.sum()))
    return float((abs(shares - second / second.sum()) - 2 * errors).clip(0).sum() / 2)


def _quantiles(shares: Doubles, edges: Floats, counts: Integers, knots: Floats) -> Doubles:
    """The knots are quantiles too, so within a bin they tell how its values are spread."""
    places, totals = np.arange(len(knots)), np.append(0, fold_tails(counts)[1:].cumsum())
    ends, has_every_value = np.interp(edges, knots, places), len(knots) < N_KNOTS
    ends[0] -= has_every_value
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


def _codes(counts: Integers, size: int, random: np.random.Generator, n_rows: int) -> Codes:
    """The levels past the commonest are counted together, and taken to thin out as 1 / rank."""
    tail = 1 / (np.arange(len(counts) - 1, size) - FIRST_LEVEL_CODE + 1.0)
    chances = np.append(counts[:-1][:size], counts[-1] * tail / (tail.sum() or 1))
    return random.choice(len(chances), n_rows, p=chances / chances.sum()).astype(np.int32)
