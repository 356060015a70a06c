"""The objective for each task."""

from xf_trainer._objectives.cross_entropy import BinaryCrossEntropy, CrossEntropy
from xf_trainer._objectives.objective import Objective
from xf_trainer._objectives.squared_error import SquaredError

OBJECTIVES: dict[str, type[Objective]] = {
    "binary": BinaryCrossEntropy,
    "multiclass": CrossEntropy,
    "regression": SquaredError,
}
