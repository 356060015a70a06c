"""Scoring coalitions: rows that take some columns from an explained row, and the rest from another.

Any backend can score them as ordinary rows. The native kernel goes from each to the next instead.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from xf_runtime._backends import Kernel, Walk
from xf_runtime._base import Encoded, Flags, Floats, Integers, for_each
from xf_runtime._schema import Schema

Run = Callable[[Encoded], Floats]

_MOST_CELLS = 2**21  # at once
_POINTS_PER_CHUNK = 2**16  # some tens of milliseconds of the kernel's work


class Game(Protocol):
    """A model, or one of the terms that add up to it, against some background rows."""

    def __call__(self, background: Encoded, sets: Flags) -> Run:
        """Return a function from rows to their coalitions' outputs, [rows, background, sets, k].

        `sets` marks the columns that come from the explained row: [background, sets, n_columns].
        """


@dataclass(frozen=True)
class SplicedGame:
    schema: Schema
    run: Run

    def __call__(self, background: Encoded, sets: Flags) -> Run:
        def score(rows: Encoded) -> Floats:
            mixed = self.schema.spliced(sets, _along(rows, 0), _along(background, 1))
            # Where a row and the background agree in a column, a set repeats the one before it.
            cells = np.hstack([mixed.numbers.view(np.int32), mixed.codes])
            is_new = np.append(True, (cells[1:] != cells[:-1]).any(axis=1))
            return np.asarray(self.run(mixed[is_new])[is_new.cumsum() - 1])

        step = max(_MOST_CELLS // (sets[..., 0].size * len(self.schema.features)), 1)
        return lambda rows: np.concatenate(
            [score(rows[start : start + step]) for start in range(0, len(rows), step)]
        ).reshape(len(rows), *sets.shape[:2], -1)


@dataclass(frozen=True)
class WalkedGame:
    """A feature is made of up to three columns, so it has up to eight values between two rows.

    The kernel is given a *source* row for each of those, and which source each token takes when.
    """

    schema: Schema
    kernel: Kernel
    n_threads: int

    @cached_property
    def _columns(self) -> Integers:
        """The columns of each feature, [f, 1 to 3]. One with fewer repeats its first."""
        indices = {name: i for i, name in enumerate(self.schema.names)}
        lists = [[indices[name] for name in f.encoder.sources] for f in self.schema.features]
        width = max(map(len, lists))
        return np.array([found + found[:1] * (width - len(found)) for found in lists])

    def __call__(self, background: Encoded, sets: Flags) -> Run:
        n_variants = 2 ** self._columns.shape[1]
        picks = np.arange(len(background), dtype=np.uint8)[:, None, None] * np.uint8(n_variants)
        for bit, columns in enumerate(self._columns[self.kernel.order].T):
            picks = picks + (sets[..., columns].view(np.uint8) << bit)
        walk = Walk.through(picks.reshape(-1, picks.shape[2]), len(background) * n_variants)
        step = max(_POINTS_PER_CHUNK // len(walk.ends), 1)

        def score(rows: Encoded) -> Floats:
            outputs = np.empty((len(rows), *sets.shape[:2], self.schema.task.width), np.float32)

            def score_chunk(start: int) -> None:
                sources = self._sources(rows[start : start + step], background, n_variants)
                self.kernel.walk(sources, walk, outputs[start : start + step])

            for_each(score_chunk, range(0, len(rows), step), self.n_threads)
            return outputs

        return score

    def _sources(self, rows: Encoded, background: Encoded, n_variants: int) -> Encoded:
        """Return [rows x background x variants] rows.

        In variant v, a feature's i-th column is the explained row's if bit i of v is set.
        """
        schema, variants = self.schema, np.arange(n_variants)

        def mixed(bit: int, first: NDArray[Any], second: NDArray[Any]) -> NDArray[Any]:
            cells = np.where(
                variants >> bit & 1, first[..., None, None], second[..., None, :, None]
            )
            return cells.reshape(*first.shape[:-1], len(rows) * len(background) * n_variants)

        numbers = mixed(0, rows.numbers.T, background.numbers.T)
        codes = mixed(0, rows.codes.T, background.codes.T)
        features = [*numbers, *codes]
        for generated, index in schema.generated_indices:
            pairs = (schema.inputs_of(generated.columns, part) for part in (rows, background))
            features[index][:] = generated.values(list(map(mixed, range(3), *pairs)))
        return Encoded(numbers.T, codes.T)


def _along(rows: Encoded, axis: int) -> Encoded:
    """Return the rows along one of three leading axes."""
    others = tuple({0, 1, 2} - {axis})
    return Encoded(np.expand_dims(rows.numbers, others), np.expand_dims(rows.codes, others))
