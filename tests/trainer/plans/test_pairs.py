"""Every pair of options either works from training to an update, or is refused before training.

A few seeded runs, each with many options, cover all the pairs between them. In each, the printed
figures must be those that scikit-learn finds for the saved model on the validation rows.
"""

import json
import random
from itertools import combinations

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.special import logit
from sklearn import metrics
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from tests import support
from xf_runtime import InputError, Predictor
from xf_trainer._settings import presets

OPTIONS = {
    "absolute": {"loss": "absolute"},
    "huber": {"loss": "huber"},
    "poisson": {"loss": "poisson"},
    "gamma": {"loss": "gamma"},
    "exposure": {"loss": "tweedie", "exposure": "years"},
    "quantiles": {"quantiles": [0.1, 0.9]},
    "threshold": {"threshold": "f1"},
    "class weight": {"class_weight": "balanced"},
    "metric": {"metric": "auc"},
    "positive": {"positive": "no"},
    "weight": {"weight": "w"},
    "time": {"split_time": "placed"},
    "group": {"split_group": "customer"},
    "monotone": {"decreasing": ["age"]},
    "trend": {"trend": ["placed", "age"]},
    "offset": {"offset": "tariff"},
    "text": {"text": ["note"]},
    "missing": {"missing": ["age=30"]},
    "few features": {"max_features": 9},
    "best": {"preset": "best", "folds": 2},
    "head alone": {"n_leading": 0},
    "tune": {"tune": "mix", "trials": 2},
    "distill": {"distill": True},
    "teacher": {"teacher": "trees"},
    "teacher column": {"teacher_column": ["guess"]},
}
LOSSES = ("absolute", "huber", "poisson", "gamma", "exposure")
FOR_CLASSES = ("threshold", "class weight", "metric", "positive")
REFUSED = [
    *((value, other) for value in (*LOSSES, "quantiles") for other in FOR_CLASSES),
    *(("quantiles", other) for other in (*LOSSES, "teacher", "teacher column")),
    ("teacher", "tune"),
    ("teacher", "teacher column"),
]
APART = set(map(frozenset, [*REFUSED, *combinations(LOSSES, 2)]))


def covering_runs():
    """Return sets of options among which is every pair that may go together."""
    draws, runs = random.Random(0), []
    left = [pair for pair in combinations(OPTIONS, 2) if frozenset(pair) not in APART]
    while left:
        run = set()
        for pair in draws.sample(left, len(left)):
            grown = run | set(pair)
            if len(grown) <= 9 and not APART & set(map(frozenset, combinations(grown, 2))):
                run = grown
        runs.append(sorted(run))
        left = [pair for pair in left if not set(pair) <= run]
    return runs


def task_of(names):
    return "binary" if set(names) & set(FOR_CLASSES) else "regression"


def table_for(names, seed):
    table = support.with_extras(support.orders(task_of(names), 400, seed)).drop_columns("id")
    draws, y = np.random.default_rng(seed), table["y"].to_numpy()
    if task_of(names) == "binary":
        guess = np.where(y == ("no" if "positive" in names else "yes"), 0.7, 0.3)
    else:
        guess = y + draws.normal(0, 5, len(y))
    extra = {
        "weight": ("w", draws.uniform(0.2, 3, len(y))),
        "group": ("customer", draws.integers(0, 50, len(y)) + 100 * seed),
        "offset": ("tariff", draws.normal(0, 0.05, len(y))),
        "teacher column": ("guess", guess),
    }
    for name, values in (extra[name] for name in extra if name in names):
        table = table.append_column(name, [values])
    return table if "text" in names else table.drop_columns("note")


def settings_for(names):
    settings = {"epochs": 6} | {k: v for name in names for k, v in OPTIONS[name].items()}
    if "teacher" in names:
        is_binary = task_of(names) == "binary"
        kind = HistGradientBoostingClassifier if is_binary else HistGradientBoostingRegressor
        settings |= {"teacher": kind(max_iter=30), "epochs": 40}
    return settings


