"""What a user of the estimators has in a notebook."""

import io
import json
import os
import signal
import sys
import threading
from unittest import mock

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import sklearn
from sklearn import model_selection
from sklearn.calibration import CalibratedClassifierCV
from sklearn.inspection import partial_dependence, permutation_importance
from sklearn.metrics import accuracy_score, r2_score

from tests import support
from xf_runtime import ExcelFormerError, InputError, Predictor
from xf_trainer import ExcelFormerClassifier, ExcelFormerRegressor
from xf_trainer._fitting.loop import Run

QUICK = {"preset": "fast", "epochs": 4, "threads": 1}
STORED = sorted(card.parent for card in support.ROOT.glob("tests/compatibility/*/*/model.json"))


@pytest.fixture(scope="module")
def orders():
    frame = support.orders().drop_columns("id").to_pandas()
    return frame, frame.pop("y")


@pytest.fixture(scope="module")
def fitted(orders):
    return ExcelFormerClassifier(**QUICK, config={"members": 2}).fit(*orders)


class Terminal(io.StringIO):
    def isatty(self):
        return True


class Notebook(io.StringIO):
    __module__ = "ipykernel.iostream"


@pytest.mark.parametrize(
    ("stream", "verbose", "is_worker", "is_shown"),
    [
        (Terminal, None, False, True),
        (Notebook, None, False, True),
        (Terminal, None, True, False),
        (Terminal, False, False, False),
        (io.StringIO, None, False, False),
        (io.StringIO, True, True, True),
    ],
)
def test_progress_shows_where_someone_watches(
    orders, monkeypatch, stream, verbose, is_worker, is_shown
):
    monkeypatch.setattr(sys, "stderr", shown := stream())
    monkeypatch.setattr("multiprocessing.parent_process", lambda: is_worker or None)
    monkeypatch.setattr(threading.current_thread(), "name", "MainThread")
    ExcelFormerClassifier(**QUICK, verbose=verbose).fit(*orders)
    assert ("left" in shown.getvalue()) == bool(shown.getvalue()) == is_shown


def test_an_interrupted_fit_stops_at_once_and_resumes(orders, fitted, tmp_path, monkeypatch):
    steps, end_step = [], Run.end_step

    def interrupt(run):
        end_step(run)
        steps.append(run)
        if len(steps) == limit:
            os.kill(os.getpid(), signal.SIGINT)

    monkeypatch.setattr("xf_trainer._fitting.loop._SECONDS_BETWEEN_SNAPSHOTS", 0)
    monkeypatch.setattr(Run, "end_step", interrupt)
    model, limit = sklearn.clone(fitted).set_params(resume=tmp_path), 20
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        model.fit(*orders)
    signal.signal(signal.SIGINT, earlier)
    assert len(steps) == limit
    model.fit(*orders)
    assert len(steps) <= limit + sum(run.history.step for run in set(steps[limit:])) - limit / 2
    np.testing.assert_array_equal(model.predict_proba(orders[0]), fitted.predict_proba(orders[0]))
    assert not any(tmp_path.iterdir())


def test_the_history_has_a_curve_for_each_member(fitted):
    curves = pd.DataFrame(fitted.history_).groupby("member")
    assert curves["epoch"].max().tolist() == pytest.approx([4, 4], abs=0.1)
    assert curves["epoch"].is_monotonic_increasing.all()
    assert (curves["validation_loss"].last() < curves["validation_loss"].first()).all()


def test_a_saved_estimator_loads_whole(fitted, orders, tmp_path):
    fitted.save(tmp_path / "first")
    ExcelFormerClassifier.load(tmp_path / "first").save(tmp_path / "second")
    loaded = ExcelFormerClassifier.load(tmp_path / "second")
    for name in ("classes_", "feature_names_in_", "feature_importances_", "metrics_", "history_"):
        np.testing.assert_equal(getattr(loaded, name), getattr(fitted, name))
    np.testing.assert_array_equal(loaded.predict_proba(orders[0]), fitted.predict_proba(orders[0]))
    assert loaded.html_report() == (tmp_path / "first" / "report.html").read_text()
    updated = ExcelFormerClassifier(epochs=1, init_model=loaded).fit(*orders)
    assert updated.score(*orders) > 0.7
    with pytest.raises(InputError, match=r"ExcelFormerClassifier\.load"):
        ExcelFormerRegressor.load(tmp_path / "first")
    with pytest.raises(InputError, match=r"Predictor\.load"):
        ExcelFormerClassifier.load(tmp_path / "first" / "model.onnx")


