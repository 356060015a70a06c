"""What the report needs of a training run, which is small enough for an estimator to keep."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xf_runtime._base import Doubles, Encoded, Floats, Integers, as_keyword, worded
from xf_runtime._features import Verdict
from xf_runtime._tasks import Task
from xf_trainer._fitting import Ensemble, History
from xf_trainer._report.baseline import Baseline
from xf_trainer._settings import Deadline

HISTORY_KEYS = ("member", "epoch", "training_loss", "validation_loss")
_MOST_POINTS = 100  # of one member's curve
_MOST_ROWS = 100_000
_SAMPLE_CELLS = 100_000
_MOST_SHUFFLED_ROWS = 2_000
_SHUFFLING_OPERATIONS = 1e10

Predict = Callable[[Encoded], Floats]


@dataclass(frozen=True)
class Findings:
    verdicts: list[Verdict]
    histories: list[History]
    loss_name: str
    task: Task
    """The task that the held-out rows are judged by. A refit may change its decision rule."""
    truth: Doubles
    weights: NDArray[Any]
    outputs: Floats
    constant: Doubles
    """Targets, weights, outputs and a constant's outputs of the held-out rows, sampled if many."""
    compared: Integers
    """The indices, among the held-out rows, of the first member's validation rows."""
    baseline: Baseline | None
    sample: Encoded
    importances: dict[str, float]
    """For each column, the rise in the first member's validation loss when it is shuffled."""
    seconds_left: float

    def facts(self) -> dict[str, Any]:
        """Return what the card keeps of these, for the estimators: the columns and the curves."""
        columns = [
            {
                "name": verdict.name,
                "kind": verdict.kind,
                "missing_share": round(verdict.missing_share, 6),
                "importance": _rounded(self.importances.get(verdict.name, 0)),
                "note": worded(verdict.note, as_keyword),
            }
            for verdict in self.verdicts
        ]
        points = [
            (member, *map(_rounded, point))
            for member, history in enumerate(self.histories)
            for point in _thinned(history)
        ]
        curves = map(list, zip(*points, strict=True))
        return {"columns": columns, "history": dict(zip(HISTORY_KEYS, curves, strict=True))}


def _thinned(history: History) -> list[tuple[float, float, float]]:
    losses = history.training_losses, history.validation_losses
    points = list(zip(history.epochs, *losses, strict=True))
    return points[:: -math.ceil(len(points) / _MOST_POINTS)][::-1]


def _rounded(value: float) -> float:
    return float(f"{value:.6g}") if math.isfinite(value) else 0.0


def collect_findings(
    ensemble: Ensemble, predict: Predict, verdicts: list[Verdict], seed: int, deadline: Deadline
) -> Findings:
    """Collect what the report needs from a trained ensemble.

    `predict` is the first member as it was before it saw its validation rows.
    """
    problem, dataset = ensemble.problem, ensemble.problem.dataset
    training, validation = ensemble.members[0].split
    random = np.random.default_rng(seed)
    kept = np.sort(random.permutation(len(ensemble.held_out))[:_MOST_ROWS])
    rows = ensemble.held_out[kept]
    compared = np.flatnonzero(np.isin(rows, validation))
    y_true, weights = dataset.observed(rows)
    return Findings(
        verdicts=verdicts,
        histories=[member.history for member in ensemble.members],
        loss_name=problem.loss.title,
        task=problem.loss.task,
        truth=y_true,
        weights=weights,
        outputs=dataset.totals(ensemble.held_out_outputs()[kept], rows),
        constant=dataset.totals(ensemble.constant_outputs()[: len(rows)], rows),
        compared=compared,
        baseline=Baseline.of(problem, (training, rows[compared]), seed),
        sample=dataset.rows[problem.sample_rows[: _SAMPLE_CELLS // len(problem.order)]],
        importances=_importances(ensemble, predict, random),
        seconds_left=deadline.seconds_left,
    )


def _importances(
    ensemble: Ensemble, predict: Predict, random: np.random.Generator
) -> dict[str, float]:
    problem, member = ensemble.problem, ensemble.members[0]
    network, schema = member.held_out_network, problem.dataset.schema
    operations = len(schema.columns) * network.shape.products(len(problem.order))
    n_rows = int(np.clip(_SHUFFLING_OPERATIONS / operations, 16, _MOST_SHUFFLED_ROWS))
    rows = random.permutation(member.split[1])[:n_rows]
    original = problem.dataset.rows[rows]

    def loss(table: Encoded) -> float:
        rates = predict(table) / schema.multipliers(table).astype(np.float64)
        return problem.loss.mean_loss(problem.dataset, rows, rates)

    base = loss(original)
    shuffled = original[random.permutation(len(rows))]
    masks = np.eye(len(schema.names), dtype=np.bool_)
    return {
        name: loss(schema.spliced(is_shuffled, shuffled, original)) - base
        for name, is_shuffled in zip(schema.names, masks, strict=True)
    }
