"""What `xf-score` holds back, or warns of."""

import csv
import json

import numpy as np
import onnxruntime
import pyarrow as pa
import pyarrow.csv
import pytest

from tests import support
from tests.support import invoke, succeed
from xf_runtime import Predictor
from xf_runtime._tables import batch

TABLE = support.orders()


@pytest.fixture
def run(models, tmp_path):
    def run(table, *options):
        pyarrow.csv.write_csv(table, tmp_path / "today.csv")
        (out := tmp_path / "scores.csv").write_text("yesterday")
        result = invoke(
            "xf-score", models("binary"), tmp_path / "today.csv", "--out", out, *options
        )
        return result, out.read_text()

    return run


@pytest.mark.parametrize(
    ("n_rows", "options", "status"),
    [
        (0, [], 0),
        (0, ["--max-drift", 9], 3),
        (0, ["--max-unseen", 1], 3),
        (0, ["--max-unseen", 1, "--min-rows", 0], 0),
        (9, ["--min-rows", 10], 3),
        (10, ["--min-rows", 10], 0),
    ],
)
def test_too_few_rows(run, tmp_path, n_rows, options, status):
    result, output = run(TABLE[:n_rows], *options, "--report", tmp_path / "report.json")
    assert (result.exit_code, output == "yesterday") == (status, status == 3)
    assert len(json.loads((tmp_path / "report.json").read_text())["violations"]) == (status == 3)


def test_dates_may_move_on_but_not_vanish(run):
    later = TABLE["placed"].to_numpy() + 7 * 200
    assert run(support.with_column(TABLE, "placed", later), "--max-drift", 2)[0].exit_code == 0
    result, _ = run(support.with_column(TABLE, "placed", [None] * len(TABLE)), "--max-drift", 2)
    assert result.exit_code == 3
    assert 'column "placed": drift' in result.stderr


def test_a_row_of_totals_is_pointed_out(run, monkeypatch):
    monkeypatch.setattr(batch, "CELLS_PER_BATCH", 1)
    total = {"id": "Total", "price": sum(TABLE["price"].to_pylist())}
    table = pa.concat_tables([TABLE, pa.Table.from_pylist([total], TABLE.schema)])
    assert 'row 601: "price" is the sum' in run(table)[0].stderr
    assert "sum" not in run(table[100:])[0].stderr


@pytest.mark.parametrize(
    ("options", "n_escaped"), [([], 4), (["--escape-formulas"], 8), (["--no-escape-formulas"], 0)]
)
def test_formulas_are_escaped(run, options, n_escaped):
    calls = ["=1+1", "@SUM(A1)", "+cmd|' /C calc'!A0", "-Sheet1!A1"]
    cells = [*calls, "@name", "-A12", "+47 555", "-2+3", "-1.5", "+47", "-", "-1,200.50", "a=b"]
    result, output = run(support.with_column(TABLE[:13], "id", cells), "--keep", "id", *options)
    assert ("before 4 cell(s)" in result.stderr) == (not options)
    kept = [row["id"] for row in csv.DictReader(output.splitlines())]
    assert kept == ["'" + cell for cell in cells[:n_escaped]] + cells[n_escaped:]


def test_one_column_may_have_a_limit_of_its_own(run):
    moved = support.with_column(TABLE, "city", ["Atlantis"] * 200 + TABLE["city"][200:].to_pylist())
    tight = ("--max-unseen", 0.05, "--max-drift", 0.25)
    assert run(moved, *tight)[0].exit_code == 3
    loose = ("--max-unseen", "city=0.4", "--max-drift", "city=9")
    assert run(moved, *tight, *loose)[0].exit_code == 0
    assert run(moved, "--max-unseen", 0.9, "--max-unseen", "city=0.3")[0].exit_code == 3
    assert run(moved, "--max-drift", "town=1")[0].exit_code == 2
    assert "which the model left out" in run(moved, "--max-drift", "id=1")[0].stderr


def test_a_column_in_another_unit_is_pointed_out_even_quietly(run):
    cents = support.with_column(TABLE, "price", TABLE["price"].to_numpy() * 100)
    assert '"price" is far outside its training range' in run(cents, "--quiet")[0].stderr
    assert run(TABLE, "--quiet")[0].stderr == ""


def test_a_sentinel_goes_from_the_command_to_every_graph(tmp_path, quick_config):
    x = np.random.default_rng(0).normal(size=200)
    table = pa.table({"x": np.where(np.arange(200) % 5, x, -200), "y": x})
    pyarrow.csv.write_csv(table, data := tmp_path / "train.csv")
    options = ("--target", "y", "--config", quick_config, "--missing", "x=-200")
    succeed("xf-train", data, "--out", model := tmp_path / "model", *options)
    succeed("xf-export", model, "--raw-inputs")
    cells = np.array([-200, np.nan, -199])
    sentinel, gap, low = Predictor.load(model).predict({"x": cells})
    assert sentinel == gap != low
    (raw,) = onnxruntime.InferenceSession(model / "model.raw.onnx").run(None, {"x": cells[:, None]})
    np.testing.assert_allclose(raw[:, 0], [gap, gap, low], atol=1e-5)
