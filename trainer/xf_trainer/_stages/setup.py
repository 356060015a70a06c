"""The values that the stages pass to each other."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from numpy.typing import NDArray

from xf_runtime._base import Integers
from xf_runtime._tasks import Task
from xf_trainer._cluster import Cluster
from xf_trainer._dataset import Split
from xf_trainer._fitting import Ensemble, Stage
from xf_trainer._reading import Table
from xf_trainer._settings import Changes, Recipe, Shape


@dataclass(frozen=True)
class Setup:
    """The table, split, device and stage that every plan starts from."""

    table: Table
    split: Split
    device: torch.device
    stage: Stage
    cluster: Cluster

    @property
    def shape(self) -> Shape:
        """The shape of the training rows, all of them if the dataset is a sample."""
        n_rows = round(len(self.split[0]) * self.table.dataset.represented)
        return replace(self.sample_shape, n_rows=n_rows)

    @property
    def core_seconds(self) -> float:
        """The time that is left, times the cores. A GPU's speed is not known, so it has no end."""
        seconds = self.stage.deadline.seconds_left * self.stage.threads * self.cluster.size
        return seconds if self.device.type == "cpu" else math.inf

    @property
    def sample_shape(self) -> Shape:
        return Shape(len(self.split[0]), len(self.table.dataset.schema.features))

    def part(self, name: str, share_of_time: float) -> "Setup":
        return replace(self, stage=self.stage.part(name, share_of_time))


@dataclass(frozen=True)
class Layout:
    """The assignment of rows to an ensemble's members."""

    recipe: Recipe
    """The recipe, with `refit` turned off if these rows do not allow one."""
    rows: Integers
    """All the rows that the finished model learns from."""
    splits: list[Split]
    """The training and validation rows of each member."""
    changes: Sequence[Changes] = ({},)
    """The members' changes to the recipe, which they take in turn."""
    had_trials: bool = False
    """Whether the training rows' labels have decided the recipes."""


@dataclass(frozen=True)
class Fitted:
    """A calibrated ensemble, which is the result of every plan."""

    ensemble: Ensemble
    saved_task: Task
    """The ensemble's task, with the decision rules that suit its members after any refit."""
    layout: Layout
    comparisons: dict[str, tuple[Task, NDArray[Any]]] = field(default_factory=dict)
    """Other models to measure for comparison, each with its outputs for the held-out rows."""
    distilled_from: Ensemble | None = None
