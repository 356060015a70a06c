"""Thresholds, class weights and the metric that is watched."""

import io
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.special import expit
from sklearn import metrics

from tests import support
from xf_runtime import InputError, Predictor
from xf_trainer._decisions import choose_threshold
from xf_trainer._settings.aims import read_threshold


def rare(n_rows, seed):
    random = np.random.default_rng(seed)
    x = random.normal(size=n_rows)
    y = random.random(n_rows) < 0.3 / (1 + np.exp(3 - 2 * x.clip(-2, 2)))
    return pa.table({"x": x, "z": random.random(n_rows), "y": np.where(y, "yes", "no")})


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("rule", ["f1", "balanced-accuracy", "precision=0.6", "recall=0.8"])
def test_a_rule_finds_what_trying_every_threshold_does(rule, seed):
    random = np.random.default_rng(seed)
    scores, weights = random.integers(1, 20, 200).astype(np.float32) / 20, random.random(200)
    truth = random.random(200) < scores

    def merit(threshold):
        f1, balanced, precision, recall = (
            getattr(metrics, f"{name}_score")(truth, scores >= threshold, sample_weight=weights)
            for name in ("f1", "balanced_accuracy", "precision", "recall")
        )
        aims = [(precision >= 0.6) * recall, (recall >= 0.8) * -(scores >= threshold).mean() or -2]
        return [f1, balanced, *aims]["fbpr".index(rule[0])]

    found = choose_threshold(read_threshold(rule), truth.astype(float), scores, weights)
    assert merit(found) == pytest.approx(max(map(merit, np.unique(scores))))


def test_a_class_that_is_never_predicted_is_pointed_out_until_a_threshold_mends_it(
    caplog, tmp_path
):
    table, held = rare(3_000, 0), rare(2_000, 1)
    plain = support.train(table)
    assert '"yes" is never predicted' in caplog.text
    pq.write_table(held, tmp_path / "held.parquet")
    command = (
        "xf-score",
        support.save(plain, tmp_path / "m"),
        tmp_path / "held.parquet",
        "--out",
        "-",
    )
    assert "never predicted" in support.succeed(*command).stderr
    result = support.succeed(*command, "--threshold", 0.1)
    assert "never predicted" not in result.stderr
    scores = pd.read_csv(io.StringIO(result.stdout))
    assert ((scores["prediction"] == "yes") == (scores["probability_yes"] >= 0.1)).all()

    trained = support.train(table, held, threshold="recall=0.7")
    predicted = support.predictor_of(trained).predict(held)
    recall = metrics.recall_score(held["y"], predicted, pos_label="yes")
    assert 0.7 <= recall < 0.72
    assert trained.graph.card.training["metrics"]["recall"] == pytest.approx(recall)


@pytest.mark.parametrize("jump", [0, 1.5, -1.5])
def test_a_threshold_and_the_temperature_suit_a_model_that_has_learned_the_latest_rows(jump):
    random = np.random.default_rng(0)
    day, x = np.arange(12_000) // 80, random.normal(size=12_000)
    y = random.random(12_000) < 1 / (1 + np.exp(1 - 1.5 * x - jump * (day >= 80)))
    table = pa.table({"day": day, "x": x, "y": y})
    trained = support.train(table[:8_000], threshold="recall=0.8", split_time="day")
    facts = trained.graph.card.training
    assert facts["metrics"]["recall"] == pytest.approx(0.8, abs=0.01)
    assert facts["temperature"] == pytest.approx(1, abs=0.3)
    decisions = support.predictor_of(trained).predict(table)
    for rows, tolerance in ((slice(7_600, 8_000), 0.06), (slice(8_000, None), 0.12)):
        assert metrics.recall_score(y[rows], decisions[rows]) == pytest.approx(0.8, abs=tolerance)
    if jump > 0:
        assert "Its saved threshold is" in trained.files()["report.html"].decode()


