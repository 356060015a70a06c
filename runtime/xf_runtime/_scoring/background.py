"""A few synthetic rows that stand for a table, in explanations.

So few rows drawn at random would shift every contribution by their own quirks. Instead each
column's cells are ranked by their effect on the model, and each equal part of that ranking gives
its most typical cell. The cells are then put together in the ranks that some real rows have, which
keeps the columns' correlations, and copies no row.

A derived number or a cross may turn on an exact relation, as when an invoice is paid in full. So
the columns that one joins take their cells from one row.
"""

import numpy as np

from xf_runtime._base import Doubles, Encoded, Flags
from xf_runtime._format import Architecture
from xf_runtime._schema import Schema
from xf_runtime._scoring.shapley import Run, background_size

_MOST_CELLS_TRIED, _N_CONTEXTS = 96, 2
_MOST_ROWS = 20_000
_OPERATIONS = 2e10


def make_background(schema: Schema, net: Architecture, rows: Encoded, run: Run) -> Encoded:
    n, random = len(schema.columns), np.random.default_rng(0)
    size, affordable = background_size(n), _OPERATIONS / net.products(len(schema.features)) / n
    n_tried = size * int(np.clip(affordable / _N_CONTEXTS, size, _MOST_CELLS_TRIED) // size)
    patterns, contexts = random.choice(len(rows), size), rows[random.choice(len(rows), _N_CONTEXTS)]
    background = rows[patterns]
    sample = random.permutation(len(rows))[:_MOST_ROWS]
    for is_in_group in (groups := _related_columns(schema)):
        name = schema.names[is_in_group.argmax()]
        evenly = ((np.arange(n_tried) + random.random(n_tried)) * len(sample) / n_tried).astype(int)
        in_order = sample[schema.inputs_of([name], rows)[0][sample].argsort(kind="stable")]
        tried = random.permutation(in_order[evenly])
        if n_tried > size:
            effects = _effects(schema, is_in_group, rows[np.append(patterns, tried)], contexts, run)
            ranks = np.lexsort([random.random(size), effects[:size]]).argsort()
            parts = effects[size:].argsort(kind="stable").reshape(size, -1)
            own = effects[size:][parts]
            typical = abs(own - own.mean(axis=1, keepdims=True)).argmin(axis=1)
            tried = tried[parts[np.arange(size), typical][ranks]]
        background = schema.spliced(is_in_group, rows[tried], background)
    return _blurred(schema, background, run) if len(groups) == 1 < n else background


def _related_columns(schema: Schema) -> Flags:
    """Return [groups, n_columns]: each column, with all that generated features join it to."""
    groups = np.arange(len(schema.columns))
    for made in schema.generated:
        joined = groups[[schema.names.index(name) for name in made.columns]]
        groups[np.isin(groups, joined)] = joined.min()
    return np.asarray(np.unique(groups)[:, None] == groups)


def _blurred(schema: Schema, rows: Encoded, run: Run) -> Encoded:
    """Return whole real rows, each moved toward one that scores alike, so that none is a copy.

    Amounts that are equal in both rows stay equal.
    """
    rows = rows[run(rows)[:, -1].argsort(kind="stable")]
    exact = {name for made in schema.generated if made.needs_exact_values for name in made.columns}
    places = [
        schema.spans[c.name].start for c in schema.numeric if not c.parts and c.name not in exact
    ]
    cells = rows.numbers[:, places].astype(np.float64)
    neighbours = cells[np.arange(len(rows)) ^ 1]
    rows.numbers[:, places] = np.where(
        np.isnan(neighbours), cells, 0.75 * cells + 0.25 * neighbours
    )
    return schema.completed(rows)


def _effects(
    schema: Schema, is_in_group: Flags, rows: Encoded, contexts: Encoded, run: Run
) -> Doubles:
    """The output with each row's cell in the contexts, for the class that it moves most."""
    task = schema.task
    outputs = run(
        schema.spliced(is_in_group, Encoded(rows.numbers[:, None], rows.codes[:, None]), contexts)
    )
    moved = outputs.reshape(len(rows), len(contexts), -1).std(axis=0).sum(axis=0).argmax()
    classes = np.full(len(outputs), moved if task.width > 2 else task.width - 1)
    return np.asarray(task.explained(outputs, classes).reshape(len(rows), -1).mean(axis=1))
