"""`xf-evaluate`, against scikit-learn."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn import metrics

from tests import support
from tests.support import invoke, refusal, succeed
from xf_runtime import Predictor
from xf_runtime._monitoring.bootstrap import Bootstrap
from xf_runtime._tasks.two_classes import TwoClasses


@pytest.fixture
def evaluate(tmp_path):
    def run(table, *arguments, status=0):
        pq.write_table(table, tmp_path / "rows.parquet")
        files = ("--data", tmp_path / "rows.parquet", "--json", tmp_path / "found.json")
        result = invoke("xf-evaluate", *arguments, *files)
        assert result.exit_code == status, result.output
        return json.loads((tmp_path / "found.json").read_text()) if status != 2 else result.stderr

    return run


def values(model):
    return {name: own["value"] for name, own in model["metrics"].items()}


def test_two_classes_with_weights_and_gaps(models, evaluate):
    table, weights = support.orders(seed=3), np.random.default_rng(0).integers(0, 3, 600)
    y, scores = (
        table["y"].to_numpy() == "yes",
        Predictor.load(models("binary")).predict_proba(table)[:, 1],
    )
    table = support.with_column(
        table, "y", pa.array(table["y"].to_numpy(), mask=np.arange(600) < 50)
    )
    (model,) = evaluate(table.append_column("w", [weights]), models("binary"), "--weight", "w")[
        "models"
    ]
    y, scores, weighted = y[50:], scores[50:], {"sample_weight": weights[50:]}
    expected = {
        "auc": metrics.roc_auc_score(y, scores, **weighted),
        "average_precision": metrics.average_precision_score(y, scores, **weighted),
        "log_loss": metrics.log_loss(y, scores, **weighted),
        "brier": metrics.brier_score_loss(y, scores, **weighted),
        "mean_prediction": np.average(scores, weights=weights[50:]),
        "mean_actual": np.average(y, weights=weights[50:]),
    }
    names = ("accuracy", "precision", "recall", "f1")
    expected |= {n: getattr(metrics, f"{n}_score")(y, scores > 0.5, **weighted) for n in names}
    assert values(model) == pytest.approx(expected, rel=1e-4)
    assert len(model["thresholds"]) > 5
    for line in model["thresholds"]:
        assert line["recall"] == pytest.approx(
            metrics.recall_score(y, scores >= line["threshold"], **weighted)
        )


@pytest.mark.parametrize("n_rows", [400, 20_000])
def test_intervals_are_as_wide_as_those_of_drawing_the_rows(n_rows):
    random = np.random.default_rng(0)
    scores = random.beta(1, 8, n_rows)
    truth, other = (
        (random.random(n_rows) < scores).astype(float),
        (scores + 0.05 * random.random(n_rows)).clip(0, 1),
    )
    target = TwoClasses("y", (0, 1))
    bootstrap = Bootstrap(target, truth[:, None], np.ones(n_rows))
    first, second = (bootstrap.judge(target, np.c_[1 - p, p]) for p in (scores, other))
    draws = random.integers(0, n_rows, (120, n_rows))
    for name, measure in (
        ("auc", metrics.roc_auc_score),
        ("average_precision", metrics.average_precision_score),
    ):
        drawn = np.array([[measure(truth[own], p[own]) for own in draws] for p in (scores, other)])
        for found, expected in (
            (first.estimate(name), drawn[0]),
            (second.less(first, name), drawn[1] - drawn[0]),
        ):
            assert found.high - found.low == pytest.approx(3.92 * expected.std(), rel=0.25)
            assert found.low < expected.mean() < found.high


def test_the_gate_fails_only_a_model_that_is_clearly_worse(models, evaluate, tmp_path):
    table = support.orders("regression", seed=3)
    good, poor = (
        models("regression"),
        support.save(
            support.train(support.orders("regression").drop_columns("price")), tmp_path / "m"
        ),
    )
    found = evaluate(table, good, poor, "--no-worse", status=3)
    first, second = found["models"]
    assert "is worse than" in found["violations"][0]
    assert second["differences"]["rmse"]["value"] == pytest.approx(
        values(second)["rmse"] - values(first)["rmse"]
    )
    assert (
        evaluate(table, poor, good, "--no-worse")["models"][1]["differences"]["r2"]["verdict"]
        == "better"
    )
    assert (
        evaluate(table, good, good, "--no-worse")["models"][1]["differences"]["mae"]["verdict"]
        == "within noise"
    )
    oracle = table.append_column("today", [table["y"].to_numpy() + 1])
    found = evaluate(oracle, good, "--against", "today", "--no-worse", status=3)
    assert values(found["models"][1])["mae"] == pytest.approx(1)
    assert "second model" in evaluate(table, good, "--no-worse", status=2)


def test_models_of_other_losses_share_what_metrics_they_can(models, evaluate):
    table = support.with_extras(support.orders("regression", seed=3))
    found = evaluate(table, *map(models, ("intervals", "claims", "regression")))
    assert (found["metric"], "coverage" in values(found["models"][0])) == ("rmse", True)
    second = evaluate(table, models("claims"), models("intervals"))["models"][1]
    predicted = Predictor.load(models("intervals")).predict(table)
    assert values(second)["deviance"] == pytest.approx(
        metrics.mean_tweedie_deviance(table["y"], predicted, power=1.5)
    )
    assert "cannot be compared" in evaluate(table, models("claims"), models("binary"), status=2)


def test_columns_of_labels_or_of_every_classs_probability(models, evaluate):
    table = support.orders("multiclass", seed=3)
    scores = Predictor.load(models("multiclass")).score(table)
    table = pa.table(table.to_pydict() | scores.to_pydict())
    each = [word for name in scores.column_names[1:] for word in ("--against", name)]
    ours, theirs = map(values, evaluate(table, models("multiclass"), *each)["models"])
    assert theirs == pytest.approx(ours)
    labels = evaluate(table, models("multiclass"), "--against", "prediction")["models"][1]
    assert values(labels) == {"accuracy": ours["accuracy"]}
    error = evaluate(support.orders(), models("binary"), "--against", "price", status=2)
    assert 'row 1, column "price"' in error


@pytest.mark.parametrize(
    ("by", "n_groups", "first"),
    [
        ("city", 5, "(missing)"),
        ("placed", 24, "2022-01"),
        ("price", 10, "1.94 to under"),
        ("id", 51, "000000"),
    ],
)
def test_groups_and_periods(models, evaluate, by, n_groups, first):
    table = support.orders("regression")
    found = evaluate(table, models("regression"), "--by", by)
    groups = found["groups"]
    assert (len(groups), groups[0]["group"][: len(first)]) == (n_groups, first)
    total = sum(group["rows"] * values(group["models"][0])["mae"] for group in groups)
    assert total / 600 == pytest.approx(values(found["models"][0])["mae"])


def test_it_prints_its_findings_and_refuses_to_overwrite_its_input(models, orders_csv):
    command = ("xf-evaluate", models("binary"), models("binary"), "--data", orders_csv, "--by", "y")
    text = succeed(*command).stdout
    assert all(
        word in text for word in ("average_precision", "within noise", "threshold", 'by "y"')
    )
    assert "is an input" in refusal(*command, "--json", orders_csv)


def test_a_row_that_the_deviance_cannot_take_does_not_open_the_gate(models, evaluate):
    table, model = support.with_extras(support.orders("regression")), models("claims")
    first_is_zero = np.arange(600) > 0
    found = evaluate(
        table.append_column("p", [table["y"].to_numpy() * first_is_zero]),
        model,
        "--against",
        "p",
        "--no-worse",
        status=3,
    )
    assert values(found["models"][1])["deviance"] is None
    assert "row 1" in evaluate(
        support.with_column(table, "years", 1.0 * first_is_zero), model, status=2
    )
    assert evaluate(table[:3], model)["models"][0]["metrics"]["rmse"]["low"] is None


def test_probabilities_with_decimal_commas(models, tmp_path):
    frame = support.orders().to_pandas().assign(p=0.25)
    frame.to_csv(tmp_path / "a.csv", sep=";", decimal=",", index=False)
    assert (
        " 0.25 ("
        in succeed(
            "xf-evaluate", models("binary"), "--data", tmp_path / "a.csv", "--against", "p"
        ).stdout
    )
