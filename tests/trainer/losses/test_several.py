import json
import pickle

import numpy as np
import onnxruntime
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics
from sklearn.model_selection import cross_val_score

from tests import support
from xf_runtime import InputError, Predictor
from xf_runtime._monitoring import Bootstrap, Evaluation
from xf_runtime._tasks import PerTarget, Several, TwoClasses, Value
from xf_runtime._tasks.rate import Rate
from xf_trainer import ExcelFormerClassifier, ExcelFormerRegressor
from xf_trainer._losses.loss import Loss, fit_loss
from xf_trainer._settings import presets

TARGETS = ["cost", "late", "calls", "kind"]
OPTIONS = {"loss": {"calls": "poisson"}, "positive": ["kind=bad"], "threshold": "late=f1"}
TASK = Several.of(
    [
        Value("a", scale=2.0),
        TwoClasses("b", (0, 1)),
        Rate("c", loss="poisson", loss_parameter=1.0),
        Value("d", scale=3.0, loss="huber", loss_parameter=1.0),
        TwoClasses("e", (0, 1)),
    ]
)


def parcels(n_rows=1_200, seed=0, gaps=0.2):
    """Each target has a column of its own, and a scale of its own."""
    random = np.random.default_rng(seed)
    mass, distance, age, noise = random.normal(size=(4, n_rows))
    depot = random.integers(0, 30, n_rows)
    targets = {
        "cost": 1e9 + 1e4 * (mass + noise / 10),
        "late": (distance + noise / 3 > 1).astype(int),
        "calls": random.poisson(np.exp(1 + age / 2)),
        "kind": np.where(depot % 3 == 0, "bad", "good"),
    }
    columns = {"mass": mass, "distance": distance, "age": age, "depot": [f"d{i}" for i in depot]}
    masked = {k: pa.array(v, mask=random.random(n_rows) < gaps) for k, v in targets.items()}
    return pa.table(columns | masked)


def assert_learned(predictor):
    new = parcels(seed=9, gaps=0)
    found = predictor.score(new).to_pandas()
    assert metrics.r2_score(new["cost"], found["prediction_cost"]) > 0.9
    assert metrics.roc_auc_score(new["late"], found["probability_late"]) > 0.93
    assert metrics.r2_score(np.exp(1 + new["age"].to_numpy() / 2), found["prediction_calls"]) > 0.7
    assert metrics.roc_auc_score(np.equal(new["kind"], "bad"), found["probability_kind"]) > 0.99


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    trained = support.train(parcels(), targets=TARGETS, epochs=15, **OPTIONS)
    return support.save(trained, tmp_path_factory.mktemp("several"))


@pytest.fixture
def rows(tmp_path):
    pyarrow.csv.write_csv(parcels(400, seed=3), tmp_path / "rows.csv")
    return tmp_path / "rows.csv"


def random_rows(seed, n_rows=40):
    random = np.random.default_rng(seed)
    y = random.normal(size=(n_rows, 5))
    y[:, [1, 4]], y[:, 2] = y[:, [1, 4]] > 0, random.poisson(2, n_rows)
    y[4:][random.random((n_rows - 4, 5)) < 0.3] = np.nan
    y[:2, [1, 4]] = [[0, 0], [1, 1]]
    return y, random.uniform(0.05, 0.95, y.shape), random.uniform(0.5, 2, n_rows)


@given(st.integers(0, 10**6))
def test_each_targets_metrics_are_scikit_learns_on_its_own_rows(seed):
    y, outputs, weights = random_rows(seed)
    evaluation = Evaluation(TASK)
    for part in np.array_split(np.arange(len(y)), 3):
        evaluation.add(y[part], outputs[part], weights[part])

    def expected(metric, i):
        known = ~np.isnan(y[:, i])
        return metric(y[known, i], outputs[known, i], sample_weight=weights[known])

    found = evaluation.metrics()
    assert found["rmse/a"] == pytest.approx(expected(metrics.root_mean_squared_error, 0))
    assert found["deviance/c"] == pytest.approx(expected(metrics.mean_poisson_deviance, 2))
    for name, metric in (("auc", metrics.roc_auc_score), ("log_loss", metrics.log_loss)):
        assert found[f"{name}/e"] == pytest.approx(expected(metric, 4), abs=3e-3)
        assert found[name] == pytest.approx((found[f"{name}/b"] + found[f"{name}/e"]) / 2)


