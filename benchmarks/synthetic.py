"""Tables and briefly trained models for timing, which does not depend on how good a model is."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn

from xf_runtime._format.architecture import Architecture
from xf_runtime._format.card import CARD_FILE, WEIGHTS_FILE
from xf_runtime._tables import memory
from xf_runtime._tables.batch import Source, split_table
from xf_trainer import ExcelFormerClassifier
from xf_trainer._dataset.dataset import Dataset
from xf_trainer._dataset.splitter import Splitter
from xf_trainer._features.information import mutual_information
from xf_trainer._fitting.curriculum import Curriculum
from xf_trainer._fitting.ensemble import Ensemble
from xf_trainer._fitting.loop import Stage
from xf_trainer._fitting.members import train_ensemble
from xf_trainer._fitting.problem import Problem
from xf_trainer._model.inputs import Inputs
from xf_trainer._reading.loading import Table, read_table
from xf_trainer._settings.presets import Shape, choose_recipe
from xf_trainer._settings.settings import Settings
from xf_trainer._stages.package import package_model

TYPICAL_ROWS = 20_000
"""A size is what its preset would choose for a table of so many rows."""


def table(n_rows: int, n_numbers: int, n_categories: int = 0, seed: int = 0) -> pa.Table:
    random = np.random.default_rng(seed)
    x = random.standard_normal((n_numbers, n_rows)).round(4)
    levels = pa.array([f"level {i}" for i in range(20)])
    columns: dict[str, Any] = {f"x{i}": column for i, column in enumerate(x)}
    columns |= {f"c{i}": levels.take(random.integers(0, 20, n_rows)) for i in range(n_categories)}
    signal = x[0] * x[1] + np.sin(2 * x[2]) + x.mean(axis=0) + random.normal(0, 0.5, n_rows)
    return pa.table(columns | {"y": (signal > 0).astype(np.int64)})


def matrix(rows: pa.Table) -> np.ndarray:
    """The features of a table of numbers, as trees take them."""
    return np.stack(rows.drop_columns("y").columns, 1, dtype=np.float32)


def warm_up(folder: Path | None = None) -> None:
    """Load all that a fit needs, and with a folder all that its report does, before any timing."""
    rows, fitted = table(300, 3, 1), ExcelFormerClassifier("fast", epochs=1)
    fitted.fit(rows.drop_columns("y"), rows["y"].to_numpy())
    if folder:
        fitted.save(folder, overwrite=True)


class TorchModel(nn.Module):
    """The trained members, as their users would export them. Finding the knots is left out."""

    def __init__(self, ensemble: Ensemble) -> None:
        super().__init__()
        self.members = nn.ModuleList(member.network for member in ensemble.members)
        self.temperature = ensemble.temperature.item()

    def forward(self, positions: Tensor) -> Tensor:
        inputs = Inputs(positions, *[positions[:, :0]] * 3, offsets=positions.new_zeros(1))
        logits = torch.stack([member(inputs) for member in self.members]).mean(0)
        return torch.sigmoid(logits / self.temperature)


@dataclass(frozen=True)
class Model:
    folder: Path
    ensemble: Ensemble

    def positions(self, rows: pa.Table) -> np.ndarray:
        problem = self.ensemble.problem
        numbers = np.stack(
            [rows[name] for name in problem.dataset.schema.names], 1, dtype=np.float32
        )
        return problem.scaling.positions(numbers)

    @property
    def operations_per_row(self) -> int:
        network, problem = self.ensemble.members[0].network, self.ensemble.problem
        shape = replace(network.shape, n_members=len(self.ensemble.members))
        return operations_per_row(shape, len(problem.order))


def operations_per_row(net: Architecture, n_features: int) -> int:
    """In the layers, the pools and the head's blocks: two for each multiply and add."""
    k, d = net.n_leading, net.d_model
    products = net.n_layers * k * d * (5 * d + 2 * k) + net.n_pools * n_features * d
    return 2 * net.n_members * (products + 2 * net.n_blocks * net.d_block**2)


def dataset(rows: pa.Table) -> Dataset:
    return read_table(
        lambda r: split_table(memory.to_table(rows, r), Source("table")), None, ["y"], Settings()
    ).dataset


def model(
    folder: Path, rows: pa.Table, preset: str, epochs: float = 1, device: str = "cpu"
) -> Model:
    settings = Settings.of({"preset": preset, "epochs": epochs, "refit": False})
    loaded = dataset(rows)
    training, validation = Splitter(loaded, seed=0).hold_out()
    information = mutual_information(loaded, training, seed=0)
    recipe = choose_recipe(settings, Shape(TYPICAL_ROWS * 4 // 5, len(information)))
    problem = Problem.of(
        Table("table", loaded, [], settings, information=information),
        training,
        recipe,
        torch.device(device),
    )
    ensemble = train_ensemble(
        problem,
        [recipe] * recipe.members,
        [(training, validation)] * recipe.members,
        Stage("timing", 0),
        Curriculum(),
    )
    graph, weights = package_model(ensemble := ensemble.on_cpu(), training, {}, seed=0)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / CARD_FILE).write_text(graph.card.to_text())
    (folder / WEIGHTS_FILE).write_bytes(weights)
    (folder / graph.name).write_bytes(graph.content)
    return Model(folder, ensemble)
