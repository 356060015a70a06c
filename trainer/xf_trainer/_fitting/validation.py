"""The rows that decide when one network stops."""

import math
from dataclasses import dataclass
from functools import cached_property

from xf_runtime._base import Integers
from xf_runtime._tasks import as_error
from xf_trainer._dataset import Split
from xf_trainer._fitting.problem import Problem
from xf_trainer._model import Examples, ExcelFormer, predict

_MAX_REHEARSED = 2_000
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
        cls, problem: Problem, split: Split, network: ExcelFormer, all_examples: Examples
    ) -> "Validation":
        rows = split[1][problem.has_known_class(split)]
        rehearsed = problem.rehearsed(network, slice(_MAX_REHEARSED)) if problem.memory else None
        return cls(problem, rows, all_examples[problem.tensor(rows)], rehearsed)

    @cached_property
    def constant_loss(self) -> float:
        weights = self.examples.weights.cpu().double()
        targets, offsets = self.examples.targets.cpu(), self.examples.inputs.offsets.cpu()
        return self.problem.loss.constant_loss(targets, weights / weights.sum(), offsets)

    def evaluate(self, network: ExcelFormer) -> tuple[float, float]:
        """Return the loss at the best temperature, and the watched error. Lower is better."""
        criterion, metric, held = self.problem.loss, self.problem.metric, self.examples
        logits = predict(network, held.inputs)
        drift = self.problem.drift(logits, held.targets, held.weights)
        logits, offsets = logits + drift, held.inputs.offsets + drift
        loss, temperature = criterion.calibrate(logits, held.targets, held.weights, offsets)
        old = self.rehearsed
        if old is not None:  # an update moves the temperature only part of the way
            temperature **= self.problem.new_share
            losses = criterion.losses(
                criterion.tempered(logits, offsets, temperature), held.targets
            )
            loss = float(losses @ held.weights / held.weights.sum())
        if metric is None and old is not None:  # an update watches the loss of old and new rows
            old_loss = criterion.losses(predict(network, old.inputs), old.targets) @ old.weights
            return loss, loss + float(old_loss) * (1 / self.problem.new_share - 1)
        if metric is None or not math.isfinite(loss):
            return loss, loss
        calibrated = criterion.tempered(logits, offsets, temperature)
        metrics = criterion.metrics(self.problem.dataset, self.rows, criterion.outputs(calibrated))
        error = as_error(metric, metrics.get(metric))
        if not math.isfinite(error):
            return loss, loss
        return loss, error + _TIE_BREAK * abs(error or 1) * loss
