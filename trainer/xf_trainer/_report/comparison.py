"""Our metrics on the held-out rows, with their intervals, beside the trees' and a constant's."""

from dataclasses import dataclass

import numpy as np

from xf_runtime._monitoring import Bootstrap, BootstrapMetrics
from xf_runtime._tasks import Metrics, Task
from xf_trainer._report.findings import Findings
from xf_trainer._settings import Deadline


@dataclass(frozen=True)
class Comparison:
    ours: BootstrapMetrics
    constant: BootstrapMetrics
    n_rows: int
    trees: BootstrapMetrics | None
    ours_beside_trees: BootstrapMetrics | None
    """The trees' metrics and ours on the rows that the trees scored, which may be fewer."""
    n_compared: int
    tables: dict[str, list[Metrics]]


def compare(task: Task, findings: Findings) -> Comparison:
    y_true, weights, outputs = findings.truth, findings.weights, findings.outputs
    compared = findings.compared
    bootstrap = Bootstrap(task, y_true, weights)
    ours, constant = (bootstrap.judge(task, found) for found in (outputs, findings.constant))
    deadline = Deadline.after(findings.seconds_left)
    rates = findings.baseline.outputs(deadline) if findings.baseline else None
    trees = beside = None
    if findings.baseline and rates is not None:
        paired = Bootstrap(task, y_true[compared], weights[compared])
        totals = findings.baseline.validation.totals(rates, np.arange(len(compared)))
        trees = paired.judge(task, totals)
        beside = ours if len(compared) == len(y_true) else paired.judge(task, outputs[compared])
    tables = task.tables(y_true, outputs, weights)
    return Comparison(ours, constant, len(y_true), trees, beside, len(compared), tables)
