"""A model's trained members, calibrated together."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from xf_runtime._base import Doubles, Encoded, Floats, Integers
from xf_runtime._monitoring import Metrics, main_metrics
from xf_trainer._data import Dataset, Split
from xf_trainer._fitting.loop import History
from xf_trainer._fitting.problem import Problem
from xf_trainer._model import ExcelFormer, predict

logger = logging.getLogger(__name__)

_FEWEST_ROWS_IN_A_TAIL = 5
_MOST_ROWS_FOR_A_BIAS = 30_000


@dataclass(frozen=True)
class Member:
    network: ExcelFormer
    history: History
    split: Split
    held_out_network: ExcelFormer
    """As it was before it learned from any of its validation rows."""
    logits: Tensor
    """That network's, for those rows."""
    sample_logits: Tensor
    """The finished network's, for the problem's sample."""


@dataclass(frozen=True)
class Ensemble:
    """Its logits are the mean of its members', divided by the temperature, plus the bias."""

    problem: Problem
    members: list[Member]
    held_out: Integers
    held_out_logits: Tensor
    """For each held-out row, the mean over the members that did not train on it."""
    temperature: float
    bias: Tensor  # [n_logits]

    @classmethod
    def of(
        cls, problem: Problem, members: list[Member], among: Integers | None = None
    ) -> "Ensemble":
        """Calibrated on the members' validation rows, or only on those `among` some others."""
        rows, places, counts = np.unique(
            np.concatenate([member.split[1] for member in members]),
            return_inverse=True,
            return_counts=True,
        )
        every = torch.cat([member.logits.cpu() for member in members])
        sums = torch.zeros(len(rows), every.shape[1]).index_add_(0, torch.from_numpy(places), every)
        logits = sums / torch.from_numpy(counts)[:, None]
        if among is not None:
            is_among = np.isin(rows, among)
            rows, logits = rows[is_among], logits[torch.from_numpy(is_among)]
        index = problem.tensor(rows)
        weights = torch.from_numpy(problem.dataset.weights[rows])
        _, temperature = problem.objective.calibrate(logits, problem.targets()[index], weights)
        bias = torch.tensor(problem.objective.prior) * (1 - 1 / temperature)
        return cls(problem, members, rows, logits / temperature + bias, temperature, bias)

    def unbiased(self, rows: Integers) -> "Ensemble":
        """With the bias that suits its training `rows`, or for quantiles the held-out ones."""
        problem, kind = self.problem, self.problem.objective.bias_rows
        if kind == "held out":
            shift = self.held_out_shift()
            levels = problem.objective.target.quantiles
            if len(self.held_out) * min(levels[0], 1 - levels[-1]) < _FEWEST_ROWS_IN_A_TAIL:
                logger.warning(
                    "%s held-out rows are too few to calibrate these quantiles: do not rely on the "
                    "outermost ones.",
                    f"{len(self.held_out):,}",
                )
        else:
            most = _MOST_ROWS_FOR_A_BIAS if kind == "a sample" else math.inf
            rows, weights = _sample_of_each_class(problem.dataset, rows, most)
            logits, targets = (
                self.logits(problem.dataset.rows[rows]),
                problem.targets()[problem.tensor(rows)],
            )
            shift = problem.objective.shift(logits, targets, torch.from_numpy(weights))
        held_out_logits = self.held_out_logits + (0 if self.is_refitted else shift)
        return replace(self, bias=self.bias + shift, held_out_logits=held_out_logits)

    @property
    def is_refitted(self) -> bool:
        return self.members[0].network is not self.members[0].held_out_network

    def before_refit(self) -> "Ensemble":
        members = [replace(m, network=m.held_out_network) for m in self.members]
        return replace(self, members=members)

    def held_out_shift(self) -> Tensor:
        problem, rows = self.problem, self.held_out
        targets, weights = problem.targets()[problem.tensor(rows)], problem.dataset.weights[rows]
        return problem.objective.shift(self.held_out_logits, targets, torch.from_numpy(weights))

    def on_cpu(self) -> "Ensemble":
        """It moves the networks. A GPU may multiply in TF32, which is too coarse for probes."""
        members = [
            replace(
                m,
                network=m.network.cpu(),
                held_out_network=m.held_out_network.cpu(),
                sample_logits=m.sample_logits.cpu(),
            )
            for m in self.members
        ]
        return replace(
            self,
            problem=replace(self.problem, positions=self.problem.positions.cpu()),
            members=members,
        )

    def calibrated(self, logits: Sequence[Tensor]) -> Tensor:
        """From each member's."""
        return torch.stack(list(logits)).mean(0) / self.temperature + self.bias.to(logits[0].device)

    def logits(self, rows: Encoded) -> Tensor:
        each = [predict(m.network, self.problem.inputs(m.network, rows)) for m in self.members]
        return self.calibrated(each)

    def outputs(self, rows: Encoded) -> Floats:
        """For one unit of exposure, as all its outputs are but the sample's."""
        return self.problem.objective.outputs(self.logits(rows))

    def held_out_outputs(self) -> Floats:
        return self.problem.objective.outputs(self.held_out_logits)

    def constant_outputs(self) -> Doubles:
        """For each held-out row, the one prediction that is best for the training rows."""
        dataset, rows = self.problem.dataset, self.members[0].split[0]
        constant = self.problem.objective.constant_outputs(
            dataset.truth[rows], dataset.weights[rows]
        )
        return np.broadcast_to(constant, (len(self.held_out), len(constant)))

    def metrics(self, outputs: NDArray[Any]) -> Metrics:
        """The main ones, of some outputs for the held-out rows."""
        problem = self.problem
        found = problem.objective.metrics(problem.dataset, self.held_out, outputs)
        return main_metrics(found, problem.objective.target, problem.metric)

    def sample_outputs(self) -> Floats:
        """What drift is measured against.

        The held-out predictions will not do: they come from other networks, and where many rows
        get nearly the same prediction, the least shift carries them all into another bin.
        """
        each = [member.sample_logits for member in self.members]
        problem = self.problem
        totals = problem.dataset.exposed(
            problem.objective.outputs(self.calibrated(each)), problem.sample_rows
        )
        return problem.objective.target.outputs.central(totals)


def _sample_of_each_class(
    dataset: Dataset, rows: Integers, most: float
) -> tuple[Integers, Doubles]:
    """Some of the rows, among them all of a rare class, with weights that make up for the rest."""
    strata = dataset.strata(rows)
    counts = np.bincount(strata)
    chances = np.minimum(most / len(counts) / counts[strata], 1)
    is_drawn = np.random.default_rng(0).random(len(rows)) < chances
    rows, strata = rows[is_drawn], strata[is_drawn]
    return rows, dataset.weights[rows] * counts[strata] / np.bincount(strata)[strata]
