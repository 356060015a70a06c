"""A dataset made ready for networks: what all folds, trials and students have in common."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from xf_runtime._base import Doubles, Encoded, Integers
from xf_trainer._data import Dataset, Scaling, Statistics, embedding_rows
from xf_trainer._model import Examples, ExcelFormer, Inputs, Tables
from xf_trainer._objectives import OBJECTIVES, Objective
from xf_trainer._settings import SCALINGS, Recipe

_FEWEST_ROWS_FOR_A_VECTOR = 20
_MOST_VECTORS = 1_000
_MOST_SAMPLED = 4_096


@dataclass(frozen=True)
class Problem:
    dataset: Dataset
    scaling: Scaling
    """The one that the model stores."""
    scalings: dict[str, Scaling]
    """Each that a member may take. They have the same knots."""
    information: Doubles
    order: tuple[int, ...]
    objective: Objective
    positions: Tensor
    """For every row, on the device that trains."""

    @classmethod
    def of(
        cls,
        dataset: Dataset,
        rows: Integers,
        information: Doubles,
        recipe: Recipe,
        device: torch.device,
        seed: int,
    ) -> "Problem":
        """Fit the scaling to `rows`."""
        scalings = {kind: Scaling.fit(dataset.rows.numbers, rows, kind) for kind in SCALINGS}
        scaling = scalings[recipe.scaling]
        order = np.argsort(-information, kind="stable")
        if recipe.order == "random":
            order = np.random.default_rng(seed).permutation(order)
        target = dataset.schema.target
        objective = OBJECTIVES[target.task].fit(target, dataset.truth[rows], dataset.weights[rows])
        positions = torch.from_numpy(scaling.positions(dataset.rows.numbers)).to(device)
        return cls(
            dataset, scaling, scalings, information, tuple(order.tolist()), objective, positions
        )

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.positions.device)

    def start(self, recipe: Recipe, rows: Integers, seed: int) -> tuple[ExcelFormer, Examples]:
        """A new network, and all the rows as it sees them. Statistics come from `rows` alone."""
        dataset = self.dataset
        statistics = Statistics.fit(dataset, rows, seed)
        own_rows = embedding_rows(
            dataset, statistics.counts, _FEWEST_ROWS_FOR_A_VECTOR, _MOST_VECTORS
        )
        tables = Tables(
            self.scalings[recipe.scaling],
            dataset.schema.code_starts,
            statistics.values,
            own_rows,
            statistics.profiled,
            statistics.profiles,
        )
        network = ExcelFormer(
            tables, self.order, dataset.schema.target.outputs.n_logits, recipe, seed
        )
        inputs = Inputs(
            self.positions,
            self.tensor(dataset.rows.codes),
            self.tensor(statistics.of_rows),
            self.tensor(statistics.profiles_of_rows),
        )
        examples = Examples(inputs, self.targets(), self.tensor(dataset.weights))
        return network.to(self.positions.device), examples

    def with_teachers_word(self, examples: Examples) -> Examples:
        """If the table has a teacher's predictions, each target is halfway to them."""
        if (outputs := self.dataset.teacher_outputs) is None:
            return examples
        taught = self.tensor(self.objective.imitating(outputs))
        return replace(examples, targets=self.objective.mixable(examples.targets).lerp(taught, 0.5))

    def sample(self, examples: Examples) -> Inputs:
        """The same few rows for every network, with no statistic that has seen its row's label."""
        rows = np.random.default_rng(0).permutation(len(self.dataset))[:_MOST_SAMPLED]
        return examples[self.tensor(rows)].inputs

    def targets(self) -> Tensor:
        return self.tensor(self.objective.targets(self.dataset.truth))

    def inputs(self, network: ExcelFormer, rows: Encoded) -> Inputs:
        """New rows, as a trained network takes them."""
        tables = network.embedding.tables
        positions, places = self.scaling.positions(rows.numbers), rows.codes + tables.code_starts
        statistics = tables.category_values[places]
        profiles = tables.category_profiles[places[:, tables.profiled]]
        return Inputs(*map(self.tensor, (positions, rows.codes, statistics, profiles)))
