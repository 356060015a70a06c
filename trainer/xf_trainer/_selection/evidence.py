"""Comparing and combining trial networks by their logits on the same held-out rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from xf_runtime._base import Doubles, Flags, Integers
from xf_trainer._fitting import Problem
from xf_trainer._losses import effective_count

_GREEDY_STEPS = 12
_TRAILING = 2.0  # standard errors behind the leader
_ROWS_TO_TRUST = 1_500  # at which the greedy weights count as much as equal ones
_ROWS_PER_RARE_ROW = 5


@dataclass(frozen=True)
class Evidence:
    problem: Problem
    rows: Integers

    def calibrated(self, logits: Tensor) -> Tensor:
        """Return the logits at their best temperature."""
        weights = torch.from_numpy(self.problem.dataset.weights[self.rows])
        _, temperature = self.problem.loss.calibrate(logits, self._targets, weights, self._offsets)
        return self.problem.loss.tempered(logits, self._offsets, temperature)

    def losses(self, logits: Tensor) -> Doubles:
        """Return each row's weighted loss, once the logits are calibrated."""
        losses = self.problem.loss.losses(self.calibrated(logits), self._targets)
        return np.asarray(losses.double().numpy() * self.problem.dataset.weights[self.rows])

    @cached_property
    def _targets(self) -> Tensor:
        return torch.from_numpy(self.problem.loss.targets(self.problem.dataset.y[self.rows]))

    @cached_property
    def _offsets(self) -> Tensor:
        return self.problem.offsets(self.problem.dataset.rows[self.rows]).cpu()

    def advantage(self, logits: Tensor, rival: Tensor) -> float:
        """Return by how many standard errors the loss of `logits` is below that of `rival`."""
        gains = self.losses(rival) - self.losses(logits)
        return float(gains.sum() / (gains.std() * len(gains) ** 0.5 + 1e-30))

    def keeping_up(self, candidates: Sequence[Tensor]) -> Flags:
        """Return whether each candidate is in the better half, or not clearly behind the best."""
        ranks = np.argsort([self.losses(logits).sum() for logits in candidates]).argsort()
        leader = candidates[int(ranks.argmin())]
        is_close = [self.advantage(leader, logits) < _TRAILING for logits in candidates]
        return np.asarray((ranks < len(ranks) / 2) | is_close)

    def weights(self, candidates: Sequence[Tensor], prior: Doubles) -> Doubles:
        """Return each candidate's share of the ensemble.

        This is greedy selection with replacement (Caruana et al., 2004). A few rows would overfit
        it, so its shares are shrunk toward `prior`.
        """
        counts, total = np.zeros(len(candidates)), torch.zeros_like(candidates[0])
        for size in range(1, _GREEDY_STEPS + 1):
            best = np.argmin([self.losses((total + logits) / size).sum() for logits in candidates])
            counts[best] += 1
            total = total + candidates[int(best)]
        trust = self._n_rows / (self._n_rows + _ROWS_TO_TRUST)
        return np.asarray(trust * counts / _GREEDY_STEPS + (1 - trust) * prior / prior.sum())

    @property
    def _n_rows(self) -> float:
        """The effective number of rows, which is small if nearly all are of one class."""
        dataset = self.problem.dataset
        n_rows = effective_count(dataset.weights[self.rows])
        n_rare = len(self.rows) - np.bincount(dataset.strata(self.rows)).max()
        return min(n_rows, _ROWS_PER_RARE_ROW * n_rare) if dataset.n_classes else n_rows


def allot(shares: Doubles, n_members: int) -> Integers:
    """Return the candidate of each member, in proportion to `shares`, by largest remainders."""
    counts, remainders = np.divmod(shares * n_members, 1)
    counts[np.argsort(-remainders, kind="stable")[: n_members - int(counts.sum())]] += 1
    return np.repeat(np.arange(len(shares)), counts.astype(np.int64))