@pytest.mark.parametrize(
    ("loss", "config"),
    [("tweedie", {"tweedie_power": 1.1}), ("huber", {"huber_delta": 3.0}), ("huber", None)],
)
def test_a_loaded_model_keeps_the_shape_that_its_loss_was_given(loss, config, tmp_path):
    x = np.random.default_rng(0).random(200)
    trained = support.train(pa.table({"x": x, "y": 9 * x}), loss=loss, epochs=1, **config or {})
    assert ExcelFormerRegressor.load(support.save(trained, tmp_path)).config == config


def test_a_loaded_model_reads_dates_as_it_was_told_to(tmp_path):
    times = pd.date_range("2024-03-01", periods=200, freq="7h")
    frame, y = pd.DataFrame({"placed": times.strftime("%d|%m|%Y %H")}), times.hour.to_numpy(float)
    options = {"date_format": "%d|%m|%Y %H", "time_zone": "Asia/Tokyo"}
    first = ExcelFormerRegressor("fast", epochs=2, **options).fit(frame, y)
    first.save(tmp_path / "model")
    loaded = ExcelFormerRegressor.load(tmp_path / "model")
    zoned = pd.DataFrame({"placed": times.tz_localize("Asia/Tokyo").tz_convert("UTC")})
    np.testing.assert_array_equal(loaded.predict(frame), first.predict(frame))
    loaded.set_params(epochs=2).fit(frame, y)
    np.testing.assert_array_equal(loaded.predict(zoned), first.predict(frame))


@pytest.mark.parametrize("folder", STORED, ids=lambda path: "/".join(path.parts[-2:]))
def test_every_stored_model_loads(folder):
    predictor = Predictor.load(folder)
    model = (ExcelFormerClassifier if predictor.classes else ExcelFormerRegressor).load(folder)
    rows = pd.read_csv(folder.parent / "rows.csv", dtype=str)
    if len(predictor.targets) == 1:
        np.testing.assert_array_equal(model.predict(rows), predictor.predict(rows))
    assert predictor.columns[0] in model._repr_html_()


@pytest.mark.parametrize("kind", support.ONE_TARGET_JOBS)
def test_a_loaded_model_is_fitted_again_to_the_same_problem(models, kind):
    predictor = Predictor.load(models(kind))
    model = (ExcelFormerClassifier if predictor.classes else ExcelFormerRegressor).load(
        models(kind)
    )
    frame = support.with_extras(support.orders(predictor.task)).drop_columns("id").to_pandas()
    model.set_params(epochs=1).fit(frame.drop(columns="y"), frame["y"])

    def problem(schema):
        columns = {c.name: (c.kind, c.direction, c.slope is None) for c in schema.columns}
        return columns, schema.task.loss, schema.task.quantiles, schema.task.measured_label

    assert problem(model._card.schema) == problem(predictor._schema)


def test_the_display_shows_columns_and_metrics_with_names_escaped(orders):
    frame = orders[0].rename(columns={"price": "<script>"}).assign(unused=1)
    model = ExcelFormerClassifier(**QUICK)
    assert "Taken as" not in model._repr_html_()
    with pytest.warns(UserWarning, match="unused"):
        model.fit(frame, orders[1])
    for page in (model._repr_html_(), model._repr_mimebundle_()["text/html"]):
        _, summary = page.split("<caption>Metrics")
        assert "<th>&lt;script&gt;</th><td>number</td>" in summary
        assert "<th>unused</th><td>left out</td>" in summary
        assert f"{model.metrics_['auc']:.4g}" in summary


def test_scikit_learns_tools_take_a_raw_dataframe(fitted, orders):
    curve = partial_dependence(fitted, orders[0], ["price"], grid_resolution=3)["average"][0]
    assert np.ptp(curve) > 0.1
    assert permutation_importance(fitted, *orders, n_repeats=1).importances_mean.argmax() == 0
    for wrapper in (CalibratedClassifierCV, model_selection.TunedThresholdClassifierCV):
        assert wrapper(ExcelFormerClassifier(**QUICK), cv=2).fit(*orders).score(*orders) > 0.7


