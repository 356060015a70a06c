"""A dataset made ready for networks: what all folds, trials and students have in common."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from xf_runtime._base import Doubles, Encoded, Flags, Integers
from xf_runtime._schema import Schema
from xf_runtime._tasks import Task
from xf_trainer._dataset import (
    Dataset,
    LevelTables,
    Scaling,
    Spill,
    Split,
    TargetEncoding,
    embedding_rows,
    is_additive,
)
from xf_trainer._losses import Loss, fit_loss
from xf_trainer._model import Examples, ExcelFormer, Inputs, Tables
from xf_trainer._reading import SpillPlan, Table
from xf_trainer._settings import SCALINGS, Recipe
from xf_trainer._updating import Memory

_MIN_ROWS_FOR_A_VECTOR = 20
_MAX_VECTORS = 1_000
_MAX_SAMPLED = 4_096


@dataclass(frozen=True)
class Problem:
    dataset: Dataset
    scaling: Scaling
    """The scaling that the model stores."""
    scalings: dict[str, Scaling]
    """Every scaling that a member may use, by name. All have the same knots."""
    information: Doubles
    order: tuple[int, ...]
    loss: Loss
    positions: Tensor
    """Each number's position among its knots, [rows, n_numbers], on the training device."""
    metric: str | None = None
    """The metric for early stopping and tuning, or None for the loss."""
    memory: Memory | None = None
    """The parts of the earlier model that an update keeps, or None for a new model."""
    final_slopes: Mapping[str, float] = field(default_factory=dict)
    """The slopes of the `restarted` problem's trends."""
    spill_plan: SpillPlan | None = None
    spill: Spill | None = None
    spill_tables: tuple[LevelTables, LevelTables] | None = None
    """All the rows and their statistics, if the dataset is only a sample."""

    @classmethod
    def of(
        cls,
        table: Table,
        rows: Integers,
        recipe: Recipe,
        device: torch.device,
        memory: Memory | None = None,
    ) -> "Problem":
        """Fit the scaling to `rows`, or take it and the order from the earlier model."""
        dataset, settings, task = table.dataset, table.settings, table.dataset.schema.task
        y = dataset.y - (dataset.schema.linear_path(dataset.rows) if is_additive(task) else 0)
        loss = fit_loss(task, y[rows], dataset.weights[rows])
        if memory:
            inherited = memory.warm_start
            scalings = dict.fromkeys(SCALINGS, inherited.scaling)
            order = inherited.order
            centres = inherited.earlier.tensors["target_mean"] - task.origins
            loss = loss.with_centres(centres.tolist())
        else:
            scalings = {kind: Scaling.fit(dataset.rows.numbers, rows, kind) for kind in SCALINGS}
            order = _order(dataset.schema, table.information, recipe, settings.seed)
        scaling = scalings[recipe.scaling]
        positions = torch.from_numpy(scaling.positions(dataset.rows.numbers)).to(device)
        scaled = dataset, scaling, scalings, table.information, order, loss, positions
        return cls(*scaled, settings.metric, memory, table.final_slopes)

    @property
    def restarted(self) -> "Problem":
        """The problem of a refit that starts again on all the rows, after a split by time."""
        if not self.final_slopes:
            return self
        return replace(self, dataset=self.dataset.with_slopes(self.final_slopes))

    def with_task(self, task: Task) -> "Problem":
        return replace(
            self, dataset=self.dataset.with_task(task), loss=replace(self.loss, task=task)
        )

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.positions.device)

    def drift(self, logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        """Return the shift that some held-out logits need, if their rows are the latest in time.

        A change in the target's level is not overfitting, so it must not stop training or set the
        temperature. The refit learns it. This is zero under any other split, and in an update,
        which is meant to learn the new level before its refit.
        """
        if self.memory or not self.dataset.holds_out_latest:
            return logits.new_zeros(1)
        return self.loss.shift(logits, targets, weights).to(logits)

    def start(
        self, recipe: Recipe, rows: Integers, seed: int, member: int = 0
    ) -> tuple[ExcelFormer, Examples]:
        """Return a new network and every row as its examples. Statistics come from `rows` alone."""
        dataset = self.dataset
        if self.spill_tables:  # which a restart on all the rows takes with the held-out ones
            levels = self.spill_tables[len(rows) == len(dataset.main_rows)]
            statistics = TargetEncoding(levels, dataset, np.full(len(dataset), -1))
        else:
            statistics = TargetEncoding.fit(dataset, rows, seed)
        levels = self._pooled(statistics.tables, len(rows), member)
        statistics = replace(statistics, tables=levels)
        numbers = [
            feature.encoder for feature in dataset.schema.features[: dataset.schema.n_numbers]
        ]
        vector_rows = embedding_rows(dataset, levels.counts, _MIN_ROWS_FOR_A_VECTOR, _MAX_VECTORS)
        tables = Tables(
            self.scalings[recipe.scaling],
            dataset.schema.code_starts,
            statistics.values.copy(),
            vector_rows,
            levels.profiled,
            levels.profiles[-1].copy(),
            np.array([number.direction for number in numbers], np.int64),
            np.array([number.bypasses_layers for number in numbers], np.bool_),
        )
        network = ExcelFormer(tables, self.order, dataset.schema.task.n_logits, recipe, seed)
        if self.memory:
            network.inherit(self.memory.warm_start.member(member))
        return network.to(self.positions.device), self._examples(statistics, self.positions)

    def spilled(self, member: int, *, with_held: bool) -> Callable[[int], tuple[Dataset, Examples]]:
        """Return a function from a block of the spill to its rows, and a member's examples."""
        assert self.spill is not None
        assert self.spill_tables is not None
        spill, n_sampled = self.spill, len(self.dataset.main_rows)
        levels = self._pooled(self.spill_tables[with_held], n_sampled, member)

        def read(block: int) -> tuple[Dataset, Examples]:
            dataset, folds = spill.read(block, slice(1 + with_held))
            positions = self.tensor(self.scaling.positions(dataset.rows.numbers))
            return dataset, self._examples(TargetEncoding(levels, dataset, folds), positions)

        return read

    def with_spill(self, plan: SpillPlan, spill: Spill) -> "Problem":
        tables = partial(LevelTables.of_spill, spill, self.dataset.y_scale)
        first = tables(with_held=False)
        # Only a split by time starts again, with statistics that include the held-out rows.
        second = first if self.dataset.times is None else tables(with_held=True)
        return replace(self, spill_plan=plan, spill=spill, spill_tables=(first, second))

    def without_spilled_rows(self) -> "Problem":
        return replace(self, spill=self.spill and self.spill.without_rows())

    def _pooled(self, levels: LevelTables, n_rows: int, member: int) -> LevelTables:
        """Return the statistics of `n_rows` of the dataset, with any earlier model's mixed in."""
        if not (memory := self.memory):
            return levels
        stored = memory.warm_start.member(member)["embedding.category_values"]
        n_earlier = memory.warm_start.is_known_code * levels.counts * memory.n_old_rows / n_rows
        return levels.pooled(stored, n_earlier, self.dataset.schema.code_counts)

    def _examples(self, statistics: TargetEncoding, positions: Tensor) -> Examples:
        dataset = statistics.dataset
        inputs = Inputs(
            positions,
            self.tensor(dataset.rows.codes),
            self.tensor(statistics.row_values),
            self.tensor(statistics.profiles_of_rows),
            self.offsets(dataset.rows),
        )
        targets = self.tensor(self.loss.targets(dataset.y))
        return Examples(inputs, targets, self.tensor(dataset.weights))

    @property
    def new_share(self) -> float:
        """The weight given to calibration: in an update the new rows' share of all rows, else 1."""
        return self.memory.new_share if self.memory else 1.0

    def has_known_class(self, split: Split) -> Flags:
        """Return whether each held-out row is of a class that the network has trained on."""
        training, held = map(self.dataset.strata, split)
        is_known = np.isin(held, training) | (self.memory is not None)
        return np.asarray(is_known | ~is_known.any())

    def rehearsed(self, network: ExcelFormer, part: slice) -> Examples:
        """Return rows like an update's old ones, with the earlier model's predictions as targets.

        Their weights add up to 1.
        """
        assert self.memory is not None
        rows = self.memory.rows[part]
        targets = self.tensor(self.loss.soft_targets(self.memory.outputs[part]))
        weights = self.tensor(np.full(len(rows), 1 / len(rows), np.float32))
        return Examples(self.inputs(network, rows), targets, weights)

    @property
    def sample_rows(self) -> Integers:
        return np.random.default_rng(0).permutation(len(self.dataset))[:_MAX_SAMPLED]

    def sample(self, examples: Examples) -> Inputs:
        """Return the inputs of `sample_rows`. No statistic in them has seen its row's label."""
        return examples[self.tensor(self.sample_rows)].inputs

    def targets(self) -> Tensor:
        return self.tensor(self.loss.targets(self.dataset.y))

    def inputs(self, network: ExcelFormer, rows: Encoded) -> Inputs:
        """Return new rows as the inputs of a trained network."""
        tables = network.embedding.tables
        positions = self.scaling.positions(rows.numbers)
        places = rows.codes + tables.code_starts
        statistics = tables.category_values[places]
        profiles = tables.category_profiles[places[:, tables.profiled]]
        embedded = map(self.tensor, (positions, rows.codes, statistics, profiles))
        return Inputs(*[*embedded, self.offsets(rows)])

    def offsets(self, rows: Encoded) -> Tensor:
        """Return what the linear path adds to the rows' logits. No temperature applies to it."""
        schema = self.dataset.schema
        return self.tensor((schema.linear_path(rows) / schema.task.logit_scale).astype(np.float32))


def _order(schema: Schema, information: Doubles, recipe: Recipe, seed: int) -> tuple[int, ...]:
    order = np.argsort(-information, kind="stable")
    if recipe.order == "random":
        order = np.random.default_rng(seed).permutation(order)
    last = schema.bypassing
    return (*(i for i in order.tolist() if i not in last), *last)
