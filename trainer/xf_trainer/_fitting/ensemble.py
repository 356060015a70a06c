"""A model's trained members, calibrated together."""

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
from xf_runtime._tasks import Metrics, Task
from xf_trainer._dataset import Dataset, Split, importance_sample
from xf_trainer._fitting.conformal import conformal_shift, shifts_around_refit
from xf_trainer._fitting.loop import History
from xf_trainer._fitting.problem import Problem
from xf_trainer._model import ExcelFormer, predict

_MAX_ROWS_FOR_A_BIAS = 30_000
_MAX_SPILLED = 200_000  # rows for a bias
_UNEVEN = 3  # the ratio of two classes' mean weights
_PRIOR_ROWS = 20  # of the rarest class, at which held-out rows decide half of a correction


@dataclass(frozen=True)
class Member:
    network: ExcelFormer
    history: History
    split: Split
    held_out_network: ExcelFormer
    """The network as it was before it trained on any of its validation rows."""
    logits: Tensor
    """The logits of `held_out_network` for the validation rows."""
    last_logits: Tensor
    """The same after the last round, and not the best one."""
    sample_logits: Tensor
    """The logits of `network` for the problem's `sample_rows`."""

    @property
    def is_refitted(self) -> bool:
        return self.network is not self.held_out_network


