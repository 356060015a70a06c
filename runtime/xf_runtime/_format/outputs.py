"""What a network gives for each task and loss, and the results that are made of it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from xf_runtime._base import Doubles, Floats, Integers

Label = str | int | float | bool
Link = Literal["identity", "softmax", "log", "ordered", "ordered from zero"]

_TINY = 1e-36  # about the least probability that every backend can give
LARGEST_LOG = 75.0
"""The log link clamps its input to this size, so that a prediction is positive and finite."""


@dataclass(frozen=True)
class Outputs(ABC):
    """The graph and both kernels turn logits into outputs by `link`. Backends know only `width`."""

    classes: tuple[Label, ...]
    origin: float
    scale: float
    quantiles: tuple[float, ...]
    threshold: float | None
    positive: int
    """The place of the positive one of two classes."""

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
    def logit_scale(self) -> float:
        """The factor on the network's logits, before the link."""
        return self.scale

    @property
    def columns(self) -> list[str]:
        return ["prediction", *(f"probability_{label}" for label in self.classes)]

    @abstractmethod
    def predictions(self, outputs: Floats) -> NDArray[Any]: ...

    def arrays(self, outputs: Floats, *, labels_as_text: bool = False) -> list[pa.Array]:
        """One for each of `columns`."""
        return [pa.array(self.predictions(outputs))]

    def central(self, outputs: NDArray[Any]) -> NDArray[Any]:
        """Those that the prediction is made of."""
        return outputs

    def explained(self, outputs: Floats, classes: Integers) -> Doubles:
        """What contributions add up to, given a class for each row that has any."""
        return self.central(outputs)[:, 0].astype(np.float64) + self.origin

    def usual_classes(self, outputs: Floats) -> Integers:
        """Those that are explained unless another is asked for."""
        return np.full(len(outputs), min(self.positive, self.width - 1))

    def error(self, found: NDArray[Any], expected: NDArray[Any]) -> float:
        """The largest, in the unit that tolerances are stated in."""
        return float(abs(found.astype(np.float64) - expected).max()) / self.scale


class Values(Outputs):
    name, dtype = "values", np.float64
    link: ClassVar[Link] = "identity"

    def predictions(self, outputs: Floats) -> NDArray[Any]:
        return self.central(outputs)[:, 0].astype(np.float64) + self.origin


class PositiveValues(Values):
    link = "log"

    @property
    def logit_scale(self) -> float:
        return 1.0

    def error(self, found: NDArray[Any], expected: NDArray[Any]) -> float:
        """An exponential's errors grow with it."""
        sizes = np.maximum(expected.astype(np.float64) / self.scale, 1)
        return super().error(found / sizes, expected / sizes)


class Quantiles(Values):
    """Each output is the largest of the logits up to its own, so that none can cross."""

    name = "quantiles"
    link: ClassVar[Link] = "ordered"

    @property
    def levels(self) -> list[float]:
        """One for each output. The median is the prediction, so it is there unasked."""
        return sorted({*self.quantiles, 0.5})

    @property
    def width(self) -> int:
        return len(self.levels)

    @property
    def columns(self) -> list[str]:
        return ["prediction", *(f"quantile_{level}" for level in self.quantiles)]

    def central(self, outputs: NDArray[Any]) -> NDArray[Any]:
        return outputs[:, [self.levels.index(0.5)]]

    def asked_for(self, outputs: NDArray[Any]) -> NDArray[Any]:
        return outputs[:, np.isin(self.levels, self.quantiles)]

    def values(self, outputs: Floats) -> Doubles:
        """[rows, quantiles]."""
        return self.asked_for(outputs).astype(np.float64) + self.origin

    def arrays(self, outputs: Floats, *, labels_as_text: bool = False) -> list[pa.Array]:
        return [*super().arrays(outputs), *map(pa.array, self.values(outputs).T)]


class NonNegativeQuantiles(Quantiles):
    link = "ordered from zero"


class Probabilities(Outputs):
    name, link, dtype = "probabilities", "softmax", np.float32

    def winners(self, outputs: NDArray[Any]) -> Integers:
        """Each row's class, by its place."""
        if self.threshold is None:
            return np.asarray(outputs.argmax(axis=1))
        is_positive = outputs[:, self.positive].astype(np.float64) >= self.threshold
        return np.where(is_positive, self.positive, 1 - self.positive)

    def explained(self, outputs: Floats, classes: Integers) -> Doubles:
        """The log-odds. The other classes are summed, since 1 - p loses its digits near 1."""
        is_own = classes[:, None] == np.arange(self.width)
        own, others = outputs[is_own], np.where(is_own, 0, outputs).sum(axis=1, dtype=np.float64)
        return np.asarray(np.log(own.astype(np.float64).clip(_TINY) / others.clip(_TINY)))

    def usual_classes(self, outputs: Floats) -> Integers:
        return self.winners(outputs) if self.width > 2 else super().usual_classes(outputs)

    def predictions(self, outputs: Floats) -> NDArray[Any]:
        return np.asarray(np.array(self.classes).take(self.winners(outputs)))

    def arrays(self, outputs: Floats, *, labels_as_text: bool = False) -> list[pa.Array]:
        # In a CSV, Arrow would write the label 1.0 as 1.
        labels = pa.array(list(map(str, self.classes)) if labels_as_text else self.classes)
        return [labels.take(self.winners(outputs)), *map(pa.array, np.ascontiguousarray(outputs.T))]


class TwoProbabilities(Probabilities):
    """The sigmoid of one logit, as a softmax.

    onnxruntime's Sigmoid is coarse in the tails, where it would tie or misorder confident rows.
    """

    spread = (-0.5, 0.5)

    def oriented(self, y_true: Doubles, outputs: NDArray[Any]) -> tuple[Doubles, NDArray[Any]]:
        """Return class indices and probabilities, turned so that the positive class is second."""
        return (y_true, outputs) if self.positive else (1 - y_true, outputs[:, ::-1])


OUTPUTS: dict[str, type[Outputs]] = {  # by `Target.objective`
    "binary": TwoProbabilities,
    "multiclass": Probabilities,
    **dict.fromkeys(("regression", "absolute", "huber"), Values),
    **dict.fromkeys(("poisson", "gamma", "tweedie"), PositiveValues),
    "pinball": Quantiles,
}
