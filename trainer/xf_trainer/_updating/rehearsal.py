"""Rows like those that an earlier model learned from, which it never stored.

Each starts as a new row, and has cells drawn again from the histograms that drift is measured
against: the more of them, the further a column has moved.
"""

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
from xf_runtime._encoding import count_codes, count_numbers, fold_tails, split_dates
from xf_runtime._format import Column
from xf_trainer._data import N_KNOTS
from xf_trainer._updating.inheritance import Inheritance

_MOST_REDRAWN = 0.7  # of a row's cells, in the columns that have not moved
_ENOUGH_ROWS = 100  # new ones. The more there are past this, the less they need varying
_MOVED = 0.5  # of a column's rows. Such columns are mostly clocks, which must go back together.
_DAY = 86_400


def draw_old_rows(inheritance: Inheritance, n_rows: int, seed: int) -> Encoded:
    dataset, random = inheritance.dataset, np.random.default_rng(seed)
    schema, reference = dataset.schema, inheritance.earlier.card.reference
    new = dataset.rows[random.choice(dataset.own_rows, n_rows)]
    rows = Encoded(new.numbers.copy(), new.codes.copy())
    most = _MOST_REDRAWN * min(_ENOUGH_ROWS / len(dataset.own_rows), 1)
    shares, ages = random.uniform(0, most, n_rows), random.random(n_rows)
    for column in schema.numeric:
        span = schema.spans[column.name]
        if column.kind in ("text", "exposure"):  # a text's parts make sense only together
            continue
        place, cells = inheritance.feature_places[span.start], rows.numbers[:, span.start]
        edges = np.array(reference.number_edges[place], np.float32)
        counts = np.array(reference.number_counts[place])
        learned = dataset.rows.numbers[dataset.own_rows, span.start, None]
        moved = _distance(counts, count_numbers(learned, edges[None])[0])
        is_drawn = (random.random(n_rows) < np.maximum(shares, moved)) | (cells < edges[0])
        is_drawn |= cells > edges[-1]
        knots = np.unique(inheritance.earlier.tensors["number_knots"][place])
        drawn = _quantiles(ages if moved > _MOVED else random.random(n_rows), edges, counts, knots)
        drawn[random.random(n_rows) < counts[0] / counts.sum()] = np.nan
        rows.numbers[is_drawn, span] = _features(column, drawn, cells)[is_drawn]
    _follow_dates(schema.numeric, schema.spans, new.numbers, rows.numbers)
    for i, codes in enumerate(rows.codes.T[: len(schema.categorical)]):
        counts, size = (
            np.array(reference.code_counts[i]),
            inheritance.earlier.card.schema.code_counts[i],
        )
        moved = _distance(counts, count_codes(dataset.rows.codes[dataset.own_rows, i, None])[0])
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


def _features(column: Column, drawn: Doubles, cells: Floats) -> Doubles:
    """Return [rows, parts]. A whole number stays whole, and a date keeps its row's time of day."""
    if column.parts:
        before = np.nan_to_num(cells.astype(np.float64) - drawn)
        seconds = drawn + (before + _DAY / 2) % _DAY - _DAY / 2 + column.origin
        return np.stack(split_dates(seconds.round(), column.origin, column.parts), axis=1)
    is_whole = not (cells[np.isfinite(cells)] % 1).any()
    return (drawn.round() if is_whole else drawn)[:, None]


def _follow_dates(
    columns: list[Column], spans: dict[str, slice], new: Floats, drawn: Floats
) -> None:
    """Let a column that repeats a part of a date, such as its day, go on doing so."""
    dates = [spans[column.name] for column in columns if column.kind == "date"]
    parts = [i for span in dates for i in range(span.start + 1, span.stop)]
    for place in (spans[column.name].start for column in columns if column.kind == "number"):
        for part in parts:
            if np.ptp(new[:, place]) > 0 and np.array_equal(new[:, place], new[:, part]):
                drawn[:, place] = drawn[:, part]


def _codes(counts: Integers, size: int, random: np.random.Generator, n_rows: int) -> Codes:
    """The levels past the commonest are counted together, and taken to thin out as 1 / rank."""
    tail = 1 / (np.arange(len(counts) - 1, size) - FIRST_LEVEL_CODE + 1.0)
    chances = np.append(counts[:-1][:size], counts[-1] * tail / (tail.sum() or 1))
    return random.choice(len(chances), n_rows, p=chances / chances.sum()).astype(np.int32)
