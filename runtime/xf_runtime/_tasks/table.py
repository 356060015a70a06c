"""The kinds of task."""

from xf_runtime._tasks.classes import Classes
from xf_runtime._tasks.quantiles import Quantiles
from xf_runtime._tasks.ranking import Ranking
from xf_runtime._tasks.rate import Rate
from xf_runtime._tasks.several import Several
from xf_runtime._tasks.task import Task
from xf_runtime._tasks.two_classes import TwoClasses
from xf_runtime._tasks.value import Value

TASKS: dict[str, type[Task]] = {
    task.kind: task for task in (TwoClasses, Classes, Value, Rate, Quantiles, Ranking, Several)
}