def rarer_from(first_rare_day, days, seed):
    random = np.random.default_rng(seed)
    x = random.normal(size=len(days))
    y = random.random(len(days)) < 1 / (1 + np.exp(3 * (days >= first_rare_day) - 2 * x))
    return pa.table({"day": days, "x": x, "y": y})


def recall_on(table, trained):
    return metrics.recall_score(table["y"], support.predictor_of(trained).predict(table))


def test_a_recall_holds_though_the_class_grew_rare_among_the_held_out_rows():
    table = rarer_from(90, np.arange(8_000) // 80, 0)
    trained = support.train(table, threshold="recall=0.8", split_time="day", epochs=20)
    assert 0.74 < recall_on(rarer_from(90, np.full(9_000, 101), 1), trained) < 0.95


def test_a_recall_holds_through_an_update_in_which_the_class_is_rarer(tmp_path):
    options = {"threshold": "recall=0.8", "split_time": "day"}
    support.save(support.train(rarer_from(100, np.arange(4_000) // 40, 0), **options), tmp_path)
    updated = support.train(rarer_from(100, 100 + np.arange(2_000) // 100, 1), init_model=tmp_path)
    assert 0.7 < recall_on(rarer_from(100, np.full(9_000, 121), 2), updated) < 0.92


def test_a_threshold_survives_a_pickle_and_needs_two_classes(models):
    copy = pickle.loads(pickle.dumps(Predictor.load(models("binary"), threshold=0)))
    assert set(copy.predict(support.orders())) == {"yes"}
    with pytest.raises(InputError, match="two classes"):
        Predictor.load(models("multiclass"), threshold=0.3)


@pytest.mark.parametrize("given", ["balanced", "yes=5,no=0.5", {"yes": 10}])
def test_class_weights_move_the_odds_but_not_the_metrics_weights(given):
    table, held = rare(3_000, 0), rare(1_000, 1)
    trained = support.train(table, held, class_weight=given)
    predict, y = support.predictor_of(trained).predict_proba, table["y"].to_numpy() == "yes"
    weights = np.where(y, (~y).sum() / y.sum() if given == "balanced" else 10, 1)
    assert weights @ predict(table)[:, 1] == pytest.approx(weights @ y, rel=0.01)
    expected = metrics.log_loss(held["y"], predict(held))
    assert trained.graph.card.training["metrics"]["log_loss"] == pytest.approx(expected, rel=1e-4)


def test_the_round_that_is_kept_is_the_best_by_the_metric():
    trained = support.train(rare(600, 0), rare(600, 1), metric="average_precision", epochs=30)
    (history,), facts = trained.findings.histories, trained.graph.card.training
    assert np.argmin(history.errors) != np.argmin(history.validation_losses)
    assert facts["metrics"]["average_precision"] == pytest.approx(-min(history.errors), abs=1e-3)


@pytest.mark.parametrize(("weight", "is_reached"), [(1, True), (40, False)])
def test_a_precision_allows_for_the_negatives_that_were_sampled_away(weight, is_reached, caplog):
    y, scores = np.repeat([0.0, 1.0], [500, 30]), np.linspace(0, 1, 530, dtype=np.float32)
    choose_threshold(read_threshold("precision=0.8"), y, scores, np.where(y, 1, weight))
    assert ("No threshold has a precision of 0.8" not in caplog.text) == is_reached


def test_heavy_negatives_do_not_raise_the_probabilities():
    random = np.random.default_rng(0)
    x = random.normal(size=(60_000, 6))
    chances = expit(1.5 * x[:, 0] + x[:, 1] * x[:, 2] / 2 - 6)
    y = random.random(len(x)) < chances
    table = pa.table({f"x{i}": column for i, column in enumerate(x.T)} | {"y": y, "w": 1 + 49 * ~y})
    overfitting = {"epochs": 60, "refit": False, "early_stopping": False}
    sample = table.filter(y | (random.random(len(y)) < 0.02))
    predictor = support.predictor_of(support.train(sample, weight="w", **overfitting))
    assert predictor.predict_proba(table)[:, 1].mean() / chances.mean() == pytest.approx(
        1, abs=0.15
    )
