"""What the finished model makes of each column: contributions, and the leading columns' effects."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xf_runtime._base import Doubles, Encoded
from xf_runtime._format import Column, GraphFile, Schema
from xf_runtime._scoring import Explainer, Explaining
from xf_trainer._report.findings import Findings, Predict

_OPERATIONS = 3e10
_MOST_ROWS = 200
_N_LEADING = 6
_N_POINTS, _MOST_LEVELS, _N_CONTEXTS = 24, 10, 32


@dataclass(frozen=True)
class Effect:
    column: Column
    places: NDArray[Any] | list[str]
    """Numbers with their origin, or the names of levels."""
    outputs: Doubles  # [places, curves]: the mean prediction, were every row's cell that one


@dataclass(frozen=True)
class Effects:
    contributions: Doubles  # [rows, n_columns]; it may have no rows
    leading: list[Effect]
    classes: list[int]
    """Those that the curves are of."""


def measure_effects(graph: GraphFile, run: Predict, findings: Findings) -> Effects:
    card, rows, schema = graph.card, findings.sample, graph.card.schema
    kind, n_runs = card.outputs, _OPERATIONS / card.architecture.products(len(card.order))
    explainer = Explainer(graph, Explaining(explain=True, effort=0.25), run)
    n_rows = min(int(n_runs / explainer.runs_per_row), _MOST_ROWS) if findings.seconds_left else 0
    explained = rows[: n_rows if n_rows >= 10 else 0]
    contributions = explainer(explained, run(rows[: max(n_rows, 1)])[: len(explained)])[:, 1:]
    contexts = rows[: int(np.clip(n_runs / _N_LEADING / _N_POINTS / 4, 2, _N_CONTEXTS))]
    classes = (
        [1]
        if len(kind.classes) == 2
        else np.argsort(-np.array(card.reference.prediction_counts))[:4].tolist()
    )
    leading = []
    columns = sorted(schema.columns, key=lambda column: -findings.importances[column.name])
    for column in [column for column in columns if column.kind != "text"][:_N_LEADING]:
        places, cells = _grid(schema, column, rows)
        if len(places) > 1:
            is_own = np.array(schema.names) == column.name
            outputs = run(
                schema.spliced(
                    is_own, Encoded(cells.numbers[:, None], cells.codes[:, None]), contexts
                )
            )
            curves = outputs[:, classes] if kind.classes else kind.predictions(outputs)
            leading.append(
                Effect(column, places, curves.reshape(len(places), len(contexts), -1).mean(axis=1))
            )
    return Effects(contributions, leading, classes if kind.classes else [])


def _grid(
    schema: Schema, column: Column, rows: Encoded
) -> tuple[NDArray[Any] | list[str], Encoded]:
    """Rows that span the column's usual values."""
    (values,) = schema.inputs_of([column.name], rows)
    found, firsts, counts = np.unique(values, return_index=True, return_counts=True)
    if column.levels:
        common = np.argsort(-counts, kind="stable")[:_MOST_LEVELS]
        names = ("(missing)", "(unseen)", *column.levels)
        return [names[code] for code in found[common]], rows[firsts[common]]
    if not (n_filled := counts[~np.isnan(found)].sum()):
        return [], rows[:0]
    chosen = np.unique(counts.cumsum().searchsorted(np.linspace(0.01, 0.99, _N_POINTS) * n_filled))
    return found[chosen].astype(np.float64) + column.origin, rows[firsts[chosen]]
