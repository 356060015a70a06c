"""What training tells the user."""

import logging
from typing import Any

import numpy as np
import torch

from xf_runtime._base import Integers, format_table, printable
from xf_runtime._encoding import Verdict
from xf_runtime._format import GraphFile
from xf_runtime._monitoring import Decisions, describe_metrics
from xf_trainer._data import Dataset, Split
from xf_trainer._fitting import Ensemble
from xf_trainer._pipeline.packaging import describe_speed, package
from xf_trainer._settings import Recipe

logger = logging.getLogger(__name__)


def log_columns(dataset: Dataset, verdicts: list[Verdict]) -> None:
    target = dataset.schema.target
    lines = [
        (v.name, v.kind, f"{v.missing_share:.1%}" if v.missing_share else "", v.note)
        for v in verdicts
    ]
    lines += [(number.name, "derived", "", "") for number in dataset.schema.derived]
    lines += [(c.name, "cross", "", f"{len(c.keys):,} levels") for c in dataset.schema.crosses]
    logger.info("%s", format_table([("column", "kind", "missing", "notes"), *lines]))
    logger.info("Target %s (--task overrides), %s rows.", target.describe(), f"{len(dataset):,}")


def log_plan(recipe: Recipe, splits: list[Split], n_features: int, device: torch.device) -> None:
    net = recipe.architecture(n_features)
    logger.info(
        "Training %d x ExcelFormer (d = %d, leading tokens = %d, layers = %d, blocks = %d) "
        "for up to %.3g epochs on %s.",
        len(splits),
        recipe.d_model,
        net.n_leading,
        net.n_layers,
        net.n_blocks,
        recipe.epochs,
        device.type,
    )


def log_results(facts: dict[str, Any], ensemble: Ensemble, seconds: float) -> None:
    target = ensemble.problem.objective.target
    lines = [("ExcelFormer", facts["metrics"]), ("constant baseline", facts["baseline"])]
    for key, name in (("teacher", "teacher"), ("earlier", "before the update")):
        if key in facts:
            lines.insert(0, (name, facts[key]["metrics"]))
    logger.info(
        "Trained in %.0f s. Metrics, %s (%s rows, %s):\n%s",
        seconds,
        facts["measured_on"],
        f"{facts['measured_rows']:,}",
        printable(facts["split"]),
        format_table([(name, describe_metrics(metrics, target)) for name, metrics in lines]),
    )
    if facts["recipe"]["refit"]:
        logger.info(
            "Those are the figures before a last refit, in which it learned those rows too."
        )
    if ensemble.gain_on_a_constant() <= 0:
        logger.warning("The model is no better than a constant on the held-out rows.")
    if facts["metrics"].get(metric := facts.get("metric"), 0) is None:
        logger.warning(
            "The held-out rows do not define %s, so the loss was watched instead.", metric
        )
    decisions = Decisions(target)
    decisions.add(ensemble.held_out_outputs())
    decisions.warn("held-out rows")


def log_speeds(teacher: Ensemble, student: GraphFile, rows: Integers, seed: int) -> None:
    graphs = {"teacher": package(teacher.on_cpu(), rows, {}, seed)[0], "student": student}
    sample = teacher.problem.dataset.rows[rows[np.arange(4096) % len(rows)]]
    lines = [(name, describe_speed(graph, sample)) for name, graph in graphs.items()]
    logger.info("The student is the model saved.\n%s", format_table(lines))
