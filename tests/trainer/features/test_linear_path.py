import numpy as np
import pyarrow as pa
import pytest
from scipy.special import expit, logit
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.metrics import log_loss

from tests import support
from xf_runtime import InputError
from xf_trainer._settings import presets

LINKS = {
    "squared": ({}, lambda z: z),
    "absolute": ({"loss": "absolute"}, lambda z: z),
    "quantiles": ({"quantiles": [0.1, 0.5, 0.9]}, lambda z: z),
    "poisson": ({"loss": "poisson"}, np.log),
    "binary": ({"positive": "bad"}, logit),
}


def outcomes(kind, z, random):
    """Draw targets whose mean is `z` on the link's scale. The positive class sorts first."""
    if kind == "binary":
        return np.where(random.random(len(z)) < expit(z), "bad", "good")
    return random.poisson(np.exp(z)) if kind == "poisson" else z + random.normal(0, 0.3, len(z))


def on_the_link(kind, predictor, rows):
    found = predictor.predict_proba(rows)[:, 0] if kind == "binary" else predictor.predict(rows)
    return LINKS[kind][1](found.astype(np.float64))


@pytest.mark.parametrize("kind", LINKS)
def test_an_offset_is_added_before_the_link_and_the_rest_is_learned(kind, tmp_path):
    random = np.random.default_rng(0)
    tariff, x = random.normal(0.5, 1, 3_000), random.uniform(-1, 1, 3_000)
    table = pa.table({"tariff": tariff, "x": x, "y": outcomes(kind, tariff + abs(x), random)})
    trained = support.train(table, offset="tariff", epochs=20, **LINKS[kind][0])
    predictor = support.predictor_of(trained)
    rows = {"tariff": np.array([0.0, 2.0, -7.0, 0.0]), "x": np.array([0.9, 0.9, 0.9, 0.0])}
    found = on_the_link(kind, predictor, rows)
    np.testing.assert_allclose(found[:3] - found[0], [0, 2, -7], atol=1e-3)
    np.testing.assert_allclose(found[[0, 3]], [0.9, 0], atol=0.35)
    support.assert_graphs_agree(support.save(trained, tmp_path), rows)


def test_a_small_correction_to_a_large_offset_is_learned():
    random = np.random.default_rng(0)
    old, shop = random.lognormal(11, 0.5, 2_000), random.integers(0, 40, 2_000)
    y = old + 300 * random.normal(size=40)[shop] + random.normal(0, 50, 2_000)
    table = pa.table({"old": old, "shop": [f"shop {i}" for i in shop], "y": y})
    trained = support.train(table[:1_500], offset="old", epochs=20)
    assert np.std(support.predictor_of(trained).predict(table[1_500:]) - y[1_500:]) < 70


@pytest.mark.parametrize(
    "guide", [{"teacher": HistGradientBoostingRegressor()}, {"tree_share": 0.5}]
)
@pytest.mark.parametrize(("kind", "spread"), [("squared", 1_000), ("poisson", 1)])
def test_trees_teach_only_what_an_offset_leaves(guide, kind, spread, monkeypatch):
    monkeypatch.setitem(presets._MOST_EPOCHS, "student", 20)
    random = np.random.default_rng(0)
    x, older = random.uniform(-1, 1, 3_000), spread * random.uniform(-1, 9, 3_000)
    table = pa.table({"x": x, "older": older, "y": outcomes(kind, older + x, random)})
    trained = support.train(table, offset="older", refit=False, **LINKS[kind][0], **guide)
    errors = on_the_link(kind, support.predictor_of(trained), table) - older - x
    assert np.sqrt(np.mean(errors**2)) < (0.1 if kind == "squared" else 0.05)


def test_a_temperature_leaves_the_offset_alone_and_the_metrics_are_the_models():
    random = np.random.default_rng(0)
    old, x = random.normal(0, 2, (2, 1_500))
    table = pa.table({"old": old, "x": x, "y": random.random(1_500) < expit(old + x)})
    trained = support.train(table[:1_000], table[1_000:], offset="old", epochs=1)
    facts = trained.graph.card.training
    assert abs(np.log(facts["temperature"])) > 0.1
    found = support.predictor_of(trained).predict_proba(table[1_000:])[:, 1].astype(np.float64)
    assert facts["metrics"]["log_loss"] == pytest.approx(log_loss(table["y"][1_000:], found), 1e-4)


