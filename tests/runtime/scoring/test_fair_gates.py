"""Gates that cover every feature, and comparisons that nothing flatters."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import mean_squared_error

from tests import support
from xf_runtime import Predictor


@pytest.fixture
def run(tmp_path):
    """Give a table to a command, as Parquet."""

    def run(command, model, table, *options):
        pq.write_table(table, rows := tmp_path / "rows.parquet")
        files = (
            ("--data", rows) if command == "xf-evaluate" else (rows, "--out", tmp_path / "o.csv")
        )
        return support.invoke(command, model, *files, *options)

    return run


@pytest.fixture
def fit(tmp_path):
    return lambda table, **settings: support.save(support.train(table, **settings), tmp_path / "m")


def test_new_ids_in_a_whole_number_that_became_a_category_are_unseen(fit, run):
    table = support.with_shops(support.orders("multiclass", 3_000))
    model = fit(table)
    assert run("xf-score", model, table, "--max-unseen", 0.05).exit_code == 0
    moved = support.with_column(table, "shop", table["shop"].to_numpy() + 1_000)
    assert (
        'column "shop": an unseen level'
        in run("xf-score", model, moved, "--max-unseen", 0.05).stderr
    )


def test_rounding_that_moves_only_a_derived_number_is_drift(fit, run):
    model, new = fit(support.invoices()), support.invoices(seed=1)
    assert run("xf-score", model, new, "--max-drift", 0.25).exit_code == 0
    result = run(
        "xf-score", model, support.with_column(new, "paid", new["billed"]), "--max-drift", 0.25
    )
    assert result.exit_code == 3
    assert "made of columns" in result.stderr


def test_texts_of_new_words_are_unseen(models, run):
    table = support.with_extras(support.orders(seed=4))
    assert run("xf-score", models("decisions"), table, "--max-unseen", 0.05).exit_code == 0
    foreign = support.with_column(table, "note", ["pakke kom aldri fram hit"] * len(table))
    assert '"note"' in run("xf-score", models("decisions"), foreign, "--max-unseen", 0.05).stderr


def test_a_long_tail_as_in_training_passes(fit, run):
    def tail(seed):
        random = np.random.default_rng(seed)
        x, shops = random.normal(size=2_000), random.zipf(1.3, 2_000)
        return pa.table({"shop": [f"s{shop}" for shop in shops], "x": x, "y": x > 0})

    predictor = Predictor.load(model := fit(tail(0), epochs=1))
    predictor.predict(tail(1))
    assert predictor.report()["columns"]["shop"]["unseen"] > 500
    assert run("xf-score", model, tail(1), "--max-unseen", 0.05, "--max-drift", 0.25).exit_code == 0


@pytest.mark.parametrize("spelled", [(0, 1), (0.0, 1.0), (False, True), ("no", "yes"), ("N", "Y")])
def test_decisions_however_spelled_beat_a_model_of_noise(fit, run, spelled):
    table, new = support.orders(), support.orders(seed=1)
    noise = support.with_column(table, "y", np.random.default_rng(0).permutation(table["y"]))
    is_yes = (new["y"].to_numpy() == "yes") ^ (np.arange(len(new)) % 10 == 0)
    new = new.append_column("rule", [np.array(spelled)[is_yes.astype(int)]])
    result = run("xf-evaluate", fit(noise, epochs=1), new, "--against", "rule", "--no-worse")
    assert result.exit_code == 3
    assert "in accuracy" in result.stderr


@pytest.mark.parametrize(("n_learned", "status"), [(0, 0), (60, 0), (300, 3), (600, 3)])
def test_rows_that_a_model_learned_from_fail_the_gate(models, tmp_path, n_learned, status):
    parts = (
        support.orders("regression")[:n_learned],
        support.orders("regression", seed=9)[n_learned:],
    )
    table = pa.concat_tables(parts).take(np.random.default_rng(0).permutation(600))
    pyarrow.csv.write_csv(table.select(table.column_names[::-1]), tmp_path / "rows.csv")
    words = (
        "xf-evaluate",
        models("regression"),
        models("regression"),
        "--data",
        tmp_path / "rows.csv",
    )
    assert support.invoke(*words, "--no-worse").exit_code == status
    assert ("has learned from" in support.succeed(*words).stderr) == bool(status)


def test_the_weights_that_a_model_learned_with_are_used(fit, run, tmp_path):
    old, new = (
        support.orders("regression", seed=seed).append_column("w", [np.arange(600) % 7 + 0.5])
        for seed in (0, 1)
    )
    model = fit(old, weight="w")
    expected = mean_squared_error(
        new["y"], Predictor.load(model).predict(new), sample_weight=new["w"]
    )
    run("xf-evaluate", model, new, "--json", found := tmp_path / "found.json")
    assert json.loads(found.read_text())["models"][0]["metrics"]["rmse"]["value"] == pytest.approx(
        expected**0.5
    )
    run("xf-score", model, new, "--evaluate", "--report", found)
    assert json.loads(found.read_text())["metrics"]["rmse"] == pytest.approx(expected**0.5)


def test_a_targets_thousands_marks_are_read_as_in_training(tmp_path, quick_config):
    x = np.random.default_rng(0).uniform(1, 9, 300)
    for name, places in (("old", 2), ("new", 0)):
        lines = (
            f"{int(v * 100)};" + f"{v * 1000:,.{places}f}".translate({44: 46, 46: 44}) for v in x
        )
        (tmp_path / f"{name}.csv").write_text("x;y\n" + "\n".join(lines))
    model, found = tmp_path / "m", tmp_path / "found.json"
    support.succeed(
        "xf-train", tmp_path / "old.csv", "--target", "y", "--config", quick_config, "--out", model
    )
    support.succeed("xf-evaluate", model, "--data", tmp_path / "new.csv", "--json", found)
    mean = json.loads(found.read_text())["models"][0]["metrics"]["mean_actual"]["value"]
    assert mean == pytest.approx(1000 * x.mean(), abs=1)
