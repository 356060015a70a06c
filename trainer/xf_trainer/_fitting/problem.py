"""A dataset made ready for networks: what all folds, trials and students have in common."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from xf_runtime._base import Doubles, Encoded, Integers
from xf_runtime._format import Schema
from xf_trainer._data import Dataset, EarlierModel, Loaded, Scaling, Statistics, embedding_rows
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
    metric: str | None = None
    """What stopping and tuning watch, if not the loss."""
    earlier: EarlierModel | None = None

    @classmethod
    def of(
        cls,
        loaded: Loaded,
        rows: Integers,
        information: Doubles,
        recipe: Recipe,
        device: torch.device,
    ) -> "Problem":
        """Fit the scaling to `rows`, or take it and the order from the earlier model."""
        dataset, earlier, settings = loaded.dataset, loaded.earlier, loaded.settings
        target = dataset.schema.target
        objective = OBJECTIVES[target.objective].fit(
            target, dataset.truth[rows], dataset.weights[rows]
        )
        if earlier:
            scalings, order = dict.fromkeys(SCALINGS, earlier.scaling()), earlier.card.order
            objective = replace(
                objective, centre=float(earlier.tensors["target_mean"][0]) - target.origin
            )
        else:
            scalings = {kind: Scaling.fit(dataset.rows.numbers, rows, kind) for kind in SCALINGS}
            order = _order(dataset.schema, information, recipe, settings.seed)
        scaling = scalings[recipe.scaling]
        positions = torch.from_numpy(scaling.positions(dataset.rows.numbers)).to(device)
        return cls(
            dataset,
            scaling,
            scalings,
            information,
            order,
            objective,
            positions,
            settings.metric,
            earlier,
        )

    def with_threshold(self, threshold: float) -> "Problem":
        target = replace(self.objective.target, threshold=threshold)
        dataset = replace(self.dataset, schema=replace(self.dataset.schema, target=target))
        return replace(self, dataset=dataset, objective=replace(self.objective, target=target))

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.positions.device)

    def start(
        self, recipe: Recipe, rows: Integers, seed: int, member: int = 0
    ) -> tuple[ExcelFormer, Examples]:
        """A new network, and all the rows as it sees them. Statistics come from `rows` alone."""
        dataset = self.dataset
        statistics = Statistics.fit(dataset, rows, seed)
        if earlier := self.earlier:
            stored, (_, is_known) = (
                earlier.member(member, dataset.schema),
                earlier.places_in(dataset.schema),
            )
            n_earlier = is_known * statistics.counts * earlier.card.training["rows"] / len(rows)
            statistics = statistics.pooled(stored["embedding.category_values"], n_earlier, dataset)
        numbers = [
            feature.column for feature in dataset.schema.features[: dataset.schema.n_numbers]
        ]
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
            np.array([column.direction for column in numbers], np.int64),
            np.array([column.bypasses_layers for column in numbers], np.bool_),
        )
        network = ExcelFormer(
            tables, self.order, dataset.schema.target.outputs.n_logits, recipe, seed
        )
        if earlier:
            network.inherit(stored)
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

    @property
    def sample_rows(self) -> Integers:
        return np.random.default_rng(0).permutation(len(self.dataset))[:_MOST_SAMPLED]

    def sample(self, examples: Examples) -> Inputs:
        """The same few rows for every network, with no statistic that has seen its row's label."""
        return examples[self.tensor(self.sample_rows)].inputs

    def targets(self) -> Tensor:
        return self.tensor(self.objective.targets(self.dataset.truth))

    def inputs(self, network: ExcelFormer, rows: Encoded) -> Inputs:
        """New rows, as a trained network takes them."""
        tables = network.embedding.tables
        positions, places = self.scaling.positions(rows.numbers), rows.codes + tables.code_starts
        statistics = tables.category_values[places]
        profiles = tables.category_profiles[places[:, tables.profiled]]
        return Inputs(*map(self.tensor, (positions, rows.codes, statistics, profiles)))


def _order(schema: Schema, information: Doubles, recipe: Recipe, seed: int) -> tuple[int, ...]:
    order = np.argsort(-information, kind="stable")
    if recipe.order == "random":
        order = np.random.default_rng(seed).permutation(order)
    last = [i for i in (schema.exposure, *schema.monotone) if i is not None]
    return (*(i for i in order.tolist() if i not in last), *last)
