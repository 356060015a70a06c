"""What a model has learned from: all that an update or an evaluation needs to know of its past."""

import base64
import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from xf_runtime._base import Doubles, Encoded
from xf_runtime._schema import Schema

Hashes = NDArray[np.uint64]

N_BUCKETS = 2**14
# Noise of this standard deviation hides the 1 that one row adds to its bucket, but not many rows.
_NOISE_STD = 2.5
_MAX_STORED_COUNT = 127
_MIXER = np.uint64(0xD6E8FEB86659FD93)


def hash_rows(schema: Schema, rows: Encoded, y_true: Doubles) -> Hashes:
    """Return a hash of each encoded row with its target, which no file's spelling changes."""
    hashes = np.zeros(len(rows), np.uint64)
    for values in (*schema.inputs_of(schema.names, rows), *y_true.T.astype(np.float32)):
        if values.dtype.kind == "f":  # give all zeros one bit pattern, and likewise all NaNs
            values = np.where(np.isnan(values), np.float32("nan"), values + 0)
        hashes = (hashes + values.view(np.uint32) + 1) * _MIXER
        hashes ^= hashes >> 32
    return hashes * _MIXER


def signed_counts(hashes: Hashes) -> Doubles:
    """Return a count sketch: each hash adds 1 or -1 to one of N_BUCKETS."""
    buckets, signs = np.divmod((hashes >> 40).astype(np.int64) % (2 * N_BUCKETS), 2)
    return np.bincount(buckets, 2.0 * signs - 1, N_BUCKETS).astype(np.float64)


@dataclass(frozen=True)
class Sketch:
    """A summary of the training rows that can tell what share of a file is among them.

    Its size is fixed, and it is too noisy to answer for a single row.
    """

    counts: str = field(repr=False)
    """The Base64 of an int8 for each bucket, in units of `step`."""
    step: float
    repeats: float
    """The share of fresh rows that equal a training row by chance."""

    @classmethod
    def of(cls, hashes: Hashes, earlier: "Sketch | None" = None) -> "Sketch":
        """Summarise these rows, together with any that an earlier model learned from."""
        distinct, n_copies = np.unique(hashes, return_counts=True)
        counts = signed_counts(distinct)
        repeats = float(n_copies[n_copies > 1].sum() / len(hashes))
        if earlier:
            counts = counts + earlier.values
            repeats = min(earlier.repeats + repeats, 1)
        else:  # the rows seed the noise, so that reproducing it takes every row
            seed = int.from_bytes(hashlib.sha256(distinct.tobytes()).digest())
            counts += np.random.default_rng(seed).normal(0, _NOISE_STD, N_BUCKETS)
        step = math.ceil(abs(counts).max() / _MAX_STORED_COUNT)
        quantised = (counts / step).round().astype(np.int8)
        return cls(base64.b64encode(quantised).decode(), step, repeats)

    @cached_property
    def values(self) -> Doubles:
        return np.frombuffer(base64.b64decode(self.counts), np.int8) * np.float64(self.step)

    def share_of(self, counts: Doubles, n_rows: int) -> tuple[float, float]:
        """Estimate the share of some rows that was learned from, beyond what chance gives.

        Args:
            counts: the rows' `signed_counts`.

        Returns:
            The estimate, and its standard error.
        """
        if self.repeats > 0.99:  # a new row cannot be told from an old one
            return 0.0, math.inf
        overlap = float(counts @ self.values) / n_rows
        variance = self.values.var() * (counts @ counts) / n_rows**2 + self.repeats / n_rows
        return (overlap - self.repeats) / (1 - self.repeats), variance**0.5 / (1 - self.repeats)


@dataclass(frozen=True, kw_only=True)
class NetworkSettings:
    """The settings that gave a model's networks their shape, which an update keeps."""

    d_model: int
    n_heads: int
    n_leading: int
    n_layers: int
    head: str
    d_hidden: int
    n_blocks: int
    mask: bool
    lookup: float


@dataclass(frozen=True, kw_only=True)
class Provenance:
    preset: str = "default"
    network: NetworkSettings | None = None
    n_rows: int = 0
    """The number of rows learned from, summed over every update."""
    metrics: Mapping[str, float | None] = field(default_factory=dict)
    """The metrics on the held-out rows."""
    is_weighted: bool = False
    weight: str | None = None
    """The name of the weights' column, if it is known."""
    teacher_columns: Sequence[str] = ()
    split_time: str | None = None
    split_group: str | None = None
    threshold: str | None = None
    class_weight: str | Mapping[str, float] | None = None
    metric: str | None = None
    """`threshold`, `class_weight` and `metric` are the options as the user gave them."""
    thresholds: Sequence[str | None] = ()
    """With several targets, the `threshold` of each."""
    class_totals: Sequence[float] = ()
    """Each class's weight, in rows, before `class_weight` is applied."""
    sketch: Sketch | None = None
