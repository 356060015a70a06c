"""A generalised linear model under a task's link, with an offset."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit, kl_div

from xf_runtime._base import Doubles
from xf_runtime._format import LARGEST_LOG
from xf_runtime._tasks import Task

Function = Callable[[Doubles], Doubles]

_RIDGE = 1e-6  # which keeps the coefficients finite where two classes are separable


def _exp(x: Doubles) -> Doubles:
    return np.asarray(np.exp(x.clip(max=LARGEST_LOG)))


# For each link that is not linear: its inverse, and the integral of that.
_INVERSES: dict[str, tuple[Function, Function]] = {
    "log": (_exp, _exp),
    "softmax": (expit, partial(np.logaddexp, 0)),
}


def is_additive(task: Task) -> bool:
    """Return whether a term that is added before the link is in the target's unit."""
    return task.link not in _INVERSES


def fit_glm(
    task: Task, x: Doubles, y: Doubles, weights: NDArray[Any], offsets: Doubles
) -> tuple[Doubles, Doubles]:
    """Return the coefficients of `x`, [rows, n], and each row's fitted mean.

    An intercept is fitted too. The columns of `x` should be of about unit size.
    """
    shares = weights / weights.sum(dtype=np.float64)
    design = np.column_stack([np.ones(len(x)), x])
    if is_additive(task):
        roots = np.sqrt(shares)
        beta = np.linalg.lstsq(design * roots[:, None], (y - offsets) * roots)[0]
        return beta[1:], design @ beta + offsets
    inverse, integral = _INVERSES[task.link]
    size = 1.0 if task.classes else float(shares @ y) or 1.0

    def loss_and_gradient(beta: Doubles) -> tuple[float, Doubles]:
        linear = design @ beta + offsets
        loss = shares @ (integral(linear) - linear * y / size) + _RIDGE * beta @ beta / 2
        return loss, (shares * (inverse(linear) - y / size)) @ design + _RIDGE * beta

    beta = minimize(loss_and_gradient, np.zeros(design.shape[1]), jac=True, method="L-BFGS-B").x
    return beta[1:], size * inverse(design @ beta + offsets)


def offset_deviance(task: Task, y: Doubles, weights: NDArray[Any], offsets: Doubles) -> float:
    """Return the mean deviance of the offsets with their best constant, up to a factor."""
    _, means = fit_glm(task, np.empty((len(y), 0)), y, weights, offsets)
    if is_additive(task):
        return float(np.average((y - means) ** 2, weights=weights))
    deviances = kl_div(y, means) + (kl_div(1 - y, 1 - means) if task.classes else 0)
    return float(np.average(deviances, weights=weights))


def standard_error(
    task: Task, x: Doubles, y: Doubles, weights: NDArray[Any], means: Doubles
) -> float:
    """Return the sandwich standard error of the coefficient of `x`, given the fitted means.

    The column `x`, [rows], is taken to be uncorrelated with the model's other columns.
    """
    slopes = 1.0 if is_additive(task) else means * (1 - means) if task.classes else means
    x = x - np.average(x, weights=weights)
    curvature = float((weights * slopes) @ x**2)
    return float(np.linalg.norm(weights * x * (y - means))) / curvature if curvature else np.inf


def without_offsets(
    task: Task, y: Doubles, weights: NDArray[Any], offsets: Doubles
) -> tuple[Doubles, NDArray[Any]]:
    """Return targets and weights for a model that takes no offsets, to which `with_offsets` adds.

    Under a log link the targets become weighted ratios. Classes have no such form, and stay.
    """
    if task.classes or not offsets.any():
        return y, weights
    if is_additive(task):
        return y - offsets, weights
    factors = _exp(offsets.clip(-LARGEST_LOG))
    return y / factors, weights * factors / factors.mean()


def with_offsets(task: Task, predictions: Doubles, offsets: Doubles) -> Doubles:
    """Return the predictions, [rows, n], of a model that learned `without_offsets`, [rows, 1]."""
    if task.classes:
        return predictions
    return predictions + offsets if is_additive(task) else predictions * _exp(offsets)
