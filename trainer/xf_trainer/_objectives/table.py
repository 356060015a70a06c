"""The objective for each task and loss, by `Target.objective`."""

from xf_trainer._objectives.cross_entropy import BinaryCrossEntropy, CrossEntropy
from xf_trainer._objectives.deviance import Deviance
from xf_trainer._objectives.objective import Objective
from xf_trainer._objectives.values import AbsoluteLoss, HuberLoss, PinballLoss, SquaredLoss
from xf_trainer._settings import LOG_LOSSES

OBJECTIVES: dict[str, type[Objective]] = {
    "binary": BinaryCrossEntropy,
    "multiclass": CrossEntropy,
    "regression": SquaredLoss,
    "absolute": AbsoluteLoss,
    "huber": HuberLoss,
    **dict.fromkeys(LOG_LOSSES, Deviance),
    "pinball": PinballLoss,
}
