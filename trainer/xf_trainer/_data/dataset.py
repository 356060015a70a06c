"""Encoded rows with their targets and weights."""

from dataclasses import dataclass, replace

import numpy as np

from xf_runtime._base import Doubles, Encoded, Flags, Floats, Integers
from xf_runtime._format import Schema

_MOST_DIRECTIONS = 16


@dataclass(frozen=True)
class Dataset:
    """All the rows, stored once. Training, validation and folds are indices into it."""

    schema: Schema
    rows: Encoded
    truth: Doubles  # [rows]: class indices, or values less the target's origin
    weights: Floats  # [rows], with a mean of 1 among the training file's rows
    n_given_for_validation: int = 0
    """So many of the last rows came from the user's own validation table."""
    teacher_outputs: Doubles | None = None  # [rows, n_outputs], if the table had them

    def __len__(self) -> int:
        return len(self.truth)

    @property
    def n_classes(self) -> int:
        return len(self.schema.target.classes)

    @property
    def unit(self) -> float:
        """About how far `truth` strays from its middle."""
        return (self.n_classes - 1) / 2 if self.n_classes else self.schema.target.scale

    def strata(self, rows: Integers) -> Integers:
        """Each row's class, where values are all of one."""
        return (
            self.truth[rows].astype(np.int64) if self.n_classes else np.zeros(len(rows), np.int64)
        )

    def as_regression(self, rows: Integers) -> Doubles:
        """Any target as numbers of about unit size: [rows], or [rows, width] for many classes."""
        if self.n_classes > 2:
            return class_directions(self.n_classes)[self.strata(rows)]
        return self.truth[rows] / self.schema.target.scale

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