def test_a_target_with_no_rows_has_no_metrics_and_the_bootstrap_agrees():
    y, outputs, weights = random_rows(0)
    y[:, 0] = np.nan
    evaluation = Evaluation(TASK)
    evaluation.add(y, outputs, weights)
    assert "rmse/a" not in evaluation.metrics()
    judged = Bootstrap(TASK, y, weights).judge(TASK, outputs)
    assert judged.values == pytest.approx(evaluation.metrics())
    assert judged.estimate("loss").low < judged.values["loss"] < judged.estimate("loss").high


@given(st.integers(0, 10**6))
def test_the_gradients_are_autograds_and_a_gap_has_none(seed):
    y, logits, weights = random_rows(seed)
    loss = fit_loss(TASK, y, weights)
    logits, targets = logits.astype(np.float32), loss.targets(y)
    found = loss.gradients(logits, targets)
    np.testing.assert_allclose(found, Loss.gradients(loss, logits, targets), atol=1e-5)
    assert ((found == 0) == np.isnan(y)).all()


def test_each_target_has_a_temperature_of_its_own():
    random = torch.Generator().manual_seed(0)
    logits = 2 * torch.randn(20_000, 2, generator=random)
    y = torch.bernoulli(logits.sigmoid(), generator=random)
    loss = fit_loss(Several.of(TASK.parts[1::3]), y.numpy(), np.ones(len(y)))
    scaled = logits * torch.tensor([2.5, 0.5])
    _, found = loss.calibrate(scaled, y, torch.ones(len(y)), torch.zeros(len(y), 1))
    assert found.tolist() == pytest.approx([2.5, 0.5], rel=0.05)


@pytest.mark.parametrize(
    ("given", "shared", "named"),
    [
        ("recall=0.8", "recall=0.8", (None, None)),
        (["f1", "a=b=recall=0.8"], "f1", (None, "recall=0.8")),
        ({"a": 0.2}, None, ("0.2", None)),
    ],
)
def test_a_value_or_a_name_may_hold_an_equals_sign(given, shared, named):
    assert PerTarget.read("", given, ["a", "a=b"]) == PerTarget(shared, named)


def test_one_model_learns_each_target_from_rows_with_gaps(model):
    predictor, new = Predictor.load(model), parcels(50, seed=1)
    assert_learned(predictor)
    scores = predictor.score(new).to_pandas()
    assert list(scores) == [
        *("prediction_cost", "prediction_late", "probability_late", "prediction_calls"),
        *("prediction_kind", "probability_kind"),
    ]
    assert predictor.predict(new).tolist() == scores.filter(like="prediction").values.tolist()
    assert (predictor.predict_proba(new) == scores.filter(like="probability").values).all()
    assert predictor.targets == TARGETS


def test_the_backends_and_the_raw_graph_agree(model, tmp_path):
    new = parcels(50, seed=1)
    native, graph = (Predictor.load(model, b).score(new).to_pandas() for b in ("native", "cpu"))
    pd.testing.assert_frame_equal(native, graph, rtol=1e-9, atol=0.02)
    support.succeed("xf-export", model, "--raw-inputs", "--out", tmp_path / "raw")
    session = onnxruntime.InferenceSession(tmp_path / "raw" / "model.raw.onnx")
    feeds = {i.name: new[i.name].to_numpy()[:, None] for i in session.get_inputs()}
    expected = graph[
        ["prediction_cost", "probability_late", "prediction_calls", "probability_kind"]
    ]
    np.testing.assert_allclose(session.run(None, feeds)[0], expected, rtol=1e-10, atol=1e-4)


