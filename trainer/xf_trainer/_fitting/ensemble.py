"""A model's trained members, calibrated together."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from xf_runtime._base import Doubles, Encoded, Floats, Integers
from xf_runtime._tasks import Metrics
from xf_trainer._dataset import Dataset, Split
from xf_trainer._fitting.loop import History
from xf_trainer._fitting.problem import Problem
from xf_trainer._losses import effective_count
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
    held_out_bias: Tensor
    """The one that goes with the members as they were before any refit."""

    @classmethod
    def of(
        cls, problem: Problem, members: list[Member], among: Integers | None = None
    ) -> "Ensemble":
        """Calibrated on the members' validation rows, or only on those `among` some others."""
        every_row = np.concatenate([member.split[1] for member in members])
        rows, places, counts = np.unique(every_row, return_inverse=True, return_counts=True)
        every = torch.cat([member.logits.cpu() for member in members])
        sums = torch.zeros(len(rows), every.shape[1]).index_add_(0, torch.from_numpy(places), every)
        logits = sums / torch.from_numpy(counts)[:, None]
        if among is not None:
            is_among = np.isin(rows, among)
            rows, logits = rows[is_among], logits[torch.from_numpy(is_among)]
        is_known = np.isin(
            rows, every_row[np.concatenate([problem.could_know(m.split) for m in members])]
        )
        is_known |= ~is_known.any()
        _, temperature = problem.loss.calibrate(
            logits[torch.from_numpy(is_known)],
            problem.targets()[problem.tensor(rows[is_known])],
            torch.from_numpy(problem.dataset.weights[rows[is_known]]),
        )
        temperature **= problem.new_share
        bias = torch.tensor(problem.loss.prior) * (1 - 1 / temperature)
        return cls(problem, members, rows, logits / temperature + bias, temperature, bias, bias)

    def unbiased(self, rows: Integers) -> "Ensemble":
        """With the bias that suits its training `rows`, or for quantiles the held-out ones."""
        if self.problem.loss.bias_rows == "held out":
            shift = held_out_shift = self._conformal_shift()
        else:
            shift = held_out_shift = self._shift(rows)
            if self.is_refitted:
                learned = np.unique(np.concatenate([member.split[0] for member in self.members]))
                held_out_shift = self.before_refit()._shift(learned)
        shift, held_out_shift = (self.problem.new_share * s for s in (shift, held_out_shift))
        return replace(
            self,
            bias=self.bias + shift,
            held_out_bias=self.held_out_bias + held_out_shift,
            held_out_logits=self.held_out_logits + held_out_shift,
        )

    def _shift(self, rows: Integers) -> Tensor:
        problem = self.problem
        most = _MOST_ROWS_FOR_A_BIAS if problem.loss.bias_rows == "a sample" else math.inf
        rows, weights = _sample_of_each_class(problem.dataset, rows, most)
        logits, targets = (
            self.logits(problem.dataset.rows[rows]),
            problem.targets()[problem.tensor(rows)],
        )
        return problem.loss.shift(logits, targets, torch.from_numpy(weights))

    def _conformal_shift(self) -> Tensor:
        problem, rows = self.problem, self.held_out
        targets, weights = problem.targets()[problem.tensor(rows)], problem.dataset.weights[rows]
        levels, n_rows = problem.loss.task.quantiles, effective_count(weights)
        if n_rows / problem.new_share * min(levels[0], 1 - levels[-1]) < _FEWEST_ROWS_IN_A_TAIL:
            logger.warning(
                "The held-out rows, which count as %s, are too few to calibrate these quantiles "
                "closely. The outermost ones lie further out to make up for that.",
                f"{n_rows:,.0f}",
            )
        return problem.loss.shift(self.held_out_logits, targets, torch.from_numpy(weights))

    @property
    def is_refitted(self) -> bool:
        return self.members[0].network is not self.members[0].held_out_network

    def before_refit(self) -> "Ensemble":
        members = [replace(m, network=m.held_out_network) for m in self.members]
        return replace(self, members=members, bias=self.held_out_bias)

    def gain_on_a_constant(self) -> float:
        """Return the share of a constant's loss on the held-out rows that it does without."""
        loss_of = partial(self.problem.loss.mean_loss, self.problem.dataset, self.held_out)
        return 1 - loss_of(self.held_out_outputs()) / max(loss_of(self.constant_outputs()), 1e-300)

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
        """Return the ensemble's logits, given each member's."""
        return torch.stack(list(logits)).mean(0) / self.temperature + self.bias.to(logits[0].device)

    def logits(self, rows: Encoded) -> Tensor:
        each = [predict(m.network, self.problem.inputs(m.network, rows)) for m in self.members]
        return self.calibrated(each)

    def outputs(self, rows: Encoded) -> Floats:
        """Return the outputs before `Schema.multipliers`, as do all its methods but one."""
        return self.problem.loss.outputs(self.logits(rows))

    def held_out_outputs(self) -> Floats:
        return self.problem.loss.outputs(self.held_out_logits)

    def constant_outputs(self) -> Doubles:
        """For each held-out row, the one prediction that is best for the training rows."""
        dataset, rows = self.problem.dataset, self.members[0].split[0]
        constant = self.problem.loss.constant_outputs(dataset.y[rows], dataset.weights[rows])
        return np.broadcast_to(constant, (len(self.held_out), len(constant)))

    def metrics(self, outputs: NDArray[Any]) -> Metrics:
        """The main ones, of some outputs for the held-out rows."""
        problem = self.problem
        found = problem.loss.metrics(problem.dataset, self.held_out, outputs)
        return problem.loss.task.main_metrics(found, problem.metric)

    def sample_outputs(self) -> Floats:
        """What drift is measured against.

        The held-out predictions will not do: they come from other networks, and where many rows
        get nearly the same prediction, the least shift carries them all into another bin.
        """
        each = [member.sample_logits for member in self.members]
        problem = self.problem
        totals = problem.dataset.totals(
            problem.loss.outputs(self.calibrated(each)), problem.sample_rows
        )
        return problem.loss.task.central(totals)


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
