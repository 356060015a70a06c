"""The interface of every feature encoder, and of features that are generated from others."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from xf_runtime._base import Codes
from xf_runtime._features.histograms import Histogram

COUNTS = ("missing", "unseen", "recased", "unparsable", "clamped")

Repairs = Counter[tuple[str, str]]
"""Counts of cells by column name and by kind of repair: "unparsable", "recased" or "unseen"."""


class FeatureEncoder(ABC):
    """An encoder of one categorical feature, or of one or more numeric features."""

    kind: ClassVar[str]

    @property
    @abstractmethod
    def name(self) -> str: ...

    @property
    @abstractmethod
    def sources(self) -> tuple[str, ...]:
        """The names of the table's columns that the encoder reads."""

    @property
    def parts(self) -> tuple[str, ...]:
        """The names of the encoder's numeric features, if it may have several."""
        return ()

    @property
    def n_codes(self) -> int:
        """The number of codes that a categorical feature has, or 0 for numeric ones."""
        return 0

    @property
    def direction(self) -> int:
        """1 if the prediction may only rise with the feature, and -1 if it may only fall."""
        return 0

    @property
    def bypasses_layers(self) -> bool:
        """Whether the feature's token is zero, so that the feature acts only after the head."""
        return bool(self.direction)

    @property
    def learns_embeddings(self) -> bool:
        """Whether common levels get learned embeddings, as well as their target statistics."""
        return True

    @property
    @abstractmethod
    def host_work(self) -> str | None:
        """A message's words for what only the CPU can encode, or None if a GPU array will do."""

    @abstractmethod
    def report(self, histograms: Sequence[Histogram], repairs: Repairs) -> dict[str, Any]:
        """Return the counts and the drift for the scoring report, given each part's histogram."""


@dataclass(frozen=True)
class Feature:
    """One input of the network."""

    encoder: FeatureEncoder
    part: str | None = None

    @property
    def name(self) -> str:
        return f"{self.encoder.name} ({self.part})" if self.part else self.encoder.name


@dataclass(frozen=True)
class Generated(FeatureEncoder):
    """A feature that is computed from the first feature of each of some columns."""

    columns: tuple[str, ...]

    needs_exact_values: ClassVar[bool] = False
    """Whether the feature would change altogether if a column's value moved a little."""

    @property
    def sources(self) -> tuple[str, ...]:
        return self.columns

    @abstractmethod
    def values(self, inputs: Sequence[Any]) -> Any:
        """Return the float32 numbers or int32 codes, given an array for each of `columns`."""

    def earlier_codes(self, earlier: Any) -> Codes:
        """Return, for each code, the code that the same level had before an update."""
        return np.arange(self.n_codes, dtype=np.int32)

    def report(self, histograms: Sequence[Histogram], repairs: Repairs) -> dict[str, Any]:
        (histogram,) = histograms
        counts = histogram.counts()
        summary = {"columns": list(self.columns), **counts, "drift": histogram.drift()}
        return summary | histogram.unseen(counts.get("unseen", 0))
