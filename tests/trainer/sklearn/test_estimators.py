import pickle
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from tests import support
from xf_runtime import BackendError, InputError, Predictor
from xf_trainer import ExcelFormerClassifier, ExcelFormerRegressor

QUICK = support.QUICK | {"epochs": 4}
EXPECTED_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": (
        "Repeating rows changes the split and the batches, so it equals weighting only on average."
    ),
}


@parametrize_with_checks(
    [kind(**QUICK, learning_rate=0.01) for kind in (ExcelFormerClassifier, ExcelFormerRegressor)],
    expected_failed_checks=lambda estimator: EXPECTED_FAILURES,
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_save_writes_what_the_command_writes(orders_csv, quick_config, tmp_path):
    support.succeed(
        "xf-train", orders_csv, "--target", "y", "--config", quick_config, "--out", tmp_path / "a"
    )
    frame = support.orders().to_pandas()
    estimator = ExcelFormerClassifier(**QUICK).fit(frame.drop(columns="y"), frame["y"])
    pickle.loads(pickle.dumps(estimator)).save(tmp_path / "b")
    for path in (tmp_path / "a").iterdir():
        assert (tmp_path / "b" / path.name).read_bytes() == path.read_bytes()
    np.testing.assert_array_equal(
        estimator.predict(frame), Predictor.load(tmp_path / "b").predict(frame)
    )
    with pytest.raises(InputError, match="already holds a model"):
        estimator.save(tmp_path / "b")


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_arrow,
        lambda table: table.to_pandas(),
        lambda table: table.to_pandas().convert_dtypes(),
        lambda table: table.to_pandas().to_numpy(),
        lambda table: table.to_pandas().set_axis(range(7), axis=1),
    ],
    ids=["polars", "pandas", "nullable", "numpy", "unnamed"],
)
def test_any_kind_of_table_gives_the_same_model(convert):
    table = support.orders("regression", 200)
    x, y = table.drop_columns("y"), table["y"].to_numpy()
    expected = ExcelFormerRegressor(**QUICK).fit(x, y).predict(x)
    found = ExcelFormerRegressor(**QUICK).fit(convert(x), y).predict(convert(x))
    np.testing.assert_allclose(found, expected, rtol=1e-6)


def test_validation_rows_importances_and_columns_by_position():
    training, validation = (support.orders("regression", seed=seed).to_pandas() for seed in (0, 1))
    y, y_val = training.pop("y"), validation.pop("y")
    estimator = ExcelFormerRegressor(**QUICK, drop=[6]).fit(
        training, y, X_val=validation, y_val=y_val
    )
    assert estimator.metrics_["r2"] == pytest.approx(estimator.score(validation, y_val), abs=1e-5)
    importances = pd.Series(estimator.feature_importances_, estimator.feature_names_in_)
    assert importances.idxmax() == "price"
    assert importances["id"] == importances["member"] == 0
    assert importances.sum() == pytest.approx(1)


def test_probabilities_follow_classes_even_where_the_model_sorts_them_otherwise():
    x, y = load_iris(return_X_y=True)
    labels = np.array(["10", "9", "2"])[y]
    estimator = ExcelFormerClassifier(**support.QUICK).fit(x, labels)
    assert estimator.classes_.tolist() == ["10", "2", "9"]
    assert estimator.score(x, labels) > 0.8


def test_model_selection():
    x, y = load_iris(return_X_y=True)
    pipeline = make_pipeline(StandardScaler(), ExcelFormerClassifier(**support.QUICK))
    assert cross_val_score(pipeline, x, y, cv=2).min() > 0.7
    grid = {"excelformerclassifier__epochs": np.array([0.01, 20])}
    assert list(GridSearchCV(pipeline, grid, cv=2).fit(x, y).best_params_.values()) == [20]


@pytest.mark.parametrize("task", support.TASKS)
def test_importances_are_the_same_from_the_kernel_and_from_torch(task, monkeypatch):
    from_kernel = support.train(support.orders(task)).findings.importances
    monkeypatch.setenv("XF_NATIVE_ISA", "none")
    from_torch = support.train(support.orders(task)).findings.importances
    assert from_kernel != from_torch
    assert from_kernel == pytest.approx(from_torch, abs=1e-3)


def test_only_a_network_that_the_kernel_cannot_take_needs_onnxruntime(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    x, y = load_iris(return_X_y=True)
    assert ExcelFormerClassifier(**support.QUICK).fit(x, y).score(x, y) > 0.8
    with pytest.raises(BackendError, match=r"\[cpu\]"):
        ExcelFormerClassifier("paper").fit(x, y)
