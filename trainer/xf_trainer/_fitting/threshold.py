"""Fitting the probability from which the positive class is predicted."""

import logging
from dataclasses import replace
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import roc_curve

from xf_runtime._base import Doubles, Floats, InputError, quoted
from xf_runtime._format import TwoProbabilities
from xf_trainer._fitting.ensemble import Ensemble
from xf_trainer._settings import ThresholdRule

logger = logging.getLogger(__name__)


def with_fitted_threshold(ensemble: Ensemble, rule: ThresholdRule) -> Ensemble:
    """On the held-out rows, without class weights. An update pools it with the earlier one."""
    problem, target = ensemble.problem, ensemble.problem.objective.target
    truth, weights = problem.dataset.observed(ensemble.held_out)
    truth, outputs = cast(TwoProbabilities, target.outputs).oriented(
        truth, ensemble.held_out_outputs()
    )
    earlier = target.threshold  # which only an update with the same rule has
    if truth.min() < truth.max():
        threshold = choose_threshold(rule, truth, outputs[:, 1], weights)
    elif earlier is None:
        raise InputError(
            "The held-out rows are all of one class, so no threshold can be fitted to them. Give "
            "--threshold as a number, or pass rows of both classes as --valid."
        )
    else:
        threshold = earlier
    if earlier is not None:
        threshold = earlier + problem.new_share * (threshold - earlier)
    label = quoted(target.classes[target.measured_class])
    logger.info(
        "%s is predicted from a probability of %.4g up, for its %s.", label, threshold, rule.name
    )
    return replace(ensemble, problem=problem.with_threshold(threshold))


def choose_threshold(
    rule: ThresholdRule, truth: Doubles, scores: Floats, weights: NDArray[Any]
) -> float:
    """Halfway between two scores, so that rounding moves no row across it."""
    curve = roc_curve(
        truth, scores.astype(np.float64), sample_weight=weights, drop_intermediate=False
    )
    alarms, recall, cuts = (values[1:] for values in curve)
    rate = np.average(truth, weights=weights)
    chosen = recall * rate + alarms * (1 - rate)
    precision = recall * rate / chosen
    is_reached = {"precision": precision, "recall": recall}.get(
        rule.name, recall
    ) >= rule.value - 1e-9
    merits = {
        "f1": recall / (chosen + rate),
        "balanced-accuracy": recall - alarms,
        "precision": np.where(is_reached, 1 + recall, precision),
        "recall": is_reached,
    }[rule.name]
    if not is_reached.any():
        logger.warning(
            "No threshold has a precision of %g on the held-out rows. The best, %.3g, is used.",
            rule.value,
            precision.max(),
        )
    best = int(merits.argmax())
    return float(cuts[best] + np.append(cuts, 0)[best + 1]) / 2
