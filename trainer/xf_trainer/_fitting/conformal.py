"""Conformal calibration: shifting each quantile until it has its share of the held-out rows."""

import logging
from typing import cast

import numpy as np
import torch
from torch import Tensor

from xf_runtime._base import Integers
from xf_runtime._tasks import Quantiles
from xf_trainer._fitting.problem import Problem
from xf_trainer._losses import effective_count

logger = logging.getLogger(__name__)

_MIN_ROWS_IN_A_TAIL = 5


def conformal_shift(problem: Problem, rows: Integers, logits: Tensor) -> Tensor:
    """Return the shift of each quantile, [n_logits], given the logits of held-out `rows`."""
    levels = problem.loss.task.quantiles
    n_rows = effective_count(problem.dataset.weights[rows])
    if n_rows / problem.new_share * min(levels[0], 1 - levels[-1]) < _MIN_ROWS_IN_A_TAIL:
        logger.warning(
            "The held-out rows, which count as %s, are too few to calibrate these quantiles "
            "closely. The outermost ones lie further out to make up for that.",
            f"{n_rows:,.0f}",
        )
    return _shift(problem, rows, logits)


def shifts_around_refit(
    problem: Problem, rows: Integers, before: Tensor, after: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the shifts for networks before and after a refit on `rows`, which are the latest.

    The refit has learned the drift of those rows, so shifting by it would count it twice. The
    next drift may go either way, so the residuals are pooled with those of the opposite drift,
    and the median stays where it is. The refit also fits its rows more tightly than it will fit
    new ones, so its quantiles are moved out to the calibrated distances from the median.

    Args:
        before, after: the networks' logits for `rows`, [rows, n_logits].
    """
    median = cast(Quantiles, problem.loss.task).levels.index(0.5)
    drift = conformal_shift(problem, rows, before)[median]
    shift = _shift(problem, np.tile(rows, 2), torch.cat([before, before + 2 * drift]))
    shift[median] = 0
    moves = np.average(
        (before - after.cpu()).numpy(), axis=0, weights=problem.dataset.weights[rows]
    )
    return shift, shift + torch.from_numpy(moves - moves[median]).float()


def _shift(problem: Problem, rows: Integers, logits: Tensor) -> Tensor:
    weights = torch.from_numpy(problem.dataset.weights[rows])
    return problem.loss.shift(logits, problem.targets()[problem.tensor(rows)], weights)
