"""The log messages that describe a run's columns, plan, results and speed."""

import logging
from typing import Any

import numpy as np
import torch

from xf_runtime._base import FIRST_LEVEL_CODE, Integers, format_table, opt, printable, worded
from xf_runtime._features import Verdict
from xf_runtime._format import GraphFile
from xf_trainer._dataset import Dataset
from xf_trainer._fitting import Ensemble
from xf_trainer._settings import Recipe
from xf_trainer._stages.package import describe_speed, package_model

logger = logging.getLogger(__name__)


def log_columns(dataset: Dataset, verdicts: list[Verdict]) -> None:
    task = dataset.schema.task
    lines = [
        (v.name, v.kind, f"{v.missing_share:.1%}" if v.missing_share else "", worded(v.note))
        for v in verdicts
    ]
    for generated in dataset.schema.generated:
        levels = f"{generated.n_codes - FIRST_LEVEL_CODE:,} levels" if generated.n_codes else ""
        lines.append((generated.name, generated.kind, "", levels))
    logger.info("%s", format_table([("column", "kind", "missing", "notes"), *lines]))
    n_rows = len(dataset.main_rows) * dataset.represented + dataset.n_validation_rows
    logger.info(
        worded(f"Target %s ({opt.task} overrides), %s rows."), task.describe(), f"{n_rows:,.0f}"
    )
    if dataset.represented > 1:
        logger.info(
            "Those notes are of a sample of %s rows. All the rows will be trained on from disk.",
            f"{len(dataset.main_rows):,}",
        )


def log_plan(recipe: Recipe, n_members: int, n_features: int, device: torch.device) -> None:
    net = recipe.architecture(n_features)
    logger.info(
        "Training %d x ExcelFormer (d = %d, leading tokens = %d, layers = %d, blocks = %d) "
        "for up to %.3g epochs on %s.",
        n_members,
        recipe.d_model,
        net.n_leading,
        net.n_layers,
        net.n_blocks,
        recipe.epochs,
        device.type,
    )


def log_results(facts: dict[str, Any], ensemble: Ensemble, seconds: float) -> None:
    task = ensemble.problem.loss.task
    lines = [("ExcelFormer", facts["metrics"]), ("constant baseline", facts["baseline"])]
    for key, name in (("teacher", "teacher"), ("earlier", "before the update")):
        if key in facts:
            lines.insert(0, (name, facts[key]["metrics"]))
    if "linear" in facts:
        lines.insert(-1, ("offset or trend alone", facts["linear"]["metrics"]))
    logger.info(
        "Trained in %.0f s. Metrics, %s (%s rows, %s):\n%s",
        seconds,
        facts["measured_on"],
        f"{facts['measured_rows']:,}",
        printable(facts["split"]),
        format_table([row for line in lines for row in task.metric_lines(*line)]),
    )
    if facts["recipe"]["refit"]:
        logger.info(
            "Those are the figures before a last refit, in which it learned those rows too."
        )
    if ensemble.gain_over_constant() <= 0:
        logger.warning("The model is no better than a constant on the held-out rows.")
    metric = facts.get("metric")
    if facts["metrics"].get(metric, 0) is None:
        logger.warning(
            "The held-out rows do not define %s, so the loss was watched instead.", metric
        )
    task.warn_of_decisions(task.count_decisions(ensemble.held_out_outputs()), "held-out rows")


def log_speeds(teacher: Ensemble, student: GraphFile, rows: Integers, seed: int) -> None:
    graphs = {"teacher": package_model(teacher.on_cpu(), rows, {}, seed)[0], "student": student}
    sample = teacher.problem.dataset.rows[rows[np.arange(4096) % len(rows)]]
    lines = [(name, describe_speed(graph, sample)) for name, graph in graphs.items()]
    logger.info("The student is the model saved.\n%s", format_table(lines))
