"""scikit-learn estimators that train as `xf-train` does, and score as `xf-score` does."""

from contextlib import suppress
from typing import Any, cast

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets

from xf_runtime._base import (
    Doubles,
    InputError,
)
from xf_runtime._schema import Encoder
from xf_runtime._tables import (
    Batch,
    Source,
    to_column,
)
from xf_runtime._tasks import Classes, Label
from xf_trainer._settings import (
    Settings,
)
from xf_trainer._sklearn.base import _ExcelFormer
from xf_trainer._sklearn.frames import Frame
from xf_trainer._training import Trained


class ExcelFormerClassifier(ClassifierMixin, _ExcelFormer):  # type: ignore[misc]
    __doc__ = f"""ExcelFormer for two or more classes.
    {_ExcelFormer.__doc__}
    Example:
        >>> from xf_trainer import ExcelFormerClassifier
        >>> X = {{"months": [1, 2, 30, 40] * 25, "plan": ["basic", "plus"] * 50}}
        >>> y = ["left", "left", "stayed", "stayed"] * 25
        >>> model = ExcelFormerClassifier("fast", epochs=30).fit(X, y)
        >>> model.predict({{"months": [1, 40], "plan": ["basic", "plus"]}}).tolist()
        ['left', 'stayed']
    """
    __module__ = "xf_trainer"  # the name that pickles store, which must outlive any move
    _task = "multiclass"  # two classes make it binary

    def predict_proba(self, X: Any) -> Doubles:
        """Return the probability of each class, [rows, classes], in the order of `classes_`.

        Args:
            X: the rows to score, with the columns that `fit` was given.
        """
        table = self._matched(X)
        probabilities = self._predictor.predict_proba(table)[:, self._columns].astype(np.float64)
        return np.asarray(probabilities / probabilities.sum(axis=1, keepdims=True))

    def predict(self, X: Any) -> NDArray[Any]:
        """Return the label that the model's decision rule chooses for each row, [rows].

        Args:
            X: the rows to score, with the columns that `fit` was given.
        """
        table = self._matched(X)
        task = cast(Classes, self._predictor._schema.task)
        winners = task.decide(self._predictor.predict_proba(table))
        return np.asarray(self.classes_[np.argsort(self._columns)[winners]])

    def _check_y(self, y: Any) -> NDArray[Any]:
        checked = super()._check_y(y)
        check_classification_targets(checked)
        return checked

    def _labels(self, y: NDArray[Any]) -> tuple[Label, ...]:
        labels = tuple(np.array(np.unique(y).tolist()).tolist())  # as Python's own types
        return labels if all(isinstance(label, Label) for label in labels) else ()

    def _set_fitted(
        self, trained: Trained, frame: Frame, y: NDArray[Any], settings: Settings
    ) -> None:
        classes = np.unique(y)
        schema = trained.graph.card.schema
        if settings.init_model is not None and len(classes) < len(schema.task.classes):
            classes = np.sort(schema.task.classes)  # the new rows need not have them all
        labels = Batch(pa.table({schema.task.target: to_column(classes)}), Source("y"))
        columns = Encoder(schema).read_targets(labels)[:, 0]
        is_missing = np.isnan(columns)
        if is_missing.any() and schema.task.missing:
            classes, columns = classes[~is_missing], columns[~is_missing]
        if sorted(columns.tolist()) != list(range(len(classes))):
            raise InputError('y has a blank label, or two that are one, such as "7" and " 7.0".')
        super()._set_fitted(trained, frame, y, settings)
        self.classes_ = classes
        self._columns = columns.astype(np.int64).tolist()


class ExcelFormerRegressor(RegressorMixin, _ExcelFormer):  # type: ignore[misc]
    __doc__ = f"""ExcelFormer for a numeric target.
    {_ExcelFormer.__doc__}
    Example:
        >>> from xf_trainer import ExcelFormerRegressor
        >>> X, y = {{"area": [30, 50, 70, 90] * 25}}, [150, 250, 350, 450] * 25
        >>> model = ExcelFormerRegressor("fast", epochs=30).fit(X, y)
        >>> model.score(X, y) > 0.9
        True
    """
    __module__ = "xf_trainer"
    _task = "regression"
    _y_type = np.float64

    def predict(self, X: Any) -> Doubles:
        """Return each row's predicted value, [rows]. A model of quantiles returns the median.

        Args:
            X: the rows to score, with the columns that `fit` was given.
        """
        table = self._matched(X)
        return self._predictor.predict(table)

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