def test_weights_and_groups_are_routed_beside_an_exposure_and_a_split(orders):
    random = np.random.default_rng(0)
    years, groups = random.uniform(0.5, 2, 600), np.arange(600) % 30
    weights = np.arange(600) // 30 % 2
    x, y = orders[0].assign(years=years, group=groups), np.where(weights, 3, 50) * years
    with sklearn.config_context(enable_metadata_routing=True):
        model = ExcelFormerRegressor(**QUICK, loss="poisson", exposure="years", split_group="group")
        model.set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
        search = model_selection.GridSearchCV(
            model, {"epochs": [30]}, cv=model_selection.GroupKFold(2)
        )
        search.fit(x, y, sample_weight=weights, groups=groups)
    assert search.best_score_ > 0.9


def test_several_targets_are_scored_by_name_with_gaps_and_labels(orders):
    x, label = orders
    y = pd.DataFrame({"label": label.mask(x.index % 5 == 0), "size": np.log(x["price"]) > 3})
    known = y["label"].notna().to_numpy()
    regressor = ExcelFormerRegressor(**QUICK).fit(x, y)
    found = regressor.predict(x)
    expected = r2_score(label[known] == "yes", found[known, 0]) + r2_score(y["size"], found[:, 1])
    assert regressor.score(x, y[["size", "label"]]) == pytest.approx(expected / 2)
    classifier = ExcelFormerClassifier(**QUICK).fit(x, flags := y.assign(label=label == "yes"))
    assert classifier.score(x, flags) == accuracy_score(flags, classifier.predict(x))
    shares = model_selection.cross_val_predict(classifier, x, flags, cv=2, method="predict_proba")
    assert shares.shape == flags.shape


def test_a_ranker_scores_its_ndcg(orders):
    x, y = orders[0].assign(query=np.arange(600) // 20), (orders[1] == "yes").astype(int)
    model = ExcelFormerRegressor(**QUICK, rank_within="query").fit(x, y)
    by_query = (np.reshape(cells, (-1, 20)) for cells in (y.to_numpy(), model.predict(x)))
    assert model.score(x, y) == pytest.approx(sklearn.metrics.ndcg_score(*by_query, k=10))


def test_the_manuals_notebook_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    cells = json.loads((support.ROOT / "docs" / "tour.ipynb").read_text())["cells"]
    names = {}
    for cell in cells:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
    assert names["decisions"]["reason_1"].notna().mean() > 0.5
    assert names["loaded"].score(names["X_test"], names["y_test"]) > 0.9


def test_a_loaded_model_keeps_unnamed_columns_a_query_and_what_was_dropped(tmp_path):
    x = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 4)))
    x[0], y = np.arange(200) // 10, np.digitize(x[1], [-1, 1])
    model = ExcelFormerRegressor(**QUICK, rank_within=0, drop=[3]).fit(x, y)
    with mock.patch("xf_trainer._training.render", side_effect=ImportError):
        model.save(tmp_path)
    loaded = ExcelFormerRegressor.load(tmp_path)
    for rows in (x[[2, 0, 3, 1]], x.to_numpy()):
        assert loaded.score(rows, y) == model.score(x, y)
    np.testing.assert_array_equal(loaded.feature_importances_, model.feature_importances_)
    assert loaded.drop == ["x3"]
    with pytest.raises(ExcelFormerError, match="could not be made"):
        loaded.html_report()


def test_numbered_targets_are_matched_by_label_and_keep_their_thresholds(orders, tmp_path):
    x, y = orders[0], pd.DataFrame({0: orders[1] == "yes", 1: orders[0]["price"] > 20})
    model = ExcelFormerClassifier(**QUICK, threshold={"y0": 0.1}).fit(x, y)
    assert model.score(x, y[[1, 0]]) == model.score(x, y)
    with mock.patch("xf_trainer._training.render", return_value=""):
        model.save(tmp_path)
    again = ExcelFormerClassifier.load(tmp_path).set_params(**QUICK).fit(x, y)
    np.testing.assert_array_equal(again.predict(x), model.predict(x))
