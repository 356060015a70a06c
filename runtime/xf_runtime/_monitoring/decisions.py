"""Noticing that one of two classes is never predicted."""

import logging

import numpy as np

from xf_runtime._base import Floats, quoted, worded
from xf_runtime._format import Target, TwoProbabilities

logger = logging.getLogger(__name__)

_FEWEST_EXPECTED = 5  # rows of that class


class Decisions:
    def __init__(self, target: Target) -> None:
        self._kind = target.outputs
        self._predicted, self._expected = np.zeros((2, 2))

    def add(self, outputs: Floats) -> None:
        if isinstance(self._kind, TwoProbabilities):
            self._predicted += np.bincount(self._kind.winners(outputs), minlength=2)
            self._expected += [shares.sum() for shares in outputs.T]

    def warn(self, rows: str) -> None:
        for i in np.flatnonzero((self._predicted == 0) & (self._expected >= _FEWEST_EXPECTED)):
            logger.warning(
                worded(
                    "The class %s is never predicted: in none of the %s %s does its probability "
                    "pass the threshold. Use the probabilities, or choose a --threshold that suits."
                ),
                quoted(self._kind.classes[i]),
                f"{self._predicted.sum():,.0f}",
                rows,
            )
