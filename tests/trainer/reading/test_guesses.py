"""What training must ask about, and what it must keep out of the model."""

import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.metrics import recall_score

from tests import support
from xf_runtime import InputError, Predictor
from xf_trainer import ExcelFormerRegressor

RANDOM = np.random.default_rng(0)
X, NOISE, WEEK = *RANDOM.normal(size=(2, 800)), np.arange(800)
QUICK = {"preset": "fast", "epochs": 10, "threads": 1}


def test_a_counter_that_helps_is_asked_about_and_one_that_does_not_is_left_out():
    trend = pa.table({"weeks": WEEK, "x": X, "y": X + WEEK / 100})
    with pytest.raises(InputError, match=r'"weeks" is a running number.*numeric.*drop'):
        support.load(trend)
    with pytest.raises(InputError, match='"week_no" is a running number'):
        support.load(trend.rename_columns({"weeks": "week_no"}))
    assert support.load(trend, numeric=["weeks"]).dataset.schema.names == ["weeks", "x"]
    assert support.load(trend.rename_columns({"weeks": "Order"})).dataset.schema.names == ["x"]
    assert support.load(support.with_column(trend, "y", X + NOISE)).dataset.schema.names == ["x"]


def test_an_estimator_keeps_such_a_counter_and_lists_what_it_left_out():
    frame = pd.DataFrame({"weeks": WEEK, "x": X, "same": 1, "row_id": WEEK + 5})
    with pytest.warns(UserWarning, match='Kept.*"weeks".*Left out.*"same".*"row_id"') as said:
        model = ExcelFormerRegressor(**QUICK).fit(frame, X + WEEK / 100)
    assert len(said) == 1
    assert model.score(frame, X + WEEK / 100) > 0.95


@pytest.mark.parametrize("mean", [0.2, 1.0, 2.5])
def test_counts_are_not_taken_for_classes(mean):
    table = pa.table({"x": X, "y": np.random.default_rng(1).poisson(mean, 800)})
    with pytest.raises(InputError, match="thin out as counts do"):
        support.load(table)
    assert support.load(table, loss="poisson").dataset.schema.task.family == "regression"


@pytest.mark.parametrize(
    "shares",
    [[0.5, 0.44, 0.06], [0.22, 0.39, 0.29, 0.07, 0.03], [0.25] * 4, [0.1, 0.2, 0.3, 0.3, 0.1]],
)
def test_ordinary_numbered_classes_need_no_option(shares):
    y = np.random.default_rng(1).choice(len(shares), 2_400, p=shares)
    assert (
        support.load(pa.table({"x": np.tile(X, 3), "y": y})).dataset.schema.task.family
        == "multiclass"
    )


def test_a_threshold_and_reasons_are_about_the_class_that_is_named(tmp_path):
    def payments(seed):
        x, noise = np.random.default_rng(seed).normal(size=(2, 2_000))
        return pa.table({"x": x, "y": np.where(x + noise / 2 > 1.5, "fraud", "legit")})

    table, held = payments(0), payments(1)
    with pytest.raises(InputError, match='either "fraud" or "legit"'):
        support.load(table, threshold="recall=0.9")
    trained = support.train(table, held, threshold="recall=0.9", positive="fraud", increasing=["x"])
    predictor = support.predictor_of(trained)
    assert predictor.classes == ["fraud", "legit"]
    assert 0.9 <= recall_score(held["y"], predictor.predict(held), pos_label="fraud") < 0.91
    assert (np.diff(predictor.predict_proba({"x": np.linspace(-3, 3, 50)})[:, 0]) >= 0).all()
    assert predictor.score({"x": [3.0, -3.0]}, reasons=1)["reason_1"].to_pylist() == ["x", None]

    unsettled = Predictor.load(support.save(support.train(table), tmp_path))
    with pytest.raises(InputError, match='either "fraud" or "legit"'):
        unsettled.score(held[:2], reasons=1)
    assert unsettled.score({"x": [3.0]}, reasons=1, label="fraud")["reason_1"].to_pylist() == ["x"]


@pytest.mark.parametrize("labels", [(2, 10), ("2", "10"), ("no", "Yes"), ("N", "Y"), (False, True)])
def test_labels_that_say_which_is_positive_need_no_option(labels):
    table = pa.table({"x": X, "y": np.array(labels)[(X > 0).astype(int)]})
    target = support.load(table, threshold="f1").dataset.schema.task
    assert str(target.classes[target.positive]) == str(labels[1])


def test_a_model_names_no_one_who_has_under_five_rows(tmp_path):
    people = np.repeat(np.arange(300), np.where(np.arange(300) < 20, 10, 2))
    emails = np.array([f"person{i:03}@example.com" for i in people])
    x = np.random.default_rng(0).normal(size=len(people))
    table = pa.table({"email": emails, "x": x, "y": people % 2 == 0})
    trained = support.train(table)
    everything = b"".join(trained.files().values())
    assert {i for i in range(300) if b"person%03d" % i in everything} == set(range(20))
    rows = {"email": [*emails[people >= 20], "new@example.com"], "x": np.zeros(561)}
    assert np.ptp(support.predictor_of(trained).predict_proba(rows), axis=0).max() == 0
    assert len(support.load(table, categorical=["email"]).dataset.schema.columns[0].levels) == 300


@pytest.mark.parametrize(
    "choice",
    [
        "b",
        ["a", "c"],
        -1,
        np.array([0, 2]),
        [True, False, True, False],
        slice(1, 3),
        slice("b", "c"),
        pd.Index(["d"]),
        make_column_selector(pattern="[ab]"),
    ],
)
def test_columns_are_chosen_as_by_a_column_transformer(choice):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 4)), columns=list("abcd"))
    theirs = ColumnTransformer(
        [("", "drop", choice)], remainder="passthrough", verbose_feature_names_out=False
    )
    with warnings.catch_warnings(action="error", category=UserWarning):
        ours = ExcelFormerRegressor("fast", epochs=0.1, drop=choice).fit(frame, X[:40])
    assert ours._predictor.columns == list(theirs.fit(frame).get_feature_names_out())


def test_a_file_of_settings_may_need_the_commands_options(tmp_path, quick_config):
    quick_config.write_text(quick_config.read_text() + "tweedie_power = 1.2\n")
    pd.DataFrame({"x": X, "y": np.exp(X)}).to_csv(tmp_path / "t.csv", index=False)
    words = (
        "xf-train",
        tmp_path / "t.csv",
        "--target",
        "y",
        "--config",
        quick_config,
        "--out",
        tmp_path / "m",
    )
    assert "tweedie_power is for --loss tweedie" in support.refusal(*words)
    support.succeed(*words, "--loss", "tweedie")
    assert '"loss_parameter": 1.2' in (tmp_path / "m" / "model.json").read_text()
