"""Our metrics on the held-out rows, with their intervals, beside the trees' and a constant's."""

from dataclasses import dataclass

import numpy as np

from xf_runtime._format import Target
from xf_runtime._monitoring import Bootstrap, Judged, Metrics, threshold_table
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
    thresholds: list[Metrics]


def compare(target: Target, findings: Findings) -> Comparison:
    truth, weights, outputs, among = (
        findings.truth,
        findings.weights,
        findings.outputs,
        findings.compared,
    )
    bootstrap, trees, beside = Bootstrap(truth, weights), None, None
    ours, constant = (bootstrap.judge(target, own) for own in (outputs, findings.constant))
    deadline = Deadline.after(findings.seconds_left)
    rates = findings.baseline.outputs(deadline) if findings.baseline else None
    if findings.baseline and rates is not None:
        paired = Bootstrap(truth[among], weights[among])
        trees = paired.judge(
            target, findings.baseline.validation.exposed(rates, np.arange(len(among)))
        )
        beside = ours if len(among) == len(truth) else paired.judge(target, outputs[among])
    thresholds = (
        threshold_table(target, truth, outputs, weights) if len(target.classes) == 2 else []
    )
    return Comparison(ours, constant, len(truth), trees, beside, len(among), thresholds)
