"""The table of losses. It names their classes and does not import them, so it needs no torch."""

from collections.abc import Callable
from dataclasses import dataclass

from xf_runtime._tasks import Task


@dataclass(frozen=True)
class LossEntry:
    implementation: str
    """The subclass of `Loss` that implements the loss, as module:class."""
    task: str
    """The kind of task that the loss is for."""
    is_robust: bool = False
    """Whether the loss discounts outliers, and so predicts something other than the mean."""
    parameter: Callable[[float], float] = lambda scale: 0.0
    """The default of `Task.loss_parameter`, given the target's standard deviation."""
    setting: str | None = None
    """The name of the setting that overrides `parameter`."""


_IN = "xf_trainer._losses"
LOSSES = {
    "binary cross entropy": LossEntry(f"{_IN}.cross_entropy:BinaryCrossEntropy", "binary"),
    "cross entropy": LossEntry(f"{_IN}.cross_entropy:CrossEntropy", "multiclass"),
    "squared": LossEntry(f"{_IN}.values:SquaredLoss", "value"),
    "absolute": LossEntry(f"{_IN}.values:AbsoluteLoss", "value", True),
    "huber": LossEntry(f"{_IN}.values:HuberLoss", "value", True, lambda s: s / 4, "huber_delta"),
    "poisson": LossEntry(f"{_IN}.deviance:Deviance", "rate", False, lambda s: 1.0),
    "gamma": LossEntry(f"{_IN}.deviance:Deviance", "rate", False, lambda s: 2.0),
    "tweedie": LossEntry(f"{_IN}.deviance:Deviance", "rate", False, lambda s: 1.5, "tweedie_power"),
    "pinball": LossEntry(f"{_IN}.values:PinballLoss", "quantiles", True),
    "listwise": LossEntry(f"{_IN}.listwise:ListwiseLoss", "ranking"),
    "mean of the targets' losses": LossEntry(f"{_IN}.several:SeveralLoss", "several"),
}


def loss_names(*tasks: str) -> list[str]:
    """Return the losses of some kinds of task. By default, those that `loss` may name."""
    return [name for name, entry in LOSSES.items() if entry.task in (tasks or ("value", "rate"))]


def loss_of(task: Task) -> LossEntry:
    return LOSSES[task.loss or task.usual_loss]
