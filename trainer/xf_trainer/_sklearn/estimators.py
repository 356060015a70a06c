"""scikit-learn estimators that train as `xf-train` does, and score as `xf-score` does."""

from contextlib import suppress
from dataclasses import replace
from itertools import count
from typing import Any, cast

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from xf_runtime._base import (
    Doubles,
    InputError,
)
from xf_runtime._schema import Encoder, Schema
from xf_runtime._tables import (
    Batch,
    Source,
    to_column,
)
from xf_runtime._tasks import Classes, Label, Task
from xf_trainer._sklearn.base import Targets, _ExcelFormer
from xf_trainer._sklearn.scoring import exact_match, mean_r2, ndcg
from xf_trainer._sklearn.signature import Parameters

_TINY = 1e-15  # scikit-learn wants a label's probability to be neither 0 nor 1


class ExcelFormerClassifier(ClassifierMixin, _ExcelFormer):  # type: ignore[misc]
    __doc__ = f"""ExcelFormer for two or more classes, or for several yes/no targets.
    {Parameters.__doc__}
    Example:
        >>> from xf_trainer import ExcelFormerClassifier
        >>> X = {{"months": [1, 2, 30, 40] * 25, "plan": ["basic", "plus"] * 50}}
        >>> y = ["left", "left", "stayed", "stayed"] * 25
        >>> model = ExcelFormerClassifier("fast", epochs=30).fit(X, y)
        >>> model.predict({{"months": [1, 40], "plan": ["basic", "plus"]}}).tolist()
        ['left', 'stayed']
    """
    __module__ = "xf_trainer"  # the name that pickles store, which must outlive any move
    _task = _task_of_several = "multiclass"  # two classes make it binary

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def predict_proba(self, X: Any) -> Doubles:
        """Return the probability of each class, [rows, classes], in the order of `classes_`.

        With several targets, return that of each one's positive class, [rows, targets].

        Args:
            X: the rows to score, with the columns that `fit` was given.
        """
        table = self._matched(X)
        probabilities = self._predictor.predict_proba(table).astype(np.float64)
        if len(self._predictor.targets) > 1:
            return np.asarray(probabilities.clip(_TINY, 1 - _TINY))
        probabilities = probabilities[:, self._columns]
        return np.asarray(probabilities / probabilities.sum(axis=1, keepdims=True))

    def predict(self, X: Any) -> NDArray[Any]:
        """Return the label that the model's decision rule chooses for each row and target.

        Args:
            X: the rows to score, with the columns that `fit` was given.
        """
        table = self._matched(X)
        task, outputs = self._predictor._schema.task, self._predictor._outputs(table)

        def labels(i: int, classes: NDArray[Any], columns: list[int]) -> NDArray[Any]:
            winners = cast(Classes, task.parts[i]).decide(task.outputs_of(i, outputs))
            return np.asarray(classes[np.argsort(columns)[winners]])

        if len(task.parts) == 1:
            return labels(0, self.classes_, self._columns)
        return np.column_stack(list(map(labels, count(), self.classes_, self._columns)))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy. With several targets, a row counts if all its known ones are right.

        Args:
            X, y, sample_weight: as for `fit`.
        """
        check_is_fitted(self)
        if len(self._predictor.targets) > 1:
            return exact_match(*self._scored(X, y, sample_weight))
        return float(super().score(X, y, sample_weight))

    def _check_y(self, y: Any) -> NDArray[Any]:
        checked = super()._check_y(y)
        check_classification_targets(checked)
        return checked

    def _labels(self, targets: Targets) -> tuple[Label, ...]:
        y, *others = targets.values()
        labels = () if others else tuple(np.array(np.unique(y).tolist()).tolist())  # Python's types
        return labels if all(isinstance(label, Label) for label in labels) else ()

    @staticmethod
    def _suits(task: Task) -> bool:
        return all(part.classes for part in task.parts)

    def _set_targets(self, targets: Targets, *, is_update: bool) -> None:
        schema = self._card.schema
        found = [
            _match_classes(replace(schema, task=part), y, is_update=is_update)
            for part, y in zip(schema.task.parts, targets.values(), strict=True)
        ]
        self.classes_: Any
        self._columns: Any
        self.classes_, self._columns = found[0]
        if len(found) > 1:  # a row of two labels for each target
            labels, self._columns = map(list, zip(*found, strict=True))
            is_mixed = len({pair.dtype.kind for pair in labels}) > 1
            self.classes_ = np.array([pair.astype(object) if is_mixed else pair for pair in labels])


def _match_classes(
    schema: Schema, y: NDArray[Any], *, is_update: bool
) -> tuple[NDArray[Any], list[int]]:
    """Return the sorted labels of y, and the index of each among the model's classes."""
    task = schema.task
    is_gap = (
        (y != y) | np.equal(y, cast(Any, None))
        if y.dtype.kind in "fO"
        else np.zeros(len(y), np.bool_)
    )
    classes = np.unique(y[~is_gap])
    if is_update and len(classes) < len(task.classes):
        classes = np.sort(task.classes)  # the new rows need not have them all
    labels = Batch(pa.table({task.target: to_column(classes)}), Source("y"))
    columns = Encoder(schema).read_targets(labels)[:, 0]
    is_missing = np.isnan(columns)
    if is_missing.any() and task.missing:
        classes, columns = classes[~is_missing], columns[~is_missing]
    if sorted(columns.tolist()) != list(range(len(classes))):
        raise InputError('y has a blank label, or two that are one, such as "7" and " 7.0".')
    return classes, columns.astype(np.int64).tolist()


