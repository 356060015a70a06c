"""Each kind of task: its targets, link, output columns, metrics and decision rule."""

from xf_runtime._tasks.classes import Classes
from xf_runtime._tasks.metrics import (
    N_RANKS,
    ONE_CLASS_METRICS,
    Metrics,
    as_error,
    cutoff_of,
    direction_of,
    format_number,
    ranking_metrics,
)
from xf_runtime._tasks.per_target import PerTarget, as_items
from xf_runtime._tasks.polarity import infer_positive_index
from xf_runtime._tasks.quantiles import Quantiles
from xf_runtime._tasks.ranking import Ranking
from xf_runtime._tasks.several import Several
from xf_runtime._tasks.table import TASKS
from xf_runtime._tasks.task import Label, Labelled, ReadOutputs, Task, is_labelled
from xf_runtime._tasks.two_classes import TwoClasses
from xf_runtime._tasks.value import Value
