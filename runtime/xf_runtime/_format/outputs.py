"""What a network gives for each task, and the results that are made of it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from xf_runtime._base import Floats

Label = str | int | float | bool
Link = Literal["identity", "softmax"]


@dataclass(frozen=True)
class Outputs(ABC):
    """The graph and both kernels turn logits into outputs by `link`. Backends know only `width`."""

    classes: tuple[Label, ...]
    origin: float

    name: ClassVar[str]
    """Of the graph's output."""
    link: ClassVar[Link]
    dtype: ClassVar[type[np.floating]]
    """Of the results. Those in float64 have the origin added to them."""
    spread: ClassVar[tuple[float, ...]] = (1.0,)
    """Before the link, each logit becomes its products with these."""

    @property
    def width(self) -> int:
        return len(self.classes) or 1

    @property
    def n_logits(self) -> int:
        return self.width // len(self.spread)

    @property
    def columns(self) -> list[str]:
        return ["prediction", *(f"probability_{label}" for label in self.classes)]

    @abstractmethod
    def predictions(self, outputs: Floats) -> NDArray[Any]: ...

    def arrays(self, outputs: Floats, *, labels_as_text: bool = False) -> list[pa.Array]:
        """One for each of `columns`."""
        return [pa.array(self.predictions(outputs))]


class Values(Outputs):
    name, link, dtype = "values", "identity", np.float64

    def predictions(self, outputs: Floats) -> NDArray[Any]:
        return outputs[:, 0].astype(np.float64) + self.origin


class Probabilities(Outputs):
    name, link, dtype = "probabilities", "softmax", np.float32

    def predictions(self, outputs: Floats) -> NDArray[Any]:
        return np.asarray(np.array(self.classes).take(outputs.argmax(axis=1)))

    def arrays(self, outputs: Floats, *, labels_as_text: bool = False) -> list[pa.Array]:
        # In a CSV, Arrow would write the label 1.0 as 1.
        labels = pa.array(list(map(str, self.classes)) if labels_as_text else self.classes)
        return [
            labels.take(outputs.argmax(axis=1)),
            *map(pa.array, np.ascontiguousarray(outputs.T)),
        ]


class TwoProbabilities(Probabilities):
    """The sigmoid of one logit, as a softmax.

    onnxruntime's Sigmoid is coarse in the tails, where it would tie or misorder confident rows.
    """

    spread = (-0.5, 0.5)


OUTPUTS: dict[str, type[Outputs]] = {
    "binary": TwoProbabilities,
    "multiclass": Probabilities,
    "regression": Values,
}
