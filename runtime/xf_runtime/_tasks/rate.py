"""Predicting a positive number through a log link: a count, an amount, or a rate of either.

If the model has an exposure among its columns, every backend multiplies the rate by it.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xf_runtime._base import Doubles, opt
from xf_runtime._cells import refuse_first
from xf_runtime._tables import Batch
from xf_runtime._tasks.metrics import RowTerms
from xf_runtime._tasks.value import Value


class Rate(Value):
    """Regression with a log link and a Tweedie deviance.

    `loss_parameter` is the deviance's power: 1 for Poisson, and 2 for gamma.
    """

    kind = "rate"
    may_have_origin = False

    @property
    def link(self) -> str:
        return "log"

    @property
    def logit_scale(self) -> float:
        return 1.0

    def error(self, found: NDArray[Any], expected: NDArray[Any]) -> float:
        """Return the largest error relative to the output, since exp's errors grow with it."""
        sizes = np.maximum(expected.astype(np.float64) / self.scale, 1)
        return super().error(found / sizes, expected / sizes)

    def check_targets(
        self, batch: Batch, y_true: Doubles, multipliers: Callable[[], NDArray[Any]]
    ) -> None:
        y = y_true[:, 0]
        takes_zero = self.loss_parameter < 2
        rule = f"{'0 or more' if takes_zero else 'above 0'}, as the {self.loss} loss needs"
        complaint = f"is not {rule}. Fix it, or choose another {opt.loss}."
        refuse_first(batch, self.target, y < 0 if takes_zero else y <= 0, complaint)
        complaint = "cannot happen with an exposure of 0. Fix one of them."
        refuse_first(batch, self.target, (y > 0) & (multipliers()[:, 0] == 0), complaint)

    @property
    def loss_metric(self) -> str:
        return "deviance"

    @property
    def loss_unit(self) -> float:
        return float(self.scale ** (2 - self.loss_parameter))

    def _loss_terms(self, y: Doubles, outputs: Doubles) -> RowTerms:
        p = self.loss_parameter
        mean = np.maximum(outputs[:, 0], 1e-300)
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
