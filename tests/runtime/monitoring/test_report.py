import json

import numpy as np
import pyarrow.csv
import pytest
from sklearn.metrics import log_loss, roc_auc_score

from tests import support
from tests.support import invoke, succeed, with_column
from xf_runtime import Predictor
from xf_runtime._base.arrays import Encoded
from xf_runtime._features.histograms import psi
from xf_runtime._monitoring.drift import count_predictions, fit_reference


def test_counts(models):
    predictor = Predictor.load(models("binary"), on_bad_value="missing")
    table = support.orders(n_rows=6)
    table = with_column(table, "price", ["20", "", "NA", "oops", "1e30", "-5"])
    table = with_column(table, "city", ["Oslo", "OSLO", "Paris", "Rome", None, "Lima"])
    for _ in range(2):
        predictor.predict(table)
    report = predictor.report()
    assert report["rows"] == 12
    counts = ("missing", "unseen", "recased", "unparsable", "clamped")
    assert [report["columns"]["price"][name] for name in counts] == [4, 0, 0, 2, 4]
    assert [report["columns"]["city"][name] for name in counts] == [2, 4, 2, 0, 0]
    assert json.loads(json.dumps(report, allow_nan=False)) == report


def test_single_rows_count_as_the_table_does_even_if_the_caller_changes_the_results(models):
    whole, one_by_one = (Predictor.load(models("binary")) for _ in range(2))
    table = support.dirty_orders(75)
    whole.predict(table)
    for i in range(len(table)):
        one_by_one.predict_proba(table[i : i + 1]).fill(0)
    for key in ("rows", "columns", "prediction_drift"):
        assert one_by_one.report()[key] == whole.report()[key]


def test_psi_by_hand():
    assert psi([50, 50], np.array([800, 200])) == pytest.approx(
        0.3 * np.log(1.6) - 0.3 * np.log(0.4)
    )


@pytest.mark.parametrize("levels", [[0.3], [0, 1], [1e-3, 2e-3, 0.9], np.linspace(-5, 5, 500)])
def test_rounding_is_not_drift_but_a_shift_is(levels):
    outputs = np.random.default_rng(0).choice(np.float32(levels), (1_000, 1))
    reference = fit_reference(Encoded(outputs, np.zeros((1_000, 0), np.int32)), outputs)

    def drift(moved):
        counts = count_predictions(moved, np.float32(reference.prediction_edges))
        return psi(reference.prediction_counts, counts)

    assert max(drift(outputs * 1.00005), drift(outputs * 0.99995)) < 0.01
    assert drift(outputs + outputs.std() + 0.1) > 0.25


def shifted():
    table = support.orders(n_rows=2_000, seed=1)
    return with_column(table, "price", table["price"].to_numpy() * 3)


def test_drift_shows_in_the_column_that_moved_and_in_the_predictions(models):
    steady, moved = Predictor.load(models("binary")), Predictor.load(models("binary"))
    steady.predict(support.orders(n_rows=2_000, seed=1))
    moved.predict(shifted())
    assert max(column["drift"] for column in steady.report()["columns"].values()) < 0.06
    assert steady.report()["prediction_drift"] < 0.06
    drifted = [name for name, column in moved.report()["columns"].items() if column["drift"] > 0.25]
    assert drifted == ["price"]
    assert moved.report()["prediction_drift"] > 1


@pytest.mark.parametrize("settings", [{}, {"preset": "best", "folds": 2}])
def test_predictions_that_bunch_at_one_value_do_not_seem_to_drift(settings, tmp_path):
    x = np.random.default_rng(0).choice(4, 2_000, p=[0.85, 0.05, 0.05, 0.05])
    table = pyarrow.table({"x": x, "y": 1.5 * x})
    model = support.save(support.train(table[:1_000], **settings), tmp_path / "model")
    predictor = Predictor.load(model)
    predictor.predict(table[1_000:])
    assert predictor.report()["prediction_drift"] < 0.06


@pytest.mark.parametrize("out", ["scores.csv", "-"])
@pytest.mark.parametrize(("limit", "column"), [("--max-drift", "price"), ("--max-unseen", "size")])
def test_a_passed_limit_writes_the_report_and_no_output(
    models, tmp_path, monkeypatch, out, limit, column
):
    monkeypatch.chdir(tmp_path)
    pyarrow.csv.write_csv(with_column(shifted(), "size", ["XL", "XXL"] * 1_000), "in.csv")
    arguments = [models("binary"), "in.csv", "--out", out, "--report", "report.json", limit]
    result = invoke("xf-score", *arguments, 0.4)
    assert (result.exit_code, result.stdout) == (3, "")
    assert f'column "{column}"' in result.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.csv", "report.json"]
    assert column in json.loads((tmp_path / "report.json").read_text())["violations"][0]
    succeed("xf-score", *arguments, 100 if limit == "--max-drift" else 0.5)


def test_evaluate_agrees_with_scikit_learn_and_skips_rows_with_no_target(models, tmp_path):
    table = support.orders(seed=1)
    truth = table["y"].to_pylist()[:500]
    pyarrow.csv.write_csv(with_column(table, "y", truth + [None] * 100), tmp_path / "in.csv")
    options = ["--out", tmp_path / "out.csv", "--report", tmp_path / "report.json", "--evaluate"]
    assert "auc" in succeed("xf-score", models("binary"), tmp_path / "in.csv", *options).stderr
    report = json.loads((tmp_path / "report.json").read_text())
    shares = Predictor.load(models("binary")).predict_proba(table[:500])
    assert (report["rows"], report["evaluated_rows"]) == (600, 500)
    assert report["metrics"]["auc"] == pytest.approx(roc_auc_score(truth, shares[:, 1]), abs=1e-5)
    assert report["metrics"]["log_loss"] == pytest.approx(log_loss(truth, shares), rel=1e-5)
