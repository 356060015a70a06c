"""Learning from the user's own model, or from its predictions."""

import json

import numpy as np
import pyarrow as pa
import pytest
from sklearn.base import BaseEstimator
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LinearRegression
from threadpoolctl import ThreadpoolController, threadpool_limits

from tests import support
from tests.support import refusal, succeed
from xf_runtime import InputError
from xf_trainer import ExcelFormerRegressor
from xf_trainer._settings import presets

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(400, 3))
NOISE = RANDOM.normal(size=400)


@pytest.fixture(autouse=True)
def short_lessons(monkeypatch):
    monkeypatch.setitem(presets._MOST_EPOCHS, "student", 60)


class Contrary(BaseEstimator):
    """Teaches what the labels do not say, so that what the student learned from shows."""

    def fit(self, frame, y):
        assert abs(y.mean() - 1e6) < 1
        return self

    def predict(self, frame):
        return 1e6 + frame["x1"]


def test_the_student_learns_the_teachers_function():
    model = ExcelFormerRegressor("fast", teacher=Contrary(), threads=1, config={"refit": False})
    found = model.fit(X, 1e6 + X[:, 1] + 3 * X[:, 0] * (abs(X[:, 0]) < 0.5)).predict(X)
    assert np.std(found - X[:, 1]) < 0.3  # the labels differ from it by 0.55


@pytest.mark.parametrize("task", support.TASKS)
def test_a_teacher_in_the_working_folder(task, tmp_path, quick_config, monkeypatch):
    monkeypatch.chdir(tmp_path)
    kind = "Regressor" if task == "regression" else "Classifier"
    (tmp_path / f"{task}_trees.py").write_text(
        f"from sklearn.ensemble import HistGradientBoosting{kind} as Trees\n"
        "def make():\n    return Trees(max_iter=30)\n"
    )
    support.orders(task).to_pandas().to_csv("orders.csv", index=False)
    quick_config.write_text(quick_config.read_text().replace("epochs = 4", "epochs = 60"))
    arguments = (
        "xf-train",
        "orders.csv",
        "--target",
        "y",
        "--out",
        "model",
        "--config",
        quick_config,
    )
    assert "cannot be imported" in refusal(*arguments, "--teacher", f"{task}_trees:absent")
    assert "  teacher " in succeed(*arguments, "--teacher", f"{task}_trees:make").stderr
    facts = json.loads((tmp_path / "model" / "model.json").read_text())["training"]
    loss = "rmse" if task == "regression" else "log_loss"
    assert (
        facts["metrics"][loss] < 1.2 * facts["teacher"]["metrics"][loss] < facts["baseline"][loss]
    )


def test_our_own_trees_stay_on_one_thread_beside_a_teacher(monkeypatch):
    seen, fit = set(), HistGradientBoostingRegressor.fit

    def watched(self, *arguments, **keywords):
        pools = ThreadpoolController().select(user_api="openmp").info()
        seen.update(pool["num_threads"] for pool in pools)
        return fit(self, *arguments, **keywords)

    monkeypatch.setattr(HistGradientBoostingRegressor, "fit", watched)
    table = pa.table({"a": X[:, 0], "b": X[:, 1], "y": X[:, 0] + X[:, 2]})
    with threadpool_limits(2, "openmp"):
        support.train(table, teacher=LinearRegression, epochs=1)
    assert seen == {1}


def test_a_teacher_that_cannot_teach_is_refused():
    with pytest.raises(InputError, match="LinearRegression, has no predict_proba"):
        support.train(support.orders(), teacher=LinearRegression)


def test_predictions_in_a_column_are_half_of_the_target_and_no_feature():
    table = pa.table({"a": X[:, 0], "b": X[:, 1], "guess": 2 * X[:, 1], "y": 2 * X[:, 0] + X[:, 1]})
    trained = support.train(table, teacher_column=["guess"], epochs=30, mix="none", patience=1)
    predictor = support.predictor_of(trained)
    assert predictor.columns == ["a", "b"]
    slopes = LinearRegression().fit(X[:, :2], predictor.predict(X[:, :2])).coef_
    np.testing.assert_allclose(slopes, [1, 1.5], atol=0.25)
    assert trained.graph.card.training["teacher"]["metrics"]["rmse"] == pytest.approx(
        5**0.5, rel=0.2
    )


@pytest.mark.parametrize(
    ("n_classes", "guess", "complaint"),
    [
        (2, 1.5, 'row 1, column "p".*not a probability'),
        (2, None, "not a probability"),
        (3, 0.5, "needs 3"),
    ],
)
def test_columns_that_are_no_probabilities_are_refused(n_classes, guess, complaint):
    table = pa.table({"x": NOISE, "p": [guess] + [0.5] * 399, "y": np.arange(400) % n_classes})
    with pytest.raises(InputError, match=complaint):
        support.load(table, teacher_column=["p"])
