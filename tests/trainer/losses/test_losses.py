"""Losses, exposures and quantiles."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn import metrics

from tests import support
from xf_runtime import InputError, Predictor
from xf_trainer._settings import presets


def claims(n_rows, seed, loss):
    random = np.random.default_rng(seed)
    x, years = random.uniform(-1, 1, n_rows), random.uniform(0.1, 3, n_rows)
    rate = 0.5 * np.exp(1.5 * x)
    counts = random.poisson(rate * years)
    y = {
        "poisson": counts,
        "tweedie": random.gamma(2 * counts, 400),
        "gamma": random.gamma(3 * years, rate / 3),
    }[loss]
    table = pa.table({"x": x, "noise": random.random(n_rows), "years": years, "y": y})
    return table, rate * years * (800 if loss == "tweedie" else 1)


@pytest.mark.parametrize(("loss", "power"), [("poisson", 1), ("tweedie", 1.5), ("gamma", 2)])
def test_a_log_link_finds_the_rate_and_keeps_the_total(loss, power):
    (table, _), (new, expected) = claims(3_000, 0, loss), claims(1_000, 1, loss)
    trained = support.train(table, new, loss=loss, exposure="years")
    predict = support.predictor_of(trained).predict
    assert abs(np.log(predict(new) / expected)).mean() < 0.12
    assert predict(table).sum() == pytest.approx(table["y"].to_numpy().sum(), rel=1e-3)
    deviance = metrics.mean_tweedie_deviance(new["y"], predict(new), power=power)
    assert trained.graph.card.training["metrics"]["deviance"] == pytest.approx(deviance, rel=1e-4)
    for factor in (0, 40):
        longer = support.with_column(new, "years", factor * new["years"].to_numpy())
        np.testing.assert_allclose(predict(longer), factor * predict(new), rtol=1e-6)


@pytest.mark.parametrize("loss", ["absolute", "huber"])
def test_a_robust_loss_is_not_led_astray_by_wild_values(loss):
    random = np.random.default_rng(0)
    x, shop = random.random(1_500), random.integers(0, 30, 1_500)
    clean = 3 * x + shop % 2
    y = clean + random.normal(0, 0.1, 1_500) + 1e6 * (random.random(1_500) < 0.02)
    table = pa.table({"x": x, "shop": [f"shop {i}" for i in shop], "y": y})
    assert (
        abs(support.predictor_of(support.train(table, loss=loss)).predict(table) - clean).mean()
        < 0.15
    )


@pytest.mark.parametrize(
    ("loss", "wild", "is_named"), [(None, 99999, True), ("huber", 99999, False), (None, 200, False)]
)
def test_a_target_that_would_move_every_prediction_is_named(loss, wild, is_named, caplog):
    x, y = np.random.default_rng(0).normal(100, 13, (2, 500))
    y[:2] = wild
    support.load(pa.table({"x": x, "y": y}), loss=loss)
    assert (f'"y" is {wild} in 2 row(s)' in caplog.text) == is_named


def test_few_whole_numbers_are_counts_once_a_loss_is_named():
    table = pa.table({"x": np.arange(60) % 7, "y": np.arange(60) % 3})
    assert support.load(table, loss="poisson").dataset.schema.task.family == "regression"


@pytest.mark.parametrize(
    ("loss", "column", "value", "message"),
    [
        ("poisson", "y", -1, 'row 18, column "y": "-1.*0 or more'),
        ("gamma", "y", 0, 'row 18, column "y".*above 0'),
        ("gamma", "years", 0, "row 18.*an exposure of 0"),
        ("tweedie", "years", -2, 'row 18, column "years".*not an exposure'),
        ("poisson", "years", None, 'row 18, column "years".*not an exposure'),
    ],
)
def test_a_row_that_the_loss_cannot_take_is_named(loss, column, value, message):
    table, _ = claims(50, 0, "gamma")
    values = table[column].to_pylist()
    values[17] = value
    with pytest.raises(InputError, match=message):
        support.load(support.with_column(table, column, values), loss=loss, exposure="years")


def test_scoring_needs_an_exposure_in_every_row(models):
    table = support.with_column(support.with_extras(support.orders()[:2]), "years", [1.0, None])
    with pytest.raises(InputError, match=r"row 2.*not an exposure"):
        Predictor.load(models("claims"), on_bad_value="missing").predict(table)


def spreading(n_rows, seed):
    random = np.random.default_rng(seed)
    x = random.random(n_rows)
    return pa.table(
        {"x": x, "z": random.random(n_rows), "y": 5e6 + 2 * x + random.normal(0, 0.1 + x)}
    )


@pytest.mark.parametrize("settings", [{}, {"members": 3, "mix": "swap"}, {"distill": True}])
def test_quantiles_cover_widen_and_never_cross(settings, monkeypatch):
    monkeypatch.setitem(presets._MOST_EPOCHS, "student", 20)
    trained = support.train(spreading(5_000, 0), quantiles="0.95, 0.05", **settings)
    predictor, new = support.predictor_of(trained), spreading(10_000, 1)
    (low, high), x, y = predictor.predict_quantiles(new).T, *(new[c].to_numpy() for c in "xy")
    assert ((low <= y) & (y <= high)).mean() == pytest.approx(0.9, abs=0.025)
    assert (high - low)[x > 0.8].mean() > 2.5 * (high - low)[x < 0.2].mean()
    scores = predictor.score(new)
    assert scores.column_names == ["prediction", "quantile_0.05", "quantile_0.95"]
    assert (np.diff([low, scores["prediction"], high], axis=0) >= 0).all()
    assert abs(predictor.predict(new) - 5e6 - 2 * x).mean() < 0.1


@pytest.mark.parametrize("jump", [0, 3, -3])
def test_quantiles_do_not_count_the_latest_rows_drift_twice(jump):
    random = np.random.default_rng(0)
    day, x = np.arange(4_000) // 40, random.normal(size=4_000)
    median = 2 * x + jump * (day >= 60)
    table = pa.table({"day": day, "x": x, "y": median + random.normal(size=4_000)})
    trained = support.train(table[:3_000], quantiles="0.05,0.5,0.95", split_time="day")
    low, middle, high = support.predictor_of(trained).predict_quantiles(table[3_000:]).T
    y = table["y"].to_numpy()[3_000:]
    assert abs((middle - median[3_000:]).mean()) < 1
    assert 0.87 < ((low <= y) & (y <= high)).mean() <= (1 if jump else 0.94)


def test_the_metrics_of_quantiles(models, tmp_path):
    pq.write_table(
        table := support.with_extras(support.orders("regression", seed=3)), tmp_path / "t.parquet"
    )
    out = ("--out", tmp_path / "s.parquet", "--report", tmp_path / "r.json")
    support.succeed("xf-score", models("intervals"), tmp_path / "t.parquet", *out, "--evaluate")
    scores, y = pq.read_table(tmp_path / "s.parquet"), table["y"].to_numpy()
    found = json.loads((tmp_path / "r.json").read_text())["metrics"]
    losses = [
        metrics.mean_pinball_loss(y, scores[f"quantile_{q}"], alpha=q) for q in (0.1, 0.25, 0.9)
    ]
    assert found["pinball"] == pytest.approx(np.mean(losses))
    assert (
        found["coverage"] == ((y >= scores["quantile_0.1"]) & (y <= scores["quantile_0.9"])).mean()
    )
    assert found["mae"] == pytest.approx(metrics.mean_absolute_error(y, scores["prediction"]))


def test_too_few_rows_for_a_quantile_are_pointed_out(caplog):
    support.train(spreading(400, 0), quantiles=[0.1, 0.99], epochs=0.1)
    assert "which count as 80, are too few" in caplog.text
