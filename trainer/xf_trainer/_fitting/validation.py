"""The rows that decide when one network stops."""

import math
from dataclasses import dataclass
from functools import cached_property

from xf_runtime._base import Integers
from xf_runtime._monitoring import as_error
from xf_trainer._fitting.problem import Problem
from xf_trainer._model import Examples, ExcelFormer, predict

_TIE_BREAK = 1e-7


@dataclass(frozen=True)
class Validation:
    problem: Problem
    rows: Integers
    examples: Examples

    @classmethod
    def of(cls, problem: Problem, rows: Integers, every_example: Examples) -> "Validation":
        return cls(problem, rows, every_example[problem.tensor(rows)])

    @cached_property
    def constant_loss(self) -> float:
        weights = self.examples.weights.cpu().double()
        return self.problem.objective.constant_loss(
            self.examples.targets.cpu(), weights / weights.sum()
        )

    def judge(self, network: ExcelFormer) -> tuple[float, float]:
        """The loss at the best temperature, and the error that is watched. Lower is better."""
        objective, metric, held = self.problem.objective, self.problem.metric, self.examples
        logits = predict(network, held.inputs)
        loss, temperature = objective.calibrate(logits, held.targets, held.weights)
        if metric is None or not math.isfinite(loss):
            return loss, loss
        outputs = objective.outputs(
            logits.new_tensor(objective.prior).lerp(logits, 1 / temperature)
        )
        error = as_error(
            metric, objective.metrics(self.problem.dataset, self.rows, outputs)[metric]
        )
        return loss, error + _TIE_BREAK * abs(error or 1) * loss if math.isfinite(error) else loss
