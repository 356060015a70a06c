"""The rows that decide when one network stops."""

import math
from dataclasses import dataclass
from functools import cached_property

from xf_runtime._base import Integers
from xf_runtime._tasks import as_error
from xf_trainer._dataset import Split
from xf_trainer._fitting.problem import Problem
from xf_trainer._model import Examples, ExcelFormer, predict

_MOST_REHEARSED = 2_000
_TIE_BREAK = 1e-7


@dataclass(frozen=True)
class Validation:
    problem: Problem
    rows: Integers
    examples: Examples
    rehearsed: Examples | None = None
    """In an update, rows like the old ones, on which a network should not have changed."""

    @classmethod
    def of(
        cls, problem: Problem, split: Split, network: ExcelFormer, every_example: Examples
    ) -> "Validation":
        rows = split[1][problem.could_know(split)]
        rehearsed = problem.rehearsed(network, slice(_MOST_REHEARSED)) if problem.memory else None
        return cls(problem, rows, every_example[problem.tensor(rows)], rehearsed)

    @cached_property
    def constant_loss(self) -> float:
        weights = self.examples.weights.cpu().double()
        return self.problem.loss.constant_loss(self.examples.targets.cpu(), weights / weights.sum())

    def judge(self, network: ExcelFormer) -> tuple[float, float]:
        """The loss at the best temperature, and the error that is watched. Lower is better."""
        criterion, metric, held = self.problem.loss, self.problem.metric, self.examples
        logits = predict(network, held.inputs)
        loss, temperature = criterion.calibrate(logits, held.targets, held.weights)
        if metric is None and (old := self.rehearsed) is not None:  # the loss of all the rows
            old_loss = criterion.losses(predict(network, old.inputs), old.targets) @ old.weights
            return loss, loss + float(old_loss) * (1 / self.problem.new_share - 1)
        if metric is None or not math.isfinite(loss):
            return loss, loss
        outputs = criterion.outputs(
            logits.new_tensor(criterion.prior).lerp(logits, 1 / temperature)
        )
        error = as_error(
            metric, criterion.metrics(self.problem.dataset, self.rows, outputs)[metric]
        )
        return loss, error + _TIE_BREAK * abs(error or 1) * loss if math.isfinite(error) else loss