def reference_metrics(predictor, table, names):
    y, weighted = (
        table["y"].to_numpy(),
        {"sample_weight": table["w"] if "weight" in names else None},
    )
    predicted = predictor.predict(table)
    if not predictor.classes:
        return {
            "rmse": metrics.root_mean_squared_error(y, predicted, **weighted),
            "mae": metrics.mean_absolute_error(y, predicted, **weighted),
        }
    shares = predictor.predict_proba(table)[:, 1].astype(np.float64)
    return {
        "auc": metrics.roc_auc_score(y, shares, **weighted),
        "log_loss": metrics.log_loss(y, shares, **weighted),
        "accuracy": metrics.accuracy_score(y, predicted, **weighted),
    }


def assert_whole(trained, folder, valid, names):
    """Check a model's printed figures, its evaluation, its explanations and its constraint."""
    predictor = Predictor.load(support.save(trained, folder))
    expected, printed = (
        reference_metrics(predictor, valid, names),
        trained.graph.card.training["metrics"],
    )
    assert {name: printed[name] for name in expected} == pytest.approx(expected, rel=2e-4)

    pq.write_table(valid, rows := folder / "rows.parquet")
    support.succeed("xf-evaluate", folder, "--data", rows, "--json", folder / "found.json")
    found = json.loads((folder / "found.json").read_text())["models"][0]["metrics"]
    assert {name: found[name]["value"] for name in printed} == pytest.approx(printed, rel=2e-4)

    def scores(table):
        if not predictor.classes:
            return predictor.predict(table)
        return logit(predictor.predict_proba(table)[:, int("positive" not in names)])

    totals = np.sum(predictor.explain(valid[:3], effort=0.25).columns, axis=0)
    np.testing.assert_allclose(totals, scores(valid[:3]), rtol=1e-4, atol=1e-3)
    if "monotone" in names:
        young, old = (scores(support.with_column(valid, "age", [age] * 400)) for age in (35, 70))
        assert (old <= young + 1e-4).all()
    return expected


@pytest.mark.parametrize("names", covering_runs(), ids=", ".join)
def test_options_work_together(names, tmp_path, monkeypatch):
    monkeypatch.setitem(presets._MOST_EPOCHS, "student", 30)
    table, valid, later = (table_for(names, seed) for seed in range(3))
    first = support.train(table, valid, **settings_for(names))
    before = assert_whole(first, tmp_path / "first", valid, names)
    update = support.train(later, valid, init_model=tmp_path / "first", epochs=3)
    after = assert_whole(update, tmp_path / "update", valid, names)
    for found in (before, after):
        if task_of(names) == "binary":
            assert found["auc"] > 0.75
        else:
            assert found["rmse"] < 0.9 * np.std(valid["y"].to_numpy())


@pytest.mark.parametrize("names", REFUSED, ids=", ".join)
def test_options_that_cannot_go_together_are_refused_as_the_table_is_loaded(names):
    with pytest.raises(InputError, match=r"cannot|is for another kind|needs|not a finite number"):
        support.load(table_for(names, 0), **settings_for(names))


@pytest.mark.parametrize("task", support.TASKS)
def test_a_refit_does_no_worse_on_fresh_rows(task):
    fresh, losses = support.orders(task, 4_000, seed=99), {False: [], True: []}
    for seed, refit in ((seed, refit) for seed in range(3) for refit in losses):
        trained = support.train(support.orders(task, seed=seed), refit=refit, epochs=20)
        outputs = support.outputs(support.predictor_of(trained), fresh).astype(np.float64)
        if task == "regression":
            losses[refit].append(metrics.mean_squared_error(fresh["y"], outputs))
        else:
            losses[refit].append(metrics.log_loss(fresh["y"], outputs / outputs.sum(1)[:, None]))
    assert np.mean(losses[True]) < np.mean(losses[False])


def test_an_amounts_quantiles_are_never_negative_and_anothers_may_be():
    x, noise = np.random.default_rng(0).normal(size=(2, 1_000))
    for floor in (0, -1):
        table = pa.table({"x": x, "y": np.maximum(x + noise, floor)})
        predictor = support.predictor_of(support.train(table, quantiles=[0.05, 0.95]))
        lowest = predictor.predict_quantiles(table).min()
        assert lowest == 0 if floor == 0 else lowest < -0.5