class ExcelFormerRegressor(RegressorMixin, _ExcelFormer):  # type: ignore[misc]
    __doc__ = f"""ExcelFormer for a numeric target, or for several targets of any kind.
    {Parameters.__doc__}
    Example:
        >>> from xf_trainer import ExcelFormerRegressor
        >>> X, y = {{"area": [30, 50, 70, 90] * 25}}, [150, 250, 350, 450] * 25
        >>> model = ExcelFormerRegressor("fast", epochs=30).fit(X, y)
        >>> model.score(X, y) > 0.9
        True
    """
    __module__ = "xf_trainer"
    _task, _task_of_several = "regression", "auto"
    _y_type = np.float64

    def predict(self, X: Any) -> Doubles:
        """Return each row's predicted value, [rows]. A model of quantiles returns the median.

        With several targets it is [rows, targets], and a yes/no target's value is its probability.

        Args:
            X: the rows to score, with the columns that `fit` was given.
        """
        table = self._matched(X)
        if len(self._predictor.targets) > 1:
            return np.asarray(
                self._predictor._outputs(table) + self._predictor._schema.task.origins
            )
        return self._predictor.predict(table)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R², or its mean over several targets, or a ranking's NDCG.

        Args:
            X, y, sample_weight: as for `fit`.
        """
        check_is_fitted(self)
        if self._card.task.query:
            return ndcg(*self._scored(X, y, sample_weight))
        if len(self._predictor.targets) > 1:
            return mean_r2(*self._scored(X, y, sample_weight))
        return float(super().score(X, y, sample_weight))

    @staticmethod
    def _suits(task: Task) -> bool:
        return not task.classes

    def predict_quantiles(self, X: Any) -> Doubles:
        """Return each row's predicted quantiles, [rows, quantiles], from the lowest level up.

        Args:
            X: the rows to score, with the columns that `fit` was given.

        Example:
            >>> from xf_trainer import ExcelFormerRegressor
            >>> X, y = {"area": [30, 50, 70, 90] * 100}, [150, 250, 350, 450] * 100
            >>> model = ExcelFormerRegressor("fast", epochs=5, quantiles=[0.1, 0.5, 0.9]).fit(X, y)
            >>> model.predict_quantiles({"area": [40, 80]}).shape
            (2, 3)
        """
        table = self._matched(X)
        return self._predictor.predict_quantiles(table)


with suppress(ImportError):  # skl2onnx is absent, or too old for this scikit-learn
    from xf_trainer._sklearn.converter import register

    register(ExcelFormerClassifier, ExcelFormerRegressor)
