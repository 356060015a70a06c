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
from xf_trainer._dataset import Dataset
from xf_trainer._fitting.threads import torch_threads

logger = logging.getLogger(__name__)

Teach = Callable[[Encoded], NDArray[Any]]
"""Values less the target's origin, or probabilities: [rows, n_outputs]."""


def make_teacher(given: Any, schema: Schema) -> Any:
    """A new, unfitted estimator, from another, from a factory, or from "module:factory"."""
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
    sys.path.append(here := str(Path.cwd()))  # where a command's user keeps such a file
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"The teacher {quoted(name)} cannot be imported: {error}. Name it as module:factory."
        ) from error
    finally:
        sys.path.remove(here)


def fit_teacher(teacher: Any, dataset: Dataset, rows: Integers, n_threads: int) -> Teach:
    schema, weights = dataset.schema, dataset.weights[rows]
    task, extra = schema.task, {}
    if np.ptp(weights) and has_fit_parameter(teacher, "sample_weight"):
        extra["sample_weight"] = weights
    elif np.ptp(weights):  # it is given each row about as often as its weight says
        totals = weights.cumsum(dtype=np.float64)
        rows = rows[totals.searchsorted((np.arange(len(rows)) + 0.5) * totals[-1] / len(rows))]
    taught, indices = np.unique(dataset.strata(rows), return_inverse=True)
    y = indices if task.classes else dataset.y[rows, 0] + task.origin
    logger.info("Fitting the teacher, a %s, to %s rows.", type(teacher).__name__, f"{len(rows):,}")
    with threadpool_limits(n_threads), torch_threads(n_threads):
        teacher.fit(_frame(schema, dataset.rows[rows]), y, **extra)

    def teach(some: Encoded) -> Doubles:
        predict = teacher.predict_proba if task.classes else teacher.predict
        with threadpool_limits(n_threads):
            given = np.asarray(predict(_frame(schema, some)), np.float64)
        if given.size != len(some) * len(taught) or not np.isfinite(given).all():
            raise InputError(
                f"For {len(some):,} rows the teacher gave an array of shape {given.shape}, or one "
                f"with gaps. It must give {len(taught)} finite number(s) for each."
            )
        outputs = np.zeros((len(some), task.width))
        outputs[:, taught] = given.reshape(len(some), -1) - task.origin
        return outputs

    return teach


def _frame(schema: Schema, rows: Encoded) -> Any:
    """The features as pandas has them: numbers as floats, and categories as its categoricals."""
    import pandas as pd

    columns: dict[str, Any] = {
        feature.name: values.astype(np.float64)
        + (0 if feature.part else schema.column_encoders[feature.name].column.origin)
        for feature, values in zip(
            schema.features, rows.numbers.T[: schema.n_column_numbers], strict=False
        )
    }
    for column, codes in zip(schema.categorical, rows.codes.T, strict=False):
        places = np.maximum(codes - FIRST_LEVEL_CODE, -1)
        columns[column.name] = pd.Categorical.from_codes(places, list(column.levels))
    return pd.DataFrame(columns)
