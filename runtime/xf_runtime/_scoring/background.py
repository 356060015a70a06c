"""A few synthetic rows that stand for a table, in explanations.

So few rows drawn at random would shift every contribution by their own quirks. Instead each
column's cells are ranked by their effect on the model, and each equal part of that ranking gives
its most typical cell. The cells are then put together in the ranks that some real rows have, which
keeps the columns' correlations, and copies no row.
"""

import numpy as np

from xf_runtime._base import Doubles, Encoded, Flags
from xf_runtime._format import Architecture, Schema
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
    for name, is_own in zip(schema.names, np.eye(n, dtype=np.bool_), strict=True):
        evenly = ((np.arange(n_tried) + random.random(n_tried)) * len(sample) / n_tried).astype(int)
        in_order = sample[schema.inputs_of([name], rows)[0][sample].argsort(kind="stable")]
        tried = random.permutation(in_order[evenly])
        if n_tried > size:
            effects = _effects(schema, is_own, rows[np.append(patterns, tried)], contexts, run)
            ranks = np.lexsort([random.random(size), effects[:size]]).argsort()
            parts = effects[size:].argsort(kind="stable").reshape(size, -1)
            own = effects[size:][parts]
            typical = abs(own - own.mean(axis=1, keepdims=True)).argmin(axis=1)
            tried = tried[parts[np.arange(size), typical][ranks]]
        background = schema.spliced(is_own, rows[tried], background)
    return background


def _effects(schema: Schema, is_own: Flags, rows: Encoded, contexts: Encoded, run: Run) -> Doubles:
    """The output with each row's cell in the contexts, for the class that it moves most."""
    kind = schema.target.outputs
    outputs = run(
        schema.spliced(is_own, Encoded(rows.numbers[:, None], rows.codes[:, None]), contexts)
    )
    moved = outputs.reshape(len(rows), len(contexts), -1).std(axis=0).sum(axis=0).argmax()
    classes = np.full(len(outputs), moved if kind.width > 2 else kind.width - 1)
    return np.asarray(kind.explained(outputs, classes).reshape(len(rows), -1).mean(axis=1))
