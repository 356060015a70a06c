"""Encoded rows with their targets and weights."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xf_runtime._base import Doubles, Encoded, Flags, Floats, Integers
from xf_runtime._format import Schema
from xf_trainer._settings import ROBUST_LOSSES

_MOST_DIRECTIONS = 16
_TAME = 5  # units


@dataclass(frozen=True)
class Dataset:
    """All the rows, stored once. Training, validation and folds are indices into it."""

    schema: Schema
    rows: Encoded
    truth: Doubles  # [rows]: class indices, or values less the origin, for a unit of exposure
    weights: Floats  # [rows], in the loss, with a mean of 1 among the training file's rows
    n_given_for_validation: int = 0
    """So many of the last rows came from the user's own validation table."""
    teacher_outputs: Doubles | None = None  # [rows, n_outputs], if the table had them
    emphasis: Doubles | None = None
    """The part of each weight that is the class's or the exposure's, and that metrics leave out."""
    times: Doubles | None = None
    groups: Integers | None = None
    """What splits must respect, for the training file's rows."""
    unseen_texts: Mapping[str, float] = field(default_factory=dict)
    """For each text column, the share of rows that would be unseen, were each held out in turn."""

    def __len__(self) -> int:
        return len(self.truth)

    @property
    def n_classes(self) -> int:
        return len(self.schema.target.classes)

    @property
    def own_rows(self) -> Integers:
        """Those of the training file."""
        return np.arange(len(self) - self.n_given_for_validation)

    @cached_property
    def unit(self) -> float:
        """About how far `truth` strays from its middle."""
        if self.schema.exposure is not None:
            return float(np.average(self.truth**2, weights=self.weights) ** 0.5)
        return (self.n_classes - 1) / 2 if self.n_classes else self.schema.target.scale

    @cached_property
    def tamed(self) -> Doubles:
        """`truth`, without the wild values that a robust loss would pay little heed to."""
        if self.schema.target.loss not in ROBUST_LOSSES:
            return self.truth
        middle = np.median(self.truth[self.own_rows])
        return self.truth.clip(middle - _TAME * self.unit, middle + _TAME * self.unit)

    def emphasised(self, factors: Doubles) -> "Dataset":
        factors = factors / (factors * self.weights)[self.own_rows].mean()
        weights = (self.weights * factors).clip(1e-30).astype(np.float32)
        return replace(self, weights=weights, emphasis=factors)

    def per_exposure(self) -> "Dataset":
        """Totals become rates, each with as much weight as it has exposure."""
        if self.schema.exposure is None:
            return self
        exposures = self.rows.numbers[:, self.schema.exposure].astype(np.float64)
        taught = None if self.teacher_outputs is None else self.teacher_outputs / exposures[:, None]
        return replace(
            self.emphasised(exposures), truth=self.truth / exposures, teacher_outputs=taught
        )

    def exposed(self, rates: NDArray[Any], rows: Integers) -> NDArray[Any]:
        """[rows, n] totals, from rates."""
        return (
            rates if self.schema.exposure is None else self.schema.exposed(rates, self.rows[rows])
        )

    def observed(self, rows: Integers) -> tuple[Doubles, NDArray[Any]]:
        """The targets and weights as the table has them."""
        weights = self.weights[rows] / (1 if self.emphasis is None else self.emphasis[rows])
        return self.exposed(self.truth[rows, None], rows)[:, 0], weights

    def strata(self, rows: Integers) -> Integers:
        """Each row's class, where values are all of one."""
        return (
            self.truth[rows].astype(np.int64) if self.n_classes else np.zeros(len(rows), np.int64)
        )

    def as_regression(self, rows: Integers) -> Doubles:
        """Any target as numbers of about unit size: [rows], or [rows, width] for many classes."""
        if self.n_classes > 2:
            return class_directions(self.n_classes)[self.strata(rows)]
        return self.tamed[rows] / (1 if self.n_classes else self.unit)

    def with_features(self, is_kept: Flags) -> "Dataset":
        """Only some of `schema.features`."""
        numbers, codes = np.split(is_kept, [self.schema.n_numbers])
        rows = Encoded(self.rows.numbers[:, numbers], self.rows.codes[:, codes])
        return replace(self, schema=self.schema.with_features(is_kept), rows=rows)


def class_directions(n_classes: int) -> Doubles:
    """[n_classes, width]: an axis each or, for many classes, random unit vectors."""
    if n_classes <= _MOST_DIRECTIONS:
        return np.eye(n_classes)
    directions = np.random.default_rng(0).standard_normal((n_classes, _MOST_DIRECTIONS))
    return np.asarray(directions / np.linalg.norm(directions, axis=1, keepdims=True))
