"""The estimators' `score`, where scikit-learn's would not suit: several targets, and rankings."""

import numpy as np
from sklearn.metrics import r2_score

from xf_runtime._base import Doubles, Floats
from xf_runtime._monitoring import Evaluation
from xf_runtime._tasks import Task


def exact_match(task: Task, y_true: Doubles, outputs: Floats, weights: Doubles) -> float:
    """Return the share of rows whose known labels are all predicted."""
    is_right = np.ones(len(y_true), np.bool_)
    for known in task.by_target(y_true, outputs):
        labels = np.array(known.task.classes)[known.y_true[:, 0].astype(np.int64)]
        is_right[known.rows] &= known.task.predictions(known.outputs) == labels
    is_judged = ~np.isnan(y_true).all(axis=1)
    return float(np.average(is_right[is_judged], weights=weights[is_judged]))


def mean_r2(task: Task, y_true: Doubles, outputs: Floats, weights: Doubles) -> float:
    """Return the mean R² of the targets, each on the rows that have it. A label is 0 or 1."""
    scores = [
        r2_score(known.y_true, known.outputs[:, -1], sample_weight=weights[known.rows])
        for known in task.by_target(y_true, outputs)
        if len(known.y_true)
    ]
    return float(np.mean(scores))


def ndcg(task: Task, y_true: Doubles, outputs: Floats, weights: Doubles) -> float:
    evaluation = Evaluation(task)
    evaluation.add(y_true, outputs, weights)
    value = evaluation.metrics()[task.loss_metric]
    return np.nan if value is None else value
