"""Measuring the calibrated model. Every figure that is printed comes from here.

The figures are of the ensemble as it was before any refit, with its last bias and its decision
rule, on rows that it had not learned from. With the user's validation rows there is no refit, so
they are the saved model's.
"""

import logging
import math
from dataclasses import asdict, replace
from itertools import cycle, islice
from typing import Any

import numpy as np

from xf_runtime._base import InputError, opt, worded
from xf_runtime._format import Provenance, Sketch, hash_rows
from xf_trainer._dataset import Dataset
from xf_trainer._reading import Table, column_options, settings_to_keep
from xf_trainer._settings import KEPT_BY_UPDATES, Settings
from xf_trainer._stages.setup import Fitted
from xf_trainer._workspace import Progress

logger = logging.getLogger(__name__)

_MIN_PACE = 0.5  # of the planned steps
_FEW_STEPS = 100
_SPARE_SECONDS = 10  # to start the networks, and to export them
_MIN_GAIN = 0.02  # over a constant's loss, for a model that had few steps


def measure_model(fitted: Fitted, table: Table, device: str) -> tuple[dict[str, Any], Provenance]:
    """Return the card's `training`, which is for people, and its `provenance`."""
    ensemble, recipe, settings = fitted.ensemble, fitted.layout.recipe, table.settings
    dataset, rows, loss = ensemble.problem.dataset, fitted.layout.rows, ensemble.problem.loss
    histories = [member.history for member in ensemble.members]
    pace = _pace(fitted)
    kept = settings_to_keep(settings, recipe, loss.task)
    earlier = table.earlier and table.earlier.card
    past = earlier.provenance if earlier else Provenance()
    asked = {
        k: kept[k] for k in (*KEPT_BY_UPDATES, "split_time", "split_group") if kept[k] is not None
    }
    if earlier:
        asked["updated_from"] = earlier.weights_sha256
    spill = ensemble.problem.spill
    n_learned = int(spill.block_sizes(with_held=recipe.refit).sum()) if spill else len(rows)
    is_out_of_fold = len({member.split[1][0] for member in ensemble.members}) > 1
    facts: dict[str, Any] = asked | {
        "preset": settings.preset,
        "seed": settings.seed,
        "device": device,
        "tune": settings.tune,
        "inputs": list(table.inputs),
        **column_options(settings),
        "recipe": asdict(recipe) | ({"epochs": pace * recipe.epochs} if pace < 0.999 else {}),
        "member_changes": list(islice(cycle(fitted.layout.changes), len(histories))),
        "planned_epochs": recipe.epochs,
        "epochs_run": [history.epochs[-1] for history in histories],
        "steps": [history.step for history in histories],
        "rows": n_learned + past.n_rows,
        "split": _describe_split(dataset, settings),
        "measured_on": "out of fold" if is_out_of_fold else "validation",
        "measured_rows": len(ensemble.held_out),
        "metrics": ensemble.metrics(ensemble.held_out_outputs()),
        "baseline": ensemble.metrics(ensemble.constant_outputs()),
        "temperature": ensemble.temperature.squeeze().tolist(),
    }
    if dataset.schema.linear:
        facts["linear"] = {"metrics": ensemble.metrics(ensemble.linear_outputs())}
    for name, (task, outputs) in fitted.comparisons.items():
        found = replace(loss, task=task).metrics(dataset, ensemble.held_out, outputs)
        facts[name] = {"metrics": loss.task.main_metrics(found, settings.metric)}
    y_true, _ = dataset.observed(np.arange(len(dataset)))
    hashes = hash_rows(dataset.schema, dataset.rows, y_true[:, : len(loss.parts)])
    return facts, Provenance(
        n_rows=facts["rows"],
        metrics=facts["metrics"],
        class_totals=tuple(table.class_totals),
        sketch=Sketch.of(hashes[rows], past.sketch),
        **kept,
    )


def check_pace(fitted: Fitted, seconds_before: float, progress: Progress) -> None:
    """Warn of a time limit that cut training short, or refuse if it left nothing learned.

    Args:
        seconds_before: how long it took to read and prepare the table.
    """
    ensemble, pace = fitted.ensemble, _pace(fitted)
    if pace >= _MIN_PACE:
        return
    histories = [member.history for member in ensemble.members]
    n_steps = min(history.step for history in histories)
    if n_steps < _FEW_STEPS and ensemble.gain_over_constant() < _MIN_GAIN:
        seconds = sum(history.planned_steps * history.seconds_per_step for history in histories)
        overhead = 1.5 * seconds_before + _SPARE_SECONDS
        whole = math.ceil(overhead + 1.25 * seconds)
        tenth = math.ceil(overhead + seconds / 8)
        progress.discard()
        raise InputError(
            f"The {opt.time_limit} left only {n_steps} steps of training, after which the model "
            "is no better than a constant, so none was written. The whole run needs a "
            f"{opt.time_limit} of about {whole:,} seconds, and a tenth of its steps about "
            f"{tenth:,}."
        )
    logger.warning(
        worded(
            f"The {opt.time_limit} left %.3g of the %.3g epochs planned, in %d steps. The model "
            "may be far from its best: allow more time, or fewer features with "
            f"{opt.max_features}."
        ),
        pace * fitted.layout.recipe.epochs,
        fitted.layout.recipe.epochs,
        n_steps,
    )


def _pace(fitted: Fitted) -> float:
    """Return the share of the planned steps that there was time for."""
    return min(float(np.mean([member.history.pace for member in fitted.ensemble.members])), 1)


def _describe_split(dataset: Dataset, settings: Settings) -> str:
    if dataset.n_validation_rows:
        return "given for validation"
    ways = []
    if dataset.times is not None:
        ways.append(f'the latest by "{settings.split_time}"')
    if settings.split_group:
        ways.append(f'whole groups of "{settings.split_group}"')
    elif settings.rank_within:
        ways.append(f'whole queries of "{settings.rank_within}"')
    elif dataset.groups is not None:
        ways.append("drawn at random, each with its copies")
    return " and ".join(ways) or "drawn at random"
