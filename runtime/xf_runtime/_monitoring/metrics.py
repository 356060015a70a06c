"""What is measured of each kind of prediction. Training and the commands that judge share it.

A metric is made of weighted means of terms, one for each row, or of the rows' ranks. So it can be
gathered batch by batch, and drawn again with other weights.
"""

import math
from abc import ABC, abstractmethod
from typing import Any, ClassVar, cast

import numpy as np
from numpy.typing import NDArray

from xf_runtime._base import Doubles, Integers, quoted
from xf_runtime._format import Probabilities, Quantiles, Target, TwoProbabilities

Metrics = dict[str, float | None]
"""A metric that the rows do not define, such as the AUC of one class, is None."""
RowTerms = dict[str, NDArray[Any]]

HIGHER_IS_BETTER = ("auc", "average_precision", "accuracy", "precision", "recall", "f1", "r2")
LOWER_IS_BETTER = ("log_loss", "brier", "rmse", "mae", "huber", "deviance", "pinball")
ONE_CLASS_METRICS = (
    *("average_precision", "precision", "recall", "f1"),
    *("mean_prediction", "mean_actual"),
)

# Ranks treat log-odds within 1e-4 of each other as ties.
N_RANKS = 2**19
_LOGIT_RANGE = 32.0
_SMALLEST_PROBABILITY = 1e-15


class Measures(ABC):
    """`truth` [rows] holds values less the origin, or class indices. `outputs` are the graph's."""

    loss: ClassVar[str]
    """The metric by which two models are compared."""
    is_ranked: ClassVar[bool] = False

    def __init__(self, target: Target) -> None:
        self.target = target

    @staticmethod
    def of(target: Target) -> "Measures":
        return _MEASURES[target.objective](target)

    @abstractmethod
    def terms(self, truth: Doubles, outputs: Doubles) -> RowTerms: ...

    def metrics(self, means: dict[str, float]) -> Metrics:
        """From the terms' means. The headline metric comes first."""
        return dict(means)


class _OfValues(Measures):
    loss = "rmse"
    _shift: float | None = None

    def terms(self, truth: Doubles, outputs: Doubles) -> RowTerms:
        if self._shift is None:  # keeps the variance exact when the target has a large offset
            self._shift = float(truth.mean())
        error, centred = self.target.outputs.central(outputs)[:, 0] - truth, truth - self._shift
        own = {"rmse": error**2, "mae": abs(error), "error": error}
        return self._own_terms(truth, outputs) | own | {"centred": centred, "square": centred**2}

    def _own_terms(self, truth: Doubles, outputs: Doubles) -> RowTerms:
        return {}

    def metrics(self, means: dict[str, float]) -> Metrics:
        centred, square, error = map((found := dict(means)).pop, ("centred", "square", "error"))
        variance, actual = square - centred**2, centred + (self._shift or 0) + self.target.origin
        return {self.loss: None, **found} | {
            "rmse": math.sqrt(means["rmse"]),
            "r2": 1 - means["rmse"] / variance if variance > 0 else None,
            "mean_prediction": actual + error,
            "mean_actual": actual,
        }


class _OfMedians(_OfValues):
    loss = "mae"


class _OfHuber(_OfValues):
    loss = "huber"

    def _own_terms(self, truth: Doubles, outputs: Doubles) -> RowTerms:
        inner = np.minimum(error := abs(outputs[:, 0] - truth), self.target.loss_parameter)
        return {"huber": inner * (error - inner / 2)}


class _OfPositiveValues(_OfValues):
    loss = "deviance"

    def _own_terms(self, truth: Doubles, outputs: Doubles) -> RowTerms:
        """Tweedie's, of which Poisson's has the power 1, and the gamma's 2."""
        p, y, mean = self.target.loss_parameter, truth, np.maximum(outputs[:, 0], 1e-300)
        with np.errstate(invalid="ignore", divide="ignore"):  # where the loss cannot take `y`
            if p == 1:
                half = y * np.log(np.where(y == 0, 1, y / mean)) - y + mean
            elif p == 2:
                half = np.log(mean / y) + y / mean - 1
            else:
                half = (y ** (2 - p) / (2 - p) - y * mean ** (1 - p)) / (1 - p)
                half += mean ** (2 - p) / (2 - p)
        is_possible = (outputs[:, 0] > 0) | ((outputs[:, 0] == 0) & (y == 0))
        return {"deviance": np.where(is_possible, 2 * half, np.nan)}


