"""The one place that makes a printed figure, once the model is calibrated.

The figures are of the ensemble as it was before any refit, with its last bias and its threshold, on
rows that it had not learned from. With the user's own validation rows there is no refit, so they
are the saved model's.
"""

import logging
import math
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from xf_runtime._base import InputError, worded
from xf_runtime._format import Provenance, Sketch, hash_rows
from xf_runtime._monitoring import main_metrics
from xf_trainer._data import Dataset, Loaded
from xf_trainer._pipeline.plans import Fitted
from xf_trainer._settings import Settings, read_class_weights

logger = logging.getLogger(__name__)

_HURRIED = 0.5  # of the planned steps
_FEW_STEPS = 100
_SPARE_SECONDS = 10  # to start the networks, and to export them
_LEAST_GAIN = 0.02  # on a constant's loss, for a model that had few steps
_RECORDED = ("metric", "split_time", "split_group")


def measure(fitted: Fitted, loaded: Loaded, device: str) -> dict[str, Any]:
    """Return the card's `training`: the settings, the work done and the metrics."""
    ensemble, recipe, settings = fitted.ensemble, fitted.recipe, loaded.settings
    histories, pace = [member.history for member in ensemble.members], _pace(fitted)
    asked = {name: value for name, value in _asked(settings).items() if value is not None}
    if loaded.earlier:
        asked["updated_from"] = loaded.earlier.card.weights_sha256
    is_out_of_fold = len({member.split[1][0] for member in ensemble.members}) > 1
    facts = asked | {
        "preset": settings.preset,
        "seed": settings.seed,
        "device": device,
        "tune": settings.tune,
        "recipe": asdict(recipe) | ({"epochs": pace * recipe.epochs} if pace < 0.999 else {}),
        "planned_epochs": recipe.epochs,
        "epochs_run": [history.epochs[-1] for history in histories],
        "steps": [history.step for history in histories],
        "rows": len(fitted.rows) + (loaded.earlier.card.provenance.n_rows if loaded.earlier else 0),
        "split": _describe_split(ensemble.problem.dataset, settings),
        "measured_on": "out of fold" if is_out_of_fold else "validation",
        "measured_rows": len(ensemble.held_out),
        "metrics": ensemble.metrics(ensemble.held_out_outputs()),
        "baseline": ensemble.metrics(ensemble.constant_outputs()),
        "temperature": ensemble.temperature,
    }
    dataset, rows = ensemble.problem.dataset, ensemble.held_out
    for name, outputs in fitted.rivals.items():
        objective = ensemble.problem.objective
        if name == "earlier" and loaded.earlier:  # which decides by its own threshold
            target = loaded.earlier.card.schema.target.with_positive(
                objective.target.measured_class
            )
            objective = replace(objective, target=target)
        found = objective.metrics(dataset, rows, outputs)
        facts[name] = {"metrics": main_metrics(found, dataset.schema.target, settings.metric)}
    return facts


def check_pace(fitted: Fitted, seconds_before: float) -> None:
    """Warn of a time limit that cut training short, or refuse if it left nothing learned.

    Args:
        seconds_before: how long it took to read and prepare the table.
    """
    ensemble, pace = fitted.ensemble, _pace(fitted)
    if pace >= _HURRIED:
        return
    n_steps = min(member.history.step for member in ensemble.members)
    if n_steps < _FEW_STEPS and ensemble.gain_on_a_constant() < _LEAST_GAIN:
        histories = [member.history for member in ensemble.members]
        steps = sum(history.planned_steps * history.seconds_per_step for history in histories)
        whole, tenth = (
            math.ceil(1.5 * seconds_before + _SPARE_SECONDS + s) for s in (1.25 * steps, steps / 8)
        )
        raise InputError(
            f"The --time-limit left only {n_steps} steps of training, after which the model is no "
            "better than a constant, so none was written. The whole run needs a --time-limit of "
            f"about {whole:,} seconds, and a tenth of its steps about "
            f"{tenth:,}."
        )
    logger.warning(
        worded(
            "The --time-limit left %.3g of the %.3g epochs planned, in %d steps. The model may "
            "be far from its best: allow more time, or fewer features with --max-features."
        ),
        pace * fitted.recipe.epochs,
        fitted.recipe.epochs,
        n_steps,
    )


def record_provenance(fitted: Fitted, loaded: Loaded, facts: dict[str, Any]) -> Provenance:
    dataset, rows, settings = fitted.ensemble.problem.dataset, fitted.rows, loaded.settings
    earlier = loaded.earlier.card.provenance if loaded.earlier else Provenance()
    hashes = hash_rows(dataset.schema, dataset.rows, dataset.observed(np.arange(len(dataset)))[0])
    return Provenance(
        n_rows=facts["rows"],
        metrics=facts["metrics"],
        is_weighted=settings.weight is not None,
        weight=settings.weight,
        teacher_columns=tuple(settings.teacher_column),
        class_totals=tuple(loaded.class_totals),
        sketch=Sketch.of(hashes[rows], earlier.sketch),
        **_asked(settings),
    )


def _asked(settings: Settings) -> dict[str, Any]:
    """Return the settings that an update takes over, as JSON can hold them."""
    class_weight = settings.class_weight
    if isinstance(class_weight, Mapping):
        class_weight = {str(label): weight for label, weight in read_class_weights(class_weight)}
    return {name: getattr(settings, name) for name in _RECORDED} | {
        "class_weight": class_weight,
        "threshold": None if settings.threshold is None else str(settings.threshold),
    }


def _pace(fitted: Fitted) -> float:
    """Return the share of the planned steps that there was time for."""
    return min(float(np.mean([member.history.pace for member in fitted.ensemble.members])), 1)


def _describe_split(dataset: Dataset, settings: Settings) -> str:
    if dataset.n_given_for_validation:
        return "given for validation"
    ways = [
        words
        for words, is_used in (
            (f'the latest by "{settings.split_time}"', dataset.times is not None),
            (f'whole groups of "{settings.split_group}"', dataset.groups is not None),
        )
        if is_used
    ]
    return " and ".join(ways) or "drawn at random"
