import numpy as np
import pyarrow as pa
import pytest

from tests import support
from xf_runtime._base.wording import opt
from xf_trainer._dataset.splitter import Splitter
from xf_trainer._features import screening
from xf_trainer._features.selection import Screen

N_ROWS = 1_300


def noise(n_columns=80, n_rows=N_ROWS):
    x = np.random.default_rng(0).standard_normal((n_columns, n_rows))
    return {f"x{i}": column for i, column in enumerate(x)}


def kept(columns, **settings):
    table = support.read(pa.table(columns), threads=1, **settings)
    split = Splitter(table.dataset, seed=0).hold_out()
    return support.prepared(table, Screen, split=split).dataset.schema.names


@pytest.mark.parametrize("n_classes", [0, 2, 3, 20])
def test_noise_is_screened_out_and_every_kind_of_signal_stays(n_classes):
    x, random = noise(), np.random.default_rng(1)
    is_gap, level = random.random(N_ROWS) < 0.5, random.integers(0, 50, N_ROWS)
    y = x["x70"] + 1.5 * abs(x["x71"]) + 2 * is_gap + 2 * (level % 2)
    if n_classes:
        y = np.char.add("class ", (y.argsort().argsort() * n_classes // N_ROWS).astype(str))
    x["x72"] = np.where(is_gap, np.nan, x["x72"])
    names = kept(x | {"shop": [f"shop {i}" for i in level], "y": y})
    assert {"x70", "x71", "x72", "shop"} <= set(names)
    assert len(names) <= 32


def test_an_interaction_outranks_noise_though_neither_half_says_anything_alone():
    x = noise(20)
    assert kept(x | {"y": x["x7"] * x["x13"] > 0}, max_features=2) == ["x7", "x13"]


def test_many_weak_features_that_add_up_all_stay():
    x = noise()
    assert kept(x | {"y": sum(x.values())}) == list(x)


@pytest.mark.parametrize(
    ("n_columns", "settings"), [(64, {}), (80, {"max_features": 80}), (80, {"preset": "paper"})]
)
def test_what_is_not_screened(n_columns, settings):
    x = noise(n_columns)
    assert kept(x | {"y": x["x0"] > 0}, **settings) == list(x)


def test_a_sample_holds_every_row_of_a_rare_class():
    dataset = support.load(pa.table(noise(1) | {"y": np.arange(N_ROWS) >= N_ROWS - 9})).dataset
    rows = screening._balanced_sample(dataset, np.arange(N_ROWS), 40, np.random.default_rng(0))
    assert len(set(rows)) == 40
    assert dataset.y[rows].sum() == 9


def test_max_features_keeps_the_most_informative():
    trained = support.train(support.orders("regression"), max_features=2, epochs=1)
    assert trained.graph.card.schema.names == ["price", "city"]
    assert trained.findings.verdicts[3].note == f"past {opt.max_features}"


def test_screened_out_columns_are_listed_and_not_needed_for_scoring():
    x = noise()
    trained = support.train(pa.table(x | {"y": x["x5"] > 0}), epochs=5)
    names = trained.graph.card.schema.names
    left_out = [v.name for v in trained.findings.verdicts if v.note == "screened out"]
    assert left_out
    assert sorted(names + left_out) == sorted(x)
    predicted = support.predictor_of(trained).predict({name: x[name] for name in names})
    assert np.mean(predicted == (x["x5"] > 0)) > 0.9


def test_bagging_is_not_measured_on_the_rows_that_chose_its_features():
    """On those rows, the luckiest 16 of 900 columns of noise give an AUC far above a half."""
    x = noise(900, 200) | {"y": np.arange(200) % 2}
    facts = support.train(pa.table(x), folds=3, max_features=16, epochs=10).graph.card.training
    assert facts["metrics"]["auc"] < 0.68
    assert facts["measured_rows"] == 40


def test_the_smallest_table_can_be_screened_and_bagged():
    x = noise(70, 10) | {"y": np.arange(10) / 3}
    trained = support.train(pa.table(x), folds=6, max_features=20, epochs=1)
    assert np.isfinite(support.predictor_of(trained).predict(x)).all()


@pytest.mark.parametrize("settings", [{}, {"distill": True, "folds": 2}, {"weight": "weight"}])
def test_awkward_wide_tables_train(settings):
    n, random = 60, np.random.default_rng(0)
    days = np.datetime64("2020-01-01") + random.integers(0, 900, (12, n))
    x = {f"day {i}": column for i, column in enumerate(days)} | noise(30, n)
    x |= {f"kind {i}": random.choice(["a", "b", None], n) for i in range(10)}
    x |= {"lonely": [1.0, 2.0] + [None] * (n - 2), "huge": 1e30 * x["x0"], "weight": x["x1"] ** 8}
    trained = support.train(pa.table(x | {"y": 1e9 + 1e6 * x["x2"]}), epochs=1, **settings)
    assert "x2" in trained.graph.card.schema.names
    assert np.isfinite(support.predictor_of(trained).predict(x)).all()
