"""Our metrics on the held-out rows, with their intervals, beside the trees' and a constant's."""

from dataclasses import dataclass

import numpy as np

from xf_runtime._monitoring import Bootstrap, Judged
from xf_runtime._tasks import Metrics, Task
from xf_trainer._report.findings import Findings
from xf_trainer._settings import Deadline


@dataclass(frozen=True)
class Comparison:
    ours: Judged
    constant: Judged
    n_rows: int
    trees: Judged | None
    ours_beside_trees: Judged | None
    """Both on the rows that the trees were measured on, which may be fewer."""
    n_compared: int
    tables: dict[str, list[Metrics]]


def compare(task: Task, findings: Findings) -> Comparison:
    truth, weights, outputs, among = (
        findings.truth,
        findings.weights,
        findings.outputs,
        findings.compared,
    )
    bootstrap, trees, beside = Bootstrap(truth, weights), None, None
    ours, constant = (bootstrap.judge(task, found) for found in (outputs, findings.constant))
    deadline = Deadline.after(findings.seconds_left)
    rates = findings.baseline.outputs(deadline) if findings.baseline else None
    if findings.baseline and rates is not None:
        paired = Bootstrap(truth[among], weights[among])
        trees = paired.judge(
            task, findings.baseline.validation.totals(rates, np.arange(len(among)))
        )
        beside = ours if len(among) == len(truth) else paired.judge(task, outputs[among])
    tables = task.tables(truth, outputs, weights)
    return Comparison(ours, constant, len(truth), trees, beside, len(among), tables)
