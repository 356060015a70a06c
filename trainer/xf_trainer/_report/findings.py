"""What the report needs of a training run, which is small enough for an estimator to keep."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xf_runtime._base import Doubles, Encoded, Floats, Integers
from xf_runtime._features import Verdict
from xf_trainer._fitting import Ensemble, History
from xf_trainer._report.baseline import Baseline
from xf_trainer._settings import Deadline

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
    truth: Doubles
    weights: NDArray[Any]
    outputs: Floats
    constant: Doubles
    """All four for the held-out rows, or some of them if they are very many."""
    compared: Integers
    """The places among those of the first member's validation rows."""
    baseline: Baseline | None
    sample: Encoded
    importances: dict[str, float]
    """For each column, the rise in the first member's validation loss when it is shuffled."""
    seconds_left: float


def investigate(
    ensemble: Ensemble, predict: Predict, verdicts: list[Verdict], seed: int, deadline: Deadline
) -> Findings:
    """`predict` is the first member as it was before it saw its validation rows."""
    problem, random = ensemble.problem, np.random.default_rng(seed)
    dataset, (training, validation) = problem.dataset, ensemble.members[0].split
    kept = np.sort(random.permutation(len(ensemble.held_out))[:_MOST_ROWS])
    rows = ensemble.held_out[kept]
    compared = np.flatnonzero(np.isin(rows, validation))
    truth, weights = dataset.observed(rows)
    return Findings(
        verdicts=verdicts,
        histories=[member.history for member in ensemble.members],
        loss_name=problem.loss.title,
        truth=truth,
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

    base, shuffled = loss(original), original[random.permutation(len(rows))]
    return {
        name: loss(schema.spliced(is_shuffled, shuffled, original)) - base
        for name, is_shuffled in zip(
            schema.names, np.eye(len(schema.names), dtype=np.bool_), strict=True
        )
    }