class _OfQuantiles(_OfValues):
    loss = "pinball"

    def _own_terms(self, truth: Doubles, outputs: Doubles) -> RowTerms:
        above = truth[:, None] - cast(Quantiles, self.target.outputs).asked_for(outputs)
        levels = np.array(self.target.quantiles)
        terms = {"pinball": (above * (levels - (above < 0))).mean(axis=1)}
        if len(levels) > 1:
            terms["coverage"] = (above[:, 0] >= 0) & (above[:, -1] <= 0)
        return terms | {f"below_{level}": above[:, i] <= 0 for i, level in enumerate(levels)}


class _OfClasses(Measures):
    loss = "log_loss"

    def terms(self, truth: Doubles, outputs: Doubles) -> RowTerms:
        own = outputs[np.arange(len(truth)), truth.astype(np.int64)]
        return {
            "accuracy": cast(Probabilities, self.target.outputs).winners(outputs) == truth,
            "log_loss": -np.log(np.maximum(own, _SMALLEST_PROBABILITY)),
            "brier": np.square(outputs).sum(axis=1) - 2 * own + 1,
        }


class _OfTwoClasses(_OfClasses):
    is_ranked = True

    def terms(self, truth: Doubles, outputs: Doubles) -> RowTerms:
        kind, terms = cast(TwoProbabilities, self.target.outputs), super().terms(truth, outputs)
        chosen = kind.winners(outputs) == kind.positive
        truth, outputs = kind.oriented(truth, outputs)
        return terms | {
            "brier": np.square(outputs[:, 1] - truth),
            "mean_prediction": outputs[:, 1],
            "mean_actual": truth,
            "chosen": chosen,
            "found": chosen * truth,
        }

    def metrics(self, means: dict[str, float]) -> Metrics:
        chosen, found = map((others := dict(means)).pop, ("chosen", "found"))
        actual = means["mean_actual"]
        decisions: Metrics = {
            "precision": found / chosen if chosen else None,
            "recall": found / actual if actual else None,
            "f1": 2 * found / (chosen + actual) if chosen + actual else None,
        }
        return {**others, **decisions}


_MEASURES: dict[str, type[Measures]] = {
    "binary": _OfTwoClasses,
    "multiclass": _OfClasses,
    "regression": _OfValues,
    "absolute": _OfMedians,
    "huber": _OfHuber,
    **dict.fromkeys(("poisson", "gamma", "tweedie"), _OfPositiveValues),
    "pinball": _OfQuantiles,
}


def ranks_of(target: Target, truth: Doubles, outputs: Doubles) -> tuple[Integers, Integers]:
    """Return 1 for each row of the positive class, and a rank that rises with its probability."""
    truth, outputs = cast(TwoProbabilities, target.outputs).oriented(truth, outputs)
    logs = np.log(np.maximum(outputs, _SMALLEST_PROBABILITY))
    share = np.clip((logs[:, 1] - logs[:, 0]) / (2 * _LOGIT_RANGE) + 0.5, 0, 1)
    return truth.astype(np.int64), np.asarray(share * (N_RANKS - 1), np.int64)


def ranking_metrics(negatives: Doubles, positives: Doubles) -> Metrics:
    """From each class's weight at each rank."""
    if not (n_pairs := negatives.sum() * positives.sum()):
        return dict.fromkeys(("auc", "average_precision"))
    beaten = np.cumsum(negatives) - negatives / 2
    found, chosen = (np.cumsum(own[::-1])[::-1] for own in (positives, positives + negatives))
    precisions = found / np.maximum(chosen, 1e-300)
    return {
        "auc": float((positives * beaten).sum() / n_pairs),
        "average_precision": float((positives * precisions).sum() / positives.sum()),
    }


def as_error(name: str, value: float | None) -> float:
    """A metric's value, turned so that lower is better."""
    if value is None:
        return math.inf
    return -value if name in HIGHER_IS_BETTER else value


def metric_title(name: str, target: Target) -> str:
    """Return a metric's name, with the class that it is about if it is about one."""
    if name in ONE_CLASS_METRICS and len(target.classes) == 2:
        return f"{name} of {quoted(target.classes[target.measured_class])}"
    return name


def describe_metrics(metrics: Metrics, target: Target) -> str:
    return ", ".join(f"{metric_title(k, target)} {format_number(v)}" for k, v in metrics.items())


def main_metrics(metrics: Metrics, target: Target, watched: str | None = None) -> Metrics:
    """The few that a summary gives."""
    names = {"auc", "accuracy", "rmse", "mae", "r2", "coverage", Measures.of(target).loss, watched}
    if target.threshold is not None:
        names |= {"precision", "recall", "f1"}
    return {name: value for name, value in metrics.items() if name in names}


def format_number(value: float | None) -> str:
    if value is None:
        return "undefined"
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}"