@dataclass(frozen=True)
class Ensemble:
    """Members whose mean logits are divided by a temperature and then offset by a bias."""

    problem: Problem
    members: list[Member]
    held_out: Integers
    held_out_logits: Tensor
    """For each held-out row, the mean over the members that did not train on it."""
    temperature: Tensor  # [n_targets]
    bias: Tensor  # [n_logits]
    held_out_bias: Tensor
    """The bias of the members as they were before any refit."""

    @classmethod
    def of(
        cls, problem: Problem, members: list[Member], among: Integers | None = None
    ) -> "Ensemble":
        """Calibrate the members on their validation rows, or only on those that are in `among`."""
        validation_rows = np.concatenate([member.split[1] for member in members])
        rows, places, counts = np.unique(validation_rows, return_inverse=True, return_counts=True)
        stacked = torch.cat([member.logits.cpu() for member in members])
        sums = torch.zeros(len(rows), stacked.shape[1]).index_add_(
            0, torch.from_numpy(places), stacked
        )
        logits = sums / torch.from_numpy(counts)[:, None]
        if among is not None:
            is_among = np.isin(rows, among)
            rows, logits = rows[is_among], logits[torch.from_numpy(is_among)]
        has_known_class = np.concatenate([problem.has_known_class(m.split) for m in members])
        is_known = np.isin(rows, validation_rows[has_known_class])
        is_known |= ~is_known.any()
        offsets = problem.offsets(problem.dataset.rows[rows]).cpu()
        temperature = _temperature(problem, rows[is_known], logits[torch.from_numpy(is_known)])
        if _has_restarted(problem, members[0]):
            # These networks may have trained far longer than those that were validated. Rows that
            # they have learned understate the temperature, so give a lower bound for it.
            sampled = torch.stack([member.sample_logits.cpu() for member in members]).mean(0)
            lowest = _temperature(problem.restarted, problem.sample_rows, sampled)
            temperature = temperature.maximum(lowest)
        temperature **= problem.new_share
        bias = torch.tensor(problem.loss.prior) * (1 - 1 / temperature)
        calibrated = (logits - offsets) / temperature + bias + offsets
        return cls(problem, members, rows, calibrated, temperature, bias, bias)

    def unbiased(self, rows: Integers) -> "Ensemble":
        """Return the ensemble with its bias fitted to `rows` or, for quantiles, held-out rows."""
        if self.problem.loss.bias_rows == "held out":
            held_out_shift, shift = self._conformal_shifts()
        else:
            shift = held_out_shift = self._shift(rows)
            if self.is_refitted:
                training = np.unique(np.concatenate([member.split[0] for member in self.members]))
                held_out_shift = self.before_refit()._shift(training)
            correction = self._correction_for_weights(held_out_shift)
            shift, held_out_shift = shift + correction, held_out_shift + correction
        shift, held_out_shift = (self.problem.new_share * s for s in (shift, held_out_shift))
        return replace(
            self,
            bias=self.bias + shift,
            held_out_bias=self.held_out_bias + held_out_shift,
            held_out_logits=self.held_out_logits + held_out_shift,
        )

    def measured_on(self, rows: Integers) -> "Ensemble":
        """Return the ensemble with only those of its held-out rows that are among `rows`."""
        is_kept = np.isin(self.held_out, rows)
        logits = self.held_out_logits[torch.from_numpy(is_kept)]
        return replace(self, held_out=self.held_out[is_kept], held_out_logits=logits)

    def _shift(self, rows: Integers) -> Tensor:
        problem = self.problem
        # A large table's sample has its classes' totals, but not those of any other target.
        if problem.spill and not (problem.dataset.n_classes or problem.loss.compares_rows):
            # The sample favours rare targets, so the rows that are not held out have too few.
            with_held = self.is_refitted or problem.dataset.times is None
            encoded, y, weights = problem.spill.sample(_MAX_SPILLED, with_held=with_held)
        else:
            max_rows = _MAX_ROWS_FOR_A_BIAS if problem.loss.bias_rows == "a sample" else math.inf
            rows, weights = _sample_for_bias(problem.dataset, rows, max_rows)
            encoded, y = problem.dataset.rows[rows], problem.dataset.y[rows]
        logits = self.logits(encoded)
        targets = problem.tensor(problem.loss.targets(y))
        return problem.loss.shift(logits, targets, torch.from_numpy(weights))

    def _correction_for_weights(self, shift: Tensor) -> Tensor:
        """Return what the held-out rows add to `shift`, if one class's rows weigh much more.

        A network fits heavy rows too closely, so a bias from its training rows favours the others.
        """
        problem, dataset, rows = self.problem, self.problem.dataset, self.held_out
        strata, weights = dataset.strata(rows), dataset.weights[rows]
        counts = np.bincount(strata)
        means = np.bincount(strata, weights)[counts > 0] / counts[counts > 0]
        is_like_training = dataset.times is None and not dataset.n_validation_rows
        if problem.spill or not is_like_training or means.max() < _UNEVEN * means.min():
            return torch.zeros_like(shift)
        targets = problem.targets()[problem.tensor(rows)]
        found = problem.loss.shift(self.held_out_logits + shift, targets, torch.from_numpy(weights))
        return found * float(counts.min() / (counts.min() + _PRIOR_ROWS))

    def _conformal_shifts(self) -> tuple[Tensor, Tensor]:
        """Return the quantiles' shifts for the members before any refit, and after it."""
        problem, rows, logits = self.problem, self.held_out, self.held_out_logits
        if self.is_refitted:
            after = self.logits(problem.dataset.rows[rows])
            return shifts_around_refit(problem, rows, logits, after)
        shift = conformal_shift(problem, rows, logits)
        return shift, shift

    @property
    def is_refitted(self) -> bool:
        return self.members[0].is_refitted

    @property
    def has_restarted(self) -> bool:
        return _has_restarted(self.problem, self.members[0])

    @property
    def final_problem(self) -> Problem:
        """The problem that the members' networks last trained on, whose trends they go with."""
        return self.problem.restarted if self.is_refitted else self.problem

    def with_task(self, task: Task) -> "Ensemble":
        return replace(self, problem=self.problem.with_task(task))

    def before_refit(self) -> "Ensemble":
        members = [replace(m, network=m.held_out_network) for m in self.members]
        return replace(self, members=members, bias=self.held_out_bias)

    def gain_over_constant(self) -> float:
        """Return 1 minus the ratio of the held-out loss to that of a constant prediction.

        An offset that is on another scale, as an older ranker's may be, costs the constant too.
        """
        loss_of = partial(self.problem.loss.mean_loss, self.problem.dataset, self.held_out)
        baseline = loss_of(self.constant_outputs())
        if self.problem.dataset.schema.linear:
            baseline = max(baseline, loss_of(self.linear_outputs()))
        return 1 - loss_of(self.held_out_outputs()) / max(baseline, 1e-300)

    def on_cpu(self) -> "Ensemble":
        """Move the networks to the CPU, in place. A GPU's TF32 is too coarse for the probes."""
        members = [
            replace(
                m,
                network=m.network.cpu(),
                held_out_network=m.held_out_network.cpu(),
                sample_logits=m.sample_logits.cpu(),
            )
            for m in self.members
        ]
        problem = replace(self.problem, positions=self.problem.positions.cpu())
        return replace(self, problem=problem, members=members)

    def calibrated(self, logits: Sequence[Tensor], rows: Encoded) -> Tensor:
        """Return the ensemble's logits for some rows, given each member's."""
        mean = torch.stack(list(logits)).mean(0)
        offsets = self.final_problem.offsets(rows).to(mean)
        return (mean - offsets) / self.temperature.to(mean) + self.bias.to(mean) + offsets

    def logits(self, rows: Encoded) -> Tensor:
        problem = self.final_problem
        logits = [predict(m.network, problem.inputs(m.network, rows)) for m in self.members]
        return self.calibrated(logits, rows)

    def outputs(self, rows: Encoded) -> Floats:
        """Return the outputs before `Schema.multipliers`. Only `sample_outputs` applies those."""
        return self.problem.loss.outputs(self.logits(rows))

    def held_out_outputs(self) -> Floats:
        return self.problem.loss.outputs(self.held_out_logits)

    def constant_outputs(self) -> Doubles:
        """Return the training rows' best constant prediction, repeated for each held-out row."""
        dataset, rows = self.problem.dataset, self.members[0].split[0]
        constant = self.problem.loss.constant_outputs(dataset.y[rows], dataset.weights[rows])
        return np.broadcast_to(constant, (len(self.held_out), len(constant)))

    def linear_outputs(self) -> Floats:
        """Return the held-out predictions of the offset and the trends, with the best constant."""
        problem, rows = self.problem, self.members[0].split[0]
        rows, weights = _sample_for_bias(problem.dataset, rows, _MAX_ROWS_FOR_A_BIAS)
        fitted, held = (
            problem.offsets(problem.dataset.rows[part]).cpu().repeat(1, problem.loss.task.n_logits)
            for part in (rows, self.held_out)
        )
        targets = problem.targets()[problem.tensor(rows)]
        shift = problem.loss.shift(fitted, targets, torch.from_numpy(weights))
        return problem.loss.outputs(held + shift)

    def metrics(self, outputs: NDArray[Any]) -> Metrics:
        """Return the main metrics of `outputs`, which are predictions for the held-out rows."""
        problem = self.problem
        found = problem.loss.metrics(problem.dataset, self.held_out, outputs)
        return problem.loss.task.main_metrics(found, problem.metric)

    def sample_outputs(self) -> Floats:
        """Return the predictions for the problem's sample, which drift is measured against.

        The held-out predictions are unsuitable: they come from other networks, and where many rows
        get nearly the same prediction, a tiny shift moves them all into another bin.
        """
        problem = self.problem
        sample = problem.dataset.rows[problem.sample_rows]
        logits = self.calibrated([member.sample_logits for member in self.members], sample)
        totals = problem.dataset.totals(problem.loss.outputs(logits), problem.sample_rows)
        return problem.loss.task.central(totals)


