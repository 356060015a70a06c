"""The scikit-learn estimators."""

from xf_trainer._sklearn.estimators import ExcelFormerClassifier, ExcelFormerRegressor
