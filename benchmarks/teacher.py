"""CatBoost at its defaults, as a teacher: --teacher benchmarks.teacher:CatBoost."""

from typing import Self

import catboost
import numpy as np
import pandas as pd


class CatBoost:
    def fit(self, frame: pd.DataFrame, y: np.ndarray) -> Self:
        kind = catboost.CatBoostRegressor if y.dtype.kind == "f" else catboost.CatBoostClassifier
        self._trees = kind(verbose=False, allow_writing_files=False).fit(_pool(frame, y))
        return self

    def predict(self, frame: pd.DataFrame) -> np.ndarray:
        return self._trees.predict(_pool(frame))

    def predict_proba(self, frame: pd.DataFrame) -> np.ndarray:
        return self._trees.predict_proba(_pool(frame))


def _pool(frame: pd.DataFrame, y: np.ndarray | None = None) -> catboost.Pool:
    """CatBoost takes no gaps in a category, and a gap's code is -1."""
    codes = {name: frame[name].cat.codes for name in frame.select_dtypes("category")}
    return catboost.Pool(frame.assign(**codes), y, cat_features=list(codes))
