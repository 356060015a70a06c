"""The background for explanations: a few synthetic rows that stand for a table.

So few rows, drawn at random, would shift every contribution by their sampling error. Instead each
column's cells are ranked by their effect on the model, and each equal part of that ranking gives
its most typical cell. The cells are then put together in the ranks that some real rows have, which
keeps the columns' correlations, and copies no row.

A derived number or a cross may depend on an exact relation, as when an invoice is paid in full. So
the columns that such a feature joins take their cells from one row.
"""

import numpy as np

from xf_runtime._base import Doubles, Encoded, Flags
from xf_runtime._format import Architecture
from xf_runtime._schema import Schema
from xf_runtime._scoring.coalitions import Run
from xf_runtime._scoring.shapley import background_size

_MOST_CELLS_TRIED, _N_CONTEXTS = 96, 2
_MOST_ROWS = 20_000
_MOST_JOINED = 4  # columns, so that many generated features cannot make a row a copy of a real one
_OPERATIONS = 2e10


def make_background(schema: Schema, net: Architecture, rows: Encoded, run: Run) -> Encoded:
    random = np.random.default_rng(0)
    n_columns = len(schema.columns)
    size = background_size(n_columns)
    affordable = _OPERATIONS / net.products(len(schema.features)) / n_columns
    n_tried = size * int(np.clip(affordable / _N_CONTEXTS, size, _MOST_CELLS_TRIED) // size)
    patterns = random.choice(len(rows), size)  # the real rows whose ranks are copied
    contexts = rows[random.choice(len(rows), _N_CONTEXTS)]
    background = rows[patterns]
    sample = random.permutation(len(rows))[:_MOST_ROWS]
    groups = _related_columns(schema)
    for is_in_group in groups:
        name = schema.names[is_in_group.argmax()]
        evenly = ((np.arange(n_tried) + random.random(n_tried)) * len(sample) / n_tried).astype(int)
        in_order = sample[schema.inputs_of([name], rows)[0][sample].argsort(kind="stable")]
        tried = random.permutation(in_order[evenly])
        if n_tried > size:
            effects = _effects(schema, is_in_group, rows[np.append(patterns, tried)], contexts, run)
            ranks = np.lexsort([random.random(size), effects[:size]]).argsort()
            parts = effects[size:].argsort(kind="stable").reshape(size, -1)
            part_effects = effects[size:][parts]
            typical = abs(part_effects - part_effects.mean(axis=1, keepdims=True)).argmin(axis=1)
            tried = tried[parts[np.arange(size), typical][ranks]]
        background = schema.spliced(is_in_group, rows[tried], background)
    if len(groups) == 1 and n_columns > 1:  # every row of the background is then a real one
        return _blurred(schema, background, run)
    return background


def _related_columns(schema: Schema) -> Flags:
    """Return [groups, n_columns]: each column, with those that the best features join it to."""
    groups = np.arange(len(schema.columns))
    for feature in schema.generated:
        joined = groups[[schema.names.index(name) for name in feature.columns]]
        if (is_joined := np.isin(groups, joined)).sum() <= _MOST_JOINED:
            groups[is_joined] = joined.min()
    return np.asarray(np.unique(groups)[:, None] == groups)


def _blurred(schema: Schema, rows: Encoded, run: Run) -> Encoded:
    """Return whole real rows, each moved toward one that scores alike, so that none is a copy.

    Amounts that are equal in both rows stay equal.
    """
    rows = rows[run(rows)[:, -1].argsort(kind="stable")]
    exact = {name for made in schema.generated if made.needs_exact_values for name in made.columns}
    positions = [
        schema.spans[c.name].start for c in schema.numeric if not c.parts and c.name not in exact
    ]
    cells = rows.numbers[:, positions].astype(np.float64)
    neighbours = cells[np.arange(len(rows)) ^ 1]
    rows.numbers[:, positions] = np.where(
        np.isnan(neighbours), cells, 0.75 * cells + 0.25 * neighbours
    )
    return schema.completed(rows)


def _effects(
    schema: Schema, is_in_group: Flags, rows: Encoded, contexts: Encoded, run: Run
) -> Doubles:
    """Return each row's mean output when its cells of the group are put into the `contexts`.

    Among several classes or targets, the output is that of the one that these cells move most.
    """
    task = schema.task
    outputs = run(
        schema.spliced(is_in_group, Encoded(rows.numbers[:, None], rows.codes[:, None]), contexts)
    )
    spreads = outputs.reshape(len(rows), len(contexts), -1).std(axis=0).sum(axis=0)
    moved = (spreads / [part.scale for part in task.parts]).argmax()
    classes = np.full(len(outputs), moved if task.n_logits > 1 else task.width - 1)
    return np.asarray(task.explained(outputs, classes).reshape(len(rows), -1).mean(axis=1))
