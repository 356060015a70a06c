"""What the finished model makes of each column: contributions, and the leading columns' effects."""

from dataclasses import dataclass

import numpy as np

from xf_runtime._base import Doubles, Encoded
from xf_runtime._cells import Column
from xf_runtime._features import Feature
from xf_runtime._format import GraphFile
from xf_runtime._scoring import Explainer, ExplainOptions
from xf_trainer._report.findings import Findings, Predict

_OPERATIONS = 3e10
_MOST_ROWS = 200
_N_LEADING = 6
_N_POINTS = 24
_MOST_LEVELS = 10
_N_CONTEXTS = 32


@dataclass(frozen=True)
class Effect:
    """The partial dependence of the prediction on one feature."""

    column: Column
    feature: Feature
    cells: Doubles  # as encoded
    outputs: Doubles  # [cells, curves]: the mean prediction with every row set to that cell


@dataclass(frozen=True)
class Effects:
    contributions: Doubles  # [rows, n_columns]; it may have no rows
    leading: list[Effect]
    classes: list[int]
    """The indices of the classes that have a curve."""


def measure_effects(graph: GraphFile, run: Predict, findings: Findings) -> Effects:
    """Measure the columns' effects on the target or, of several, on the first."""
    card, schema, task = graph.card, graph.card.schema, graph.card.task.parts[0]
    label = task.target if len(card.task.parts) > 1 else None
    rows = findings.sample
    n_runs = _OPERATIONS / card.architecture.products(len(card.order))
    explainer = Explainer(
        graph, schema, ExplainOptions(explain=True, label=label, effort=0.25), run
    )
    n_rows = min(int(n_runs / explainer.runs_per_row), _MOST_ROWS) if findings.seconds_left else 0
    explained = rows[: n_rows if n_rows >= 10 else 0]
    contributions = explainer(explained, run(rows[: max(n_rows, 1)])[: len(explained)])[:, 1:]
    contexts = rows[: int(np.clip(n_runs / _N_LEADING / _N_POINTS / 4, 2, _N_CONTEXTS))]
    commonest = np.argsort(-np.array(card.reference.prediction_counts))[:4].tolist()
    classes = commonest if task.measured_label is None else [task.measured_class]
    leading = []
    columns = sorted(schema.columns, key=lambda column: -findings.importances[column.name])
    columns = [c for c in columns if not schema.column_encoders[c.name].has_joint_parts]
    for column in columns[:_N_LEADING]:
        span = schema.spans[column.name]
        # For a date, the most informative part is shown.
        place = span.start + int(np.argmax(card.mutual_information[span]))
        cells = np.hstack([contexts.numbers, contexts.codes])  # in float64, which holds both
        grid = _grid(column, np.hstack([rows.numbers, rows.codes])[:, place])
        if len(grid) > 1:
            cells = np.tile(cells, (len(grid), 1))
            cells[:, place] = grid.repeat(len(contexts))
            numbers, codes = np.hsplit(cells, [schema.n_numbers])
            varied = Encoded(numbers.astype(np.float32), codes.astype(np.int32))
            outputs = card.task.outputs_of(0, run(schema.completed(varied)))
            curves = outputs[:, classes] if task.classes else task.predictions(outputs)
            means = curves.reshape(len(grid), len(contexts), -1).mean(axis=1)
            leading.append(Effect(column, schema.features[place], grid, means))
    return Effects(contributions, leading, classes if task.classes else [])


def _grid(column: Column, cells: Doubles) -> Doubles:
    """Return the values to plot: the commonest codes, or numbers across the usual range."""
    if column.levels:
        codes, counts = np.unique(cells, return_counts=True)
        return codes[np.argsort(-counts, kind="stable")[:_MOST_LEVELS]]
    filled = cells[~np.isnan(cells)]
    shares = np.linspace(0.01, 0.99, _N_POINTS)
    return np.unique(np.quantile(filled, shares, method="lower")) if len(filled) else filled
