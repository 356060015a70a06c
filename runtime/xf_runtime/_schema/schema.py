"""What a model expects of a table, and what it predicts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, compress, pairwise, starmap
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xf_runtime._base import LARGEST_TERM, Codes, Doubles, Encoded, Flags, Integers
from xf_runtime._cells import Column
from xf_runtime._features import GENERATED, KINDS, ColumnEncoder, Feature, FeatureEncoder, Generated
from xf_runtime._tasks import Task


@dataclass(frozen=True)
class Schema:
    """A model's columns, generated features and task.

    The graph's inputs are the numbers and then the codes. In each of the two, the columns' features
    come before the generated ones.
    """

    columns: tuple[Column, ...]
    task: Task
    table_columns: tuple[str, ...] = ()
    """Every training column but the target and the weight, used or left out."""
    periods_as_text: bool = True
    """Whether pandas' periods and intervals are read as a CSV shows them, or as they are stored."""
    generated: tuple[Generated, ...] = ()

    def __post_init__(self) -> None:
        # A card lists the generated features by kind, so this is the only order it can restore.
        kinds = list(GENERATED.values())
        by_kind = sorted(self.generated, key=lambda feature: kinds.index(type(feature)))
        object.__setattr__(self, "generated", tuple(by_kind))

    @cached_property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @cached_property
    def column_encoders(self) -> dict[str, ColumnEncoder]:
        return {column.name: KINDS[column.kind](column) for column in self.columns}

    @cached_property
    def numeric(self) -> list[Column]:
        return [column for column in self.columns if not column.levels]

    @cached_property
    def categorical(self) -> list[Column]:
        return [column for column in self.columns if column.levels]

    @cached_property
    def encoders(self) -> list[tuple[FeatureEncoder, slice]]:
        """The encoder of each column and generated feature, with its span of `features`."""
        encoders = [*self.column_encoders.values(), *self.generated]
        encoders.sort(key=lambda encoder: encoder.n_codes > 0)
        ends = accumulate((len(encoder.parts) or 1 for encoder in encoders), initial=0)
        return list(zip(encoders, starmap(slice, pairwise(ends)), strict=True))

    @cached_property
    def features(self) -> list[Feature]:
        return [Feature(e, part) for e, _ in self.encoders for part in e.parts or [None]]

    @cached_property
    def spans(self) -> dict[str, slice]:
        """Each column's span of `features`, in their order."""
        return {e.name: span for e, span in self.encoders if isinstance(e, ColumnEncoder)}

    @cached_property
    def generated_indices(self) -> list[tuple[Generated, int]]:
        """Each generated feature, with its index in `features`."""
        return [(e, span.start) for e, span in self.encoders if isinstance(e, Generated)]

    @cached_property
    def n_numbers(self) -> int:
        return len(self.features) - self.n_categories

    @cached_property
    def n_column_numbers(self) -> int:
        """The count of the numbers that are not generated."""
        return sum(len(column.parts) or 1 for column in self.numeric)

    @cached_property
    def n_categories(self) -> int:
        return len(self.code_counts)

    @cached_property
    def code_counts(self) -> list[int]:
        return [encoder.n_codes for encoder, _ in self.encoders if encoder.n_codes]

    @cached_property
    def code_starts(self) -> Codes:
        """The offset of each categorical feature's codes in a list of all the codes."""
        return np.cumsum([0, *self.code_counts], dtype=np.int32)[:-1]

    @cached_property
    def monotone(self) -> list[int]:
        """The indices of the numbers that have a direction."""
        return [i for i, feature in enumerate(self.features) if feature.encoder.direction]

    @cached_property
    def bypassing(self) -> list[int]:
        """The indices of the features that bypass the layers: the last tokens, in this order."""
        indices = [i for i, feature in enumerate(self.features) if feature.encoder.bypasses_layers]
        return sorted(indices, key=self.monotone.__contains__)

    @cached_property
    def exposure(self) -> int | None:
        """The index of the number by which every output is multiplied."""
        return next((self.spans[c.name].start for c in self.columns if c.kind == "exposure"), None)

    def multipliers(self, rows: Encoded) -> NDArray[Any]:
        """Return the [rows, 1] factors from the network's rates to the outputs: exposures, or 1."""
        if self.exposure is None:
            return np.ones((len(rows), 1), np.float32)
        return rows.numbers[:, [self.exposure]]

    @cached_property
    def linear(self) -> dict[int, float]:
        """The slope of each number that has a linear path past the network, by its index."""
        return {self.spans[c.name].start: c.slope for c in self.columns if c.slope is not None}

    @cached_property
    def projected(self) -> list[int]:
        """The indices of the features of texts and vectors, which a fitted projection makes."""
        spans = (self.spans[n] for n, e in self.column_encoders.items() if e.has_joint_parts)
        return [i for span in spans for i in range(span.start, span.stop)]

    def linear_path(self, rows: Encoded) -> Doubles:
        """Return what the linear path adds before the link, [rows, 1]. A missing number adds 0."""
        cells = np.nan_to_num(rows.numbers[:, list(self.linear)]).clip(-LARGEST_TERM, LARGEST_TERM)
        return np.asarray((cells * np.array(list(self.linear.values()))).sum(1, keepdims=True))

    def inputs_of(self, names: Sequence[str], rows: Encoded) -> list[NDArray[Any]]:
        """Return each named column's first feature."""
        indices = (self.spans[name].start for name in names)
        n = self.n_numbers
        return [rows.numbers[:, i] if i < n else rows.codes[:, i - n] for i in indices]

    def completed(self, rows: Encoded) -> Encoded:
        """Return the rows with their generated features made anew from the columns' features."""
        generated = [(g.n_codes, g.values(self.inputs_of(g.columns, rows))) for g in self.generated]
        numbers, codes = rows.numbers, rows.codes
        if new := [values for n_codes, values in generated if not n_codes]:
            numbers = np.vstack([numbers.T[: self.n_column_numbers], *new]).T
        if new := [values for n_codes, values in generated if n_codes]:
            codes = np.vstack([codes.T[: len(self.categorical)], *new]).T
        return Encoded(numbers, codes)

    @cached_property
    def _column_indices(self) -> Integers:
        """For each feature that is not generated, the index of its column."""
        indices = {name: i for i, name in enumerate(self.names)}
        return np.array([indices[n] for n, s in self.spans.items() for _ in range(s.start, s.stop)])

    def spliced(self, takes_first: Flags, first: Encoded, second: Encoded) -> Encoded:
        """Return rows that take each column from either `first` or `second`.

        Args:
            takes_first: [..., n_columns]. It is broadcast with both, and then flattened.
        """
        m, n = self.n_column_numbers, len(self.categorical)
        parts = []
        for indices, of_first, of_second in (
            (self._column_indices[:m], first.numbers[..., :m], second.numbers[..., :m]),
            (self._column_indices[m:], first.codes[..., :n], second.codes[..., :n]),
        ):
            cells = np.where(takes_first[..., indices], of_first, of_second)
            parts.append(cells.reshape(math.prod(cells.shape[:-1]), len(indices)))
        return self.completed(Encoded(*parts))

    def with_features(self, is_kept: Flags) -> "Schema":
        kept = ((column, is_kept[self.spans[column.name]]) for column in self.columns)
        columns = (
            replace(c, parts=tuple(compress(c.parts, mask))) for c, mask in kept if mask.any()
        )
        return replace(self, columns=tuple(columns))
