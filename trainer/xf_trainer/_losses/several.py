"""The mean of several targets' losses. A gap in a target adds nothing."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from xf_runtime._base import Doubles, Floats
from xf_runtime._tasks import Task
from xf_trainer._losses.loss import Loss, fit_loss, loss_class

_FILLER = 1.0  # a target that every loss takes, in place of a gap


@dataclass(frozen=True)
class SeveralLoss(Loss):
    """A loss for each target. Logits and targets are [rows, targets], and a gap is NaN."""

    members: tuple[Loss, ...] = ()

    title = "mean of the targets' losses"
    bias_rows = "all"  # a sample could miss a rare label

    @classmethod
    def fit(cls, task: Task, y: Doubles, weights: Floats) -> Self:
        members = tuple(
            fit_loss(part, y[is_known, i, None], weights[is_known])
            if (is_known := ~np.isnan(y[:, i])).any()
            else loss_class(part)(part)
            for i, part in enumerate(task.parts)
        )
        return cls(task, prior=tuple(member.prior[0] for member in members), members=members)

    @property
    def parts(self) -> tuple[Loss, ...]:
        return self.members

    def with_centres(self, centres: Sequence[float]) -> Self:
        pairs = zip(self.parts, centres, strict=True)
        return replace(self, members=tuple(part.with_centres([centre]) for part, centre in pairs))

    def targets(self, y: Doubles) -> NDArray[Any]:
        return np.hstack([part.targets(y[:, [i]]) for i, part in enumerate(self.parts)])

    def soft_targets(self, outputs: Doubles) -> NDArray[Any]:
        return np.hstack([part.soft_targets(outputs[:, [i]]) for i, part in enumerate(self.parts)])

    @cached_property
    def _groups(self) -> list[tuple[Loss, list[int]]]:
        """The targets that have the same function for a loss, which a step takes in one call."""
        groups = defaultdict(list)
        for i, part in enumerate(self.parts):
            groups[type(part), part.task.loss_parameter / part.task.logit_scale].append(i)
        return [(self.parts[indices[0]], indices) for indices in groups.values()]

    def losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        is_known = ~targets.isnan()
        filled = targets.where(is_known, _FILLER)
        total = logits.new_zeros(len(logits))
        for loss, columns in self._groups:
            cells = loss.losses(*(x[:, columns].reshape(-1, 1) for x in (logits, filled)))
            total = total + (cells.reshape(len(logits), len(columns)) * is_known[:, columns]).sum(1)
        return total / len(self.parts)

    def gradients(self, logits: Floats, targets: NDArray[Any]) -> Floats:
        gradients = np.empty_like(logits)
        for loss, columns in self._groups:
            cells = loss.gradients(*(x[:, columns].reshape(-1, 1) for x in (logits, targets)))
            gradients[:, columns] = cells.reshape(len(logits), -1)
        return np.where(np.isnan(targets), 0, gradients / len(self.parts))

    def outputs(self, logits: Tensor) -> Floats:
        return self.task.joined([p.outputs(logits[:, [i]]) for i, p in enumerate(self.parts)])

    def constant_outputs(self, y: Doubles, weights: Floats) -> Doubles:
        constants = [
            part.constant_outputs(y[is_known, i, None], weights[is_known])[-1]
            if (is_known := ~np.isnan(y[:, i])).any()
            else part.outputs(torch.zeros(1, 1))[0, -1]
            for i, part in enumerate(self.parts)
        ]
        return np.array(constants, np.float64)

    def trees(self, **settings: Any) -> list[Any]:
        return [model for part in self.parts for model in part.trees(**settings)]

    def _known(self, targets: Tensor, weights: Tensor) -> Iterator[tuple[int, Tensor, float]]:
        """Yield each target that some row has: its index, those rows, and its share of the loss."""
        for i, is_known in enumerate(~targets.isnan().T):
            if is_known.any():
                yield i, is_known, float(weights[is_known].sum() / weights.sum()) / len(self.parts)

    def constant_loss(self, targets: Tensor, shares: Tensor, offsets: Tensor) -> float:
        return sum(
            share
            * self.parts[i].constant_loss(
                targets[rows, i, None], shares[rows] / shares[rows].sum(), offsets[rows]
            )
            for i, rows, share in self._known(targets, shares)
        )

    def calibrate(
        self, logits: Tensor, targets: Tensor, weights: Tensor, offsets: Tensor
    ) -> tuple[float, Tensor]:
        logits, targets, weights, offsets = (x.cpu() for x in (logits, targets, weights, offsets))
        offsets = offsets.expand_as(logits)
        total, temperatures = 0.0, torch.ones(len(self.parts))
        for i, rows, share in self._known(targets, weights):
            loss, temperatures[i : i + 1] = self.parts[i].calibrate(
                logits[rows, i, None], targets[rows, i, None], weights[rows], offsets[rows, i, None]
            )
            total += share * loss
        return total, temperatures

    def shift(self, logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        logits, targets, weights = (x.cpu() for x in (logits, targets, weights))
        shifts = torch.zeros(len(self.parts))
        for i, rows, _ in self._known(targets, weights):
            shifts[i : i + 1] = self.parts[i].shift(
                logits[rows, i, None], targets[rows, i, None], weights[rows]
            )
        return shifts