def test_small_expected_counts_are_refused_as_an_offset_to_their_logarithm():
    random = np.random.default_rng(0)
    old, x = random.normal(0.5, 0.8, (2, 500))
    table = pa.table({"old": np.exp(old), "x": x, "y": outcomes("poisson", old, random)})
    with pytest.raises(InputError, match="Give it as logarithms"):
        support.load(table, offset="old", loss="poisson")


def test_the_logarithm_of_a_size_is_taken_though_the_rate_falls_with_size():
    random = np.random.default_rng(0)
    size = random.uniform(4, 13, 500)
    table = pa.table({"size": size, "x": -size, "y": outcomes("poisson", 0.4 * size, random)})
    assert support.load(table, offset="size", loss="poisson").dataset.schema.linear


@pytest.mark.parametrize("kind", LINKS)
@pytest.mark.parametrize("sign", [1, -1])
def test_an_offset_of_the_wrong_sign_is_pointed_out(kind, sign, caplog):
    random = np.random.default_rng(0)
    old, x = random.normal(0, 1.5, (2, 500))
    table = pa.table({"old": sign * old, "x": x, "y": outcomes(kind, old, random)})
    support.load(table, offset="old", **LINKS[kind][0])
    assert ("much worse than a constant" in caplog.text) == (sign < 0)


def test_every_row_needs_an_offset():
    table = support.with_extras(support.orders("regression"))
    predictor = support.predictor_of(support.train(table, offset="years", epochs=1))
    with pytest.raises(InputError, match=r'row 2.*"years".*is not an offset'):
        predictor.predict(support.with_column(table[:2], "years", [0.5, None]))


@pytest.mark.parametrize(
    ("task", "settings", "message"),
    [
        ("multiclass", {"offset": "price"}, "offset.* is for a value or two classes"),
        ("multiclass", {"trend": ["price"]}, "trend.* is for a value or two classes"),
        ("regression", {"offset": "price", "loss": "gamma"}, "Give it as logarithms"),
        ("regression", {"trend": ["city"]}, 'column "city" is a category'),
        ("regression", {"trend": ["price"], "offset": "price"}, "named by both"),
    ],
)
def test_what_cannot_have_a_linear_path_is_refused(task, settings, message):
    with pytest.raises(InputError, match=message):
        support.load(support.orders(task), **settings)


@pytest.mark.parametrize("kind", LINKS)
def test_a_trend_goes_on_at_its_own_slope_and_not_at_its_companions(kind, tmp_path):
    """Size rises with time and has an effect of its own. The year is a near copy of the date."""
    random = np.random.default_rng(0)
    years = random.uniform(0, 10, 6_000)
    size = years / 5 + random.normal(0, 0.7, 6_000)
    days = (15_000 + 365 * years).astype("datetime64[D]")
    y = outcomes(kind, 0.2 * years + size - 2, random)
    table = pa.table({"day": days, "year": years.astype(int), "size": size, "y": y})
    trained = support.train(table, trend=["day"], epochs=3, **LINKS[kind][0])
    later = np.array(["2025-06-04", "2031-06-04", "NaT"], "datetime64[D]")  # both are Wednesdays
    rows = {"day": later, "year": np.array([14, 20, 3]), "size": np.zeros(3)}
    found = on_the_link(kind, support.predictor_of(trained), rows)
    assert (found[1] - found[0]) / 6 == pytest.approx(0.2, abs=0.04)
    assert np.isfinite(found[2])
    rows = {name: cells[:2] for name, cells in rows.items()}
    support.assert_graphs_agree(support.save(trained, tmp_path), rows)


@pytest.mark.parametrize(("direction", "slope"), [("increasing", 3), ("decreasing", 0)])
def test_a_trend_keeps_a_monotone_constraint(direction, slope):
    x, noise = np.random.default_rng(0).normal(size=(2, 500))
    table = pa.table({"x": x, "noise": noise, "y": 3 * x + noise})
    predictor = support.predictor_of(support.train(table, trend=["x"], **{direction: ["x"]}))
    found = predictor.predict({"x": np.linspace(-10, 10, 201), "noise": np.zeros(201)})
    assert (np.diff(found) * (1 if slope else -1) >= -1e-5).all()
    assert found[-1] - found[-11] == pytest.approx(slope, abs=0.15)


