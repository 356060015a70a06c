"""Checks for offsets and targets that can be read, but are probably not what the user meant."""

import logging
from functools import partial

import numpy as np

from xf_runtime._base import InputError, opt, quoted, worded
from xf_trainer._dataset import Dataset, is_additive, offset_deviance
from xf_trainer._settings import loss_of

logger = logging.getLogger(__name__)

_LARGEST_LOGARITHM = 50
_MUCH_WORSE = 1.5  # times a constant's deviance
_MOST_ROWS = 50_000
_MOST_OUTLIERS = 0.01  # of the rows
_NEARLY_ALL = 0.9  # of the variance


def check_offsets(dataset: Dataset) -> None:
    """Refuse, or warn of, offsets that seem to be on the wrong scale or of the wrong class."""
    schema, task = dataset.schema, dataset.schema.task
    column = next((column for column in schema.columns if column.kind == "offset"), None)
    if column is None or task.queries(dataset.y[:1]) is not None:  # a ranking's has any scale
        return
    values = schema.inputs_of([column.name], dataset.rows)[0] + column.origin
    problem = f"The offset {quoted(column.name)} runs from {values.min():g} to {values.max():g}"
    scale = "log-odds, log(p / (1 - p))" if dataset.n_classes else "logarithms"
    unlinked = InputError(f"{problem}, but it is added before the link. Give it as {scale}.")
    if not is_additive(task) and abs(values).max() > _LARGEST_LOGARITHM:
        raise unlinked
    if dataset.n_classes and 0 <= values.min() < values.max() <= 1:
        logger.warning("%s, as probabilities do. It is taken as %s.", problem, scale)
        return
    rows = np.random.default_rng(0).permutation(len(dataset))[:_MOST_ROWS]
    y, offsets = dataset.y[rows, 0], schema.linear_path(dataset.rows[rows])[:, 0]
    deviance = partial(offset_deviance, task, y, dataset.weights[rows])
    constant = deviance(np.zeros(len(y)))
    if not np.ptp(y) or deviance(offsets) <= _MUCH_WORSE * constant:
        return
    if task.link == "log" and values.min() > 0:
        level = np.average(y / values[rows].mean(), weights=dataset.weights[rows])
        if 1 / _MUCH_WORSE < level < _MUCH_WORSE and deviance(np.log(values[rows])) < constant:
            raise unlinked  # as they stand, they predict both the target's level and its changes
    logger.warning(
        "%s, and by itself predicts the target much worse than a constant does. Check %s.",
        problem,
        "that it is the log-odds of the positive class" if dataset.n_classes else "its scale",
    )


def warn_of_outliers(dataset: Dataset) -> None:
    """Name an extreme value, such as 99999, that would move every prediction of a mean."""
    columns = dataset.y[dataset.main_rows].T
    for task, column in zip(dataset.schema.task.parts, columns, strict=False):
        y = column[~np.isnan(column)]
        if not len(y) or task.classes or not is_additive(task) or loss_of(task).is_robust:
            continue
        squares = (y - np.median(y)) ** 2
        is_extreme = y == y[squares.argmax()]
        is_lone = is_extreme.mean() <= _MOST_OUTLIERS
        if is_lone and squares[is_extreme].sum() > _NEARLY_ALL * squares.sum():
            logger.warning(
                worded(
                    "The target %s is %g in %d row(s). They hold nearly all its variance, and "
                    "pull every prediction toward them. If that is no real value, fix it or pass "
                    f"{opt.missing}. To predict a typical value, pass {opt.loss('huber')}."
                ),
                quoted(task.target),
                y[squares.argmax()] + task.origin,
                is_extreme.sum(),
            )