def test_thresholds_and_positive_classes_are_each_targets_own(model):
    new = parcels(300, seed=1)
    usual = Predictor.load(model).score(new).to_pandas()
    changed = Predictor.load(model, threshold={"late": 0.9}, positive={"kind": "good"})
    found = pickle.loads(pickle.dumps(changed)).score(new).to_pandas()
    assert (found["prediction_late"] == (usual["probability_late"] >= 0.9)).all()
    assert found["prediction_kind"].equals(usual["prediction_kind"])
    np.testing.assert_allclose(found["probability_kind"], 1 - usual["probability_kind"])
    with pytest.raises(InputError, match='for two classes, and the target is "cost"'):
        Predictor.load(model, threshold={"cost": 0.5})


def test_a_label_chooses_the_target_to_explain(model):
    predictor, new = Predictor.load(model), parcels(40, seed=1)
    scores = predictor.score(new).to_pandas()
    odds = np.log(scores["probability_late"] / (1 - scores["probability_late"]))
    for label, column, total in (
        ("cost", "mass", scores["prediction_cost"]),
        ("late", "distance", odds),
    ):
        found = predictor.explain(new, label).to_pandas()
        np.testing.assert_allclose(found.sum(axis=1), total, rtol=1e-9, atol=1e-3)
        assert found.drop(columns="base").abs().mean().idxmax() == column
    with pytest.raises(InputError, match=r'one target at a time.*"cost", "late"'):
        predictor.explain(new)


def test_drift_is_measured_and_gated_for_each_target(model, tmp_path):
    new = parcels(500, seed=1)
    shifted = support.with_column(new, "mass", new["mass"].to_numpy() + 1.5)
    pyarrow.csv.write_csv(shifted, tmp_path / "rows.csv")
    words = tmp_path / "rows.csv", "--out", tmp_path / "out.csv", "--report", tmp_path / "r.json"
    result = support.invoke("xf-score", model, *words, "--max-drift", 1, "--max-drift", "mass=99")
    assert 'the predictions of "cost": drift' in result.stderr
    report = json.loads((tmp_path / "r.json").read_text())
    assert report["rows"] == 500
    assert report["prediction_drift_by_target"]["calls"] < 0.3 < report["prediction_drift"]


def test_evaluation_gives_each_target_or_one_beside_a_model_of_it(model, rows, tmp_path):
    found, table = tmp_path / "found.json", parcels(400, seed=3).to_pandas()
    table["found"] = Predictor.load(model).predict(table)[:, 0]
    expected = metrics.root_mean_squared_error(*table[["cost", "found"]].dropna().values.T)
    support.succeed("xf-evaluate", model, model, "--data", rows, "--by", "kind", "--json", found)
    _, second = json.loads(found.read_text())["models"]
    assert second["metrics"]["rmse/cost"]["value"] == pytest.approx(expected)
    assert second["differences"]["loss"]["value"] == 0
    alone = support.train(parcels(), targets=["cost"], drop=TARGETS[1:], epochs=1)
    words = model, support.save(alone, tmp_path / "alone"), "--data", rows
    support.succeed("xf-evaluate", *words, "--target", "cost", "--json", found)
    first, _ = json.loads(found.read_text())["models"]
    assert first["metrics"]["rmse"]["value"] == pytest.approx(expected)
    assert "cannot be compared" in support.refusal("xf-evaluate", *words)
    assert "--target" in support.refusal("xf-evaluate", model, "--data", rows, "--against", "age")
    scored = support.succeed("xf-score", model, rows, "--out", tmp_path / "o.csv", "--evaluate")
    assert "  late: auc 0.9" in scored.stderr


def test_an_update_keeps_a_target_that_the_new_rows_lack(model):
    new = parcels(400, seed=4)
    new = support.with_column(new, "cost", pa.nulls(400, pa.float64()))
    updated = support.train(new, targets=TARGETS, init_model=model, epochs=3)
    assert_learned(support.predictor_of(updated))
    assert updated.graph.card.provenance.thresholds == (None, "f1", None, None)
    for changes in ({"targets": TARGETS[::-1]}, {"targets": TARGETS, "positive": "kind=good"}):
        with pytest.raises(InputError, match="would change them"):
            support.read(new, init_model=model, **changes)