def slope_beyond(trained, **others):
    rows = {"t": np.array([110.0, 130.0])} | {k: np.full(2, v) for k, v in others.items()}
    return np.diff(support.predictor_of(trained).predict(rows))[0] / 20


def test_a_monotone_column_is_held_fixed_for_a_trends_slope():
    random = np.random.default_rng(0)
    t = random.uniform(0, 100, 3_000)
    price = 0.05 * t + random.normal(0, 2, 3_000)
    table = pa.table({"t": t, "price": price, "y": random.normal(0.02 * t - price, 0.5)})
    trained = support.train(table, trend=["t"], decreasing=["price"], epochs=1)
    assert slope_beyond(trained, price=2.0) == pytest.approx(0.02, abs=0.005)


def test_a_monotone_trend_can_level_off():
    random = np.random.default_rng(0)
    t = random.uniform(0, 100, 3_000)
    table = pa.table({"t": t, "y": random.normal(0.2 * t.clip(max=40), 0.3)})
    trained = support.train(table, trend=["t"], increasing=["t"])
    errors = support.predictor_of(trained).predict(table) - 0.2 * t.clip(max=40)
    assert errors.std() < 0.3
    assert 0 <= slope_beyond(trained) < 0.01


@pytest.mark.parametrize("settings", [{}, {"distill": True}])
def test_the_saved_slope_includes_the_latest_rows_and_the_metrics_do_not(settings, monkeypatch):
    monkeypatch.setitem(presets._MOST_EPOCHS, "student", 20)
    random = np.random.default_rng(0)
    t = random.uniform(0, 100, 3_000)
    mean = 0.3 * (t - 80).clip(0) - 0.02 * t
    table = pa.table({"t": t, "y": random.normal(mean, 0.5)})
    trained = support.train(table, trend=["t"], split_time="t", **settings)
    assert slope_beyond(trained) == pytest.approx(np.polyfit(t, table["y"], 1)[0], abs=0.002)
    assert abs(support.predictor_of(trained).predict(table) - mean).mean() < 0.4
    assert trained.graph.card.training["metrics"]["mae"] == pytest.approx(3, abs=0.25)


def test_a_wild_cell_in_a_trend_is_refused_until_it_is_named_as_missing():
    x = np.random.default_rng(0).uniform(0, 1, 1_000)
    table = pa.table({"x": np.append(x[:-1], -999), "y": 5 * x})
    with pytest.raises(InputError, match=r'row 1,?000, column "x": .* is far from the other'):
        support.load(table, trend=["x"])
    predictor = support.predictor_of(support.train(table, trend=["x"], missing=["-999"]))
    found = predictor.predict({"x": [-2.0, 0.2, 3.0]})
    np.testing.assert_allclose(found, [-10, 1, 15], atol=0.3)
    assert predictor.report()["columns"]["x"]["clamped"] == 2


def test_quantiles_learn_a_small_correction_to_a_large_offset():
    a, z, noise = np.random.default_rng(0).normal(size=(3, 800))
    rows = {"a": a, "older": 1_000 + 50 * z}
    y = rows["older"] + a + noise / 10
    table = pa.table(rows | {"y": y})
    trained = support.train(table, offset="older", quantiles=[0.1, 0.9], epochs=30)
    assert np.std(support.predictor_of(trained).predict(rows) - y) < 0.2
    assert trained.graph.card.training["linear"]["metrics"]["rmse"] == pytest.approx(1, rel=0.15)


def test_a_vector_is_fitted_to_what_a_trend_leaves(caplog):
    random = np.random.default_rng(0)
    vectors, time = random.normal(size=(800, 48)), np.arange(800) / 8
    rows, y = {"v": vectors.tolist(), "time": time}, time + vectors[:, 0]
    predictor = support.predictor_of(
        support.train(pa.table(rows | {"y": y}), trend=["time"], epochs=30)
    )
    assert np.std(predictor.predict(rows) - y) < 0.25
    assert "predicts the target" not in caplog.text
    with pytest.raises(InputError, match='row 1, column "time"'):
        predictor.predict({"v": vectors[:1], "time": [np.inf]})
