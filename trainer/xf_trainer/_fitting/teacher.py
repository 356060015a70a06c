"""The user's own model, with scikit-learn's interface, as a teacher."""

import logging
import pkgutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter
from threadpoolctl import threadpool_limits

from xf_runtime._base import (
    FIRST_LEVEL_CODE,
    Doubles,
    Encoded,
    InputError,
    Integers,
    quoted,
    require_extra,
)
from xf_runtime._schema import Schema
from xf_trainer._dataset import Dataset, drawn_by_weight, with_offsets, without_offsets
from xf_trainer._fitting.threads import torch_threads

logger = logging.getLogger(__name__)

Teach = Callable[[Encoded], NDArray[Any]]
"""A teacher's predictions, [rows, n_outputs]: probabilities, or values less the target's origin."""


def make_teacher(given: Any, schema: Schema) -> Any:
    """Return a new, unfitted estimator, given an estimator, a factory or "module:factory"."""
    require_extra("teacher", "pandas", purpose="A teacher")
    made = _imported(given) if isinstance(given, str) else given
    is_factory = isinstance(made, type) or (callable(made) and not hasattr(made, "fit"))
    teacher = made() if is_factory else clone(made, safe=False)
    for method in ("fit", "predict_proba" if schema.task.classes else "predict"):
        if not hasattr(teacher, method):
            raise InputError(
                f"The teacher, a {type(teacher).__name__}, has no {method}, which this "
                f"{schema.task.family} target needs."
            )
    return teacher


def _imported(name: str) -> Any:
    here = str(Path.cwd())  # a user of the command keeps the teacher's module here
    sys.path.append(here)
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"The teacher {quoted(name)} cannot be imported: {error}. Name it as module:factory."
        ) from error
    finally:
        sys.path.remove(here)


def fit_teacher(teacher: Any, dataset: Dataset, rows: Integers, n_threads: int) -> Teach:
    schema, task = dataset.schema, dataset.schema.task
    offsets = schema.linear_path(dataset.rows[rows])[:, 0]
    values, weights = without_offsets(task, dataset.y[rows, 0], dataset.weights[rows], offsets)
    fit_params = {}
    if np.ptp(weights) and has_fit_parameter(teacher, "sample_weight"):
        fit_params["sample_weight"] = weights
    elif np.ptp(weights):
        drawn = drawn_by_weight(weights, len(rows))
        rows, values = rows[drawn], values[drawn]
    seen_classes, indices = np.unique(dataset.strata(rows), return_inverse=True)
    y = indices if task.classes else values + task.origin
    logger.info("Fitting the teacher, a %s, to %s rows.", type(teacher).__name__, f"{len(rows):,}")
    with threadpool_limits(n_threads), torch_threads(n_threads):
        teacher.fit(_frame(schema, dataset.rows[rows]), y, **fit_params)

    def teach(batch: Encoded) -> Doubles:
        predict = teacher.predict_proba if task.classes else teacher.predict
        with threadpool_limits(n_threads):
            predictions = np.asarray(predict(_frame(schema, batch)), np.float64)
        if predictions.size != len(batch) * len(seen_classes) or not np.isfinite(predictions).all():
            raise InputError(
                f"For {len(batch):,} rows the teacher gave an array of shape {predictions.shape}, "
                f"or one with gaps. It must give {len(seen_classes)} finite number(s) for each."
            )
        outputs = np.zeros((len(batch), task.width))
        outputs[:, seen_classes] = predictions.reshape(len(batch), -1) - task.origin
        return with_offsets(task, outputs, schema.linear_path(batch))

    return teach


def _frame(schema: Schema, rows: Encoded) -> Any:
    """Return the features as a pandas frame, with numbers as floats and categories as such."""
    import pandas as pd

    columns: dict[str, Any] = {}
    numbers = rows.numbers.T[: schema.n_column_numbers]
    for feature, values in zip(schema.features, numbers, strict=False):
        origin = 0 if feature.part else schema.column_encoders[feature.name].column.origin
        columns[feature.name] = values.astype(np.float64) + origin
    for column, codes in zip(schema.categorical, rows.codes.T, strict=False):
        places = np.maximum(codes - FIRST_LEVEL_CODE, -1)
        columns[column.name] = pd.Categorical.from_codes(places, list(column.levels))
    return pd.DataFrame(columns)