@pytest.mark.parametrize(
    "settings",
    [
        {"preset": "default", "members": 2, "metric": "auc", "weight": "day", "split_group": "day"},
        {"distill": True, "split_time": "day", "d_hidden": 24},
    ],
    ids=["default", "student"],
)
def test_it_goes_with_other_options(settings, monkeypatch):
    monkeypatch.setitem(presets._MOST_EPOCHS, "student", 40)
    table = parcels().append_column("day", [1 + np.arange(1_200) % 97 / 97])
    settings = settings | {"drop": [] if "weight" in settings else ["day"], "epochs": 15}
    assert_learned(
        support.predictor_of(support.train(table, targets=TARGETS, **OPTIONS | settings))
    )


def test_the_command_writes_a_report_of_every_target(rows, tmp_path):
    words = "--target", "cost", "--target", "late", "--target", "calls", "--loss", "huber"
    options = "--loss", "calls=poisson", "--threshold", "0.3", "--preset", "fast"
    support.succeed("xf-train", rows, *words, *options, "--out", tmp_path / "m")
    report = (tmp_path / "m" / "report.html").read_text()
    for text in ("Huber of cost", "AUC of late", "Calibration of calls", "Gradient boosting"):
        assert text in report
    facts = json.loads(support.succeed("xf-inspect", tmp_path / "m", "--json").stdout)
    found = [(target["loss"], target["threshold"]) for target in facts["targets"]]
    assert found == [("huber", None), (None, 0.3), ("poisson", None)]


@pytest.mark.parametrize(
    ("targets", "settings", "message"),
    [
        (["cost", "depot"], {}, 'a label needs two classes, but "depot" has 30'),
        (["cost", "kind"], {}, 'probability of "kind" could be about either'),
        (["cost", "cost"], {}, '"cost" twice'),
        (["cost", "calls"], {"threshold": 0.5}, "yes/no labels, and there is none"),
        (["cost", "late"], {"threshold": "laet=0.5"}, "got 'laet=0.5'"),
        (["cost", "late"], {"loss": ["cost=huber", "cost=gamma"]}, 'two values for "cost"'),
        (["cost", "late"], {"quantiles": "0.1"}, "`quantiles` is for one target"),
        (["cost", "late"], {"offset": "age"}, "`offset` is for one target"),
    ],
)
def test_what_cannot_be_is_refused_by_name(targets, settings, message):
    with pytest.raises(InputError, match=message):
        support.read(parcels(200), targets=targets, **settings)


def test_the_estimators_take_frames_with_gaps():
    frame = parcels(500).to_pandas()
    x, quick = frame.drop(columns=TARGETS), {"preset": "fast", "epochs": 15, "threads": 1}
    labels = ExcelFormerClassifier(positive={"kind": "bad"}, **quick)
    labels = pickle.loads(pickle.dumps(labels.fit(x, frame[["kind", "late"]])))
    assert [classes.tolist() for classes in labels.classes_] == [["bad", "good"], [0, 1]]
    assert ((labels.predict(x)[:, 0] == "bad") == (labels.predict_proba(x)[:, 0] > 0.5)).all()
    assert (labels.predict(x)[:, 0] == frame["kind"])[frame["kind"].notna()].mean() > 0.9
    y = frame[["cost", "late"]]
    mixed = ExcelFormerRegressor(**quick).fit(x, y, X_val=x[:99], y_val=y[:99][["late", "cost"]])
    known = y.notna().all(axis=1)
    assert mixed.score(x[known], y[known]) > 0.6
    indicators = (x[["mass", "age"]] > 0).to_numpy(int)
    scores = cross_val_score(ExcelFormerClassifier(**quick), x, indicators, cv=2, scoring="roc_auc")
    assert scores.min() > 0.95


def test_an_update_keeps_the_threshold_of_a_label_that_has_not_arrived(tmp_path):
    def dated(seed):
        return parcels(seed=seed).append_column("day", [100 * seed + np.arange(1_200) // 12])

    targets = ["cost", "late"]
    options = {"targets": targets, "drop": ["calls", "kind"]}
    first = support.train(dated(0), split_time="day", threshold="f1", **options)
    unlabelled = support.with_column(dated(1), "late", pa.nulls(1_200, pa.int64()))
    updated = support.train(unlabelled, init_model=support.save(first, tmp_path), targets=targets)
    before, after = (each.graph.card.task.parts[1].threshold for each in (first, updated))
    assert after == before