def _temperature(problem: Problem, rows: Integers, logits: Tensor) -> Tensor:
    targets = problem.targets()[problem.tensor(rows)]
    weights = torch.from_numpy(problem.dataset.weights[rows])
    offsets = problem.offsets(problem.dataset.rows[rows]).cpu()
    drift = problem.drift(logits, targets, weights)
    return problem.loss.calibrate(logits + drift, targets, weights, offsets + drift)[1]


def _has_restarted(problem: Problem, member: Member) -> bool:
    """Return whether the member was trained anew on all the rows, after a split by time."""
    return problem.dataset.times is not None and member.is_refitted


def _sample_for_bias(dataset: Dataset, rows: Integers, max_rows: float) -> tuple[Integers, Doubles]:
    """Return a sample that has all of a rare class, and weights that add up to each class's."""
    strata, scaled = dataset.strata(rows), np.zeros(len(rows))
    present = np.unique(strata).tolist()
    for stratum in present:
        among = np.flatnonzero(strata == stratum)
        y = dataset.y[rows[among], : len(dataset.schema.task.parts)]
        weights = dataset.weights[rows[among]]
        kept, found = importance_sample(y, weights, max_rows / len(present), stratum)
        scaled[among[kept]] = found * weights.sum(dtype=np.float64) / found.sum()
    return rows[scaled > 0], scaled[scaled > 0]
