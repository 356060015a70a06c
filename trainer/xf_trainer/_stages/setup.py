"""What the stages pass to each other."""

from dataclasses import dataclass, field, replace
from typing import Any

import torch
from numpy.typing import NDArray

from xf_runtime._base import Integers
from xf_runtime._tasks import Task
from xf_trainer._dataset import Split
from xf_trainer._fitting import Ensemble, Stage
from xf_trainer._reading import Table
from xf_trainer._settings import Recipe, Shape


@dataclass(frozen=True)
class Setup:
    """What every plan starts from."""

    table: Table
    split: Split
    device: torch.device
    stage: Stage

    @property
    def shape(self) -> Shape:
        return Shape(len(self.split[0]), len(self.table.dataset.schema.features))

    def part(self, name: str, share_of_time: float) -> "Setup":
        return replace(self, stage=self.stage.part(name, share_of_time))


@dataclass(frozen=True)
class Layout:
    """How the members share out the rows."""

    recipe: Recipe
    """As far as it can be followed with these rows."""
    rows: Integers
    """All those that the finished model learns from."""
    splits: list[Split]
    """One for each member."""


@dataclass(frozen=True)
class Fitted:
    """What every plan ends with: a calibrated ensemble."""

    ensemble: Ensemble
    layout: Layout
    rivals: dict[str, tuple[Task, NDArray[Any]]] = field(default_factory=dict)
    """Other models to measure beside it, each with its outputs for the held-out rows."""
    distilled_from: Ensemble | None = None
