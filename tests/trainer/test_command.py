import json
import signal
import subprocess
import time
from unittest.mock import Mock

import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import log_loss

from tests import support
from tests.support import invoke, refusal, succeed
from xf_runtime import Predictor
from xf_trainer import _training as training
from xf_trainer._fitting import loop
from xf_trainer._settings import presets
from xf_trainer._workspace import Workspace, open_workspace


@pytest.fixture
def out(tmp_path):
    return tmp_path / "models" / "orders"


@pytest.fixture
def arguments(orders_csv, quick_config, out):
    return [orders_csv, "--target", "y", "--config", quick_config, "--out", out]


@pytest.fixture(autouse=True)
def report_without_charts(monkeypatch):
    """Drawing takes longer than these models take to train, and has tests of its own."""
    monkeypatch.setattr("xf_trainer._training.render", lambda graph, *_: graph.sha256)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def training_facts(folder):
    return json.loads((folder / "model.json").read_text())["training"]


def test_it_prints_the_columns_and_metrics_and_writes_a_model_that_scores(
    arguments, out, monkeypatch
):
    monkeypatch.undo()
    result = succeed("xf-train", *arguments, "--mix", "swap", "--seed", 4)
    assert result.stdout == ""
    assert "\r" not in result.stderr
    for words in ("left out", "category", "date", "auc", "constant baseline"):
        assert words in result.stderr
    assert set(contents(out)) == {"model.json", "weights.safetensors", "model.onnx", "report.html"}
    assert list(out.parent.iterdir()) == [out]
    assert b"svg" in contents(out)["report.html"]
    assert Predictor.load(out).classes == ["no", "yes"]
    facts = training_facts(out)
    assert (facts["seed"], facts["recipe"]["mix"], facts["recipe"]["epochs"]) == (4, "swap", 4)


def test_several_files_and_another_format_give_the_same_model(arguments, out, tmp_path):
    table = support.orders()
    pq.write_table(table[:250], tmp_path / "first.parquet")
    pyarrow.csv.write_csv(table[250:].select(table.column_names[::-1]), tmp_path / "second.csv")
    succeed("xf-train", *arguments)
    parts = [tmp_path / "first.parquet", tmp_path / "second.csv"]
    assert succeed("xf-train", *parts, *arguments[1:-1], tmp_path / "other", "--quiet").output == ""
    assert contents(tmp_path / "other")["model.onnx"] == contents(out)["model.onnx"]


def test_overwriting_needs_the_flag_and_keeps_the_users_files(arguments, model):
    (model / "notes.txt").write_text("mine")
    (model / "model.fp16.onnx").write_text("stale")
    before = contents(model)
    assert "--overwrite" in refusal("xf-train", *arguments[:-1], model)
    assert "missing column" in refusal(
        "xf-train", *arguments[:2], "z", "--out", model, "--overwrite"
    )
    assert contents(model) == before
    succeed("xf-train", *arguments[:-1], model, "--overwrite")
    assert contents(model)["model.onnx"] != before["model.onnx"]
    assert contents(model)["notes.txt"] == b"mine"
    assert "model.fp16.onnx" not in contents(model)


def test_folders_that_are_not_ours_are_left_alone(arguments, out, orders_csv):
    (orders_csv.parent / "model.json").write_text('{"format": "another tool\'s"}')
    assert "not a model" in refusal("xf-train", *arguments[:-1], orders_csv.parent, "--overwrite")
    assert "not a model" in refusal("xf-train", *arguments[:-1], orders_csv, "--overwrite")
    notes = out.with_name("orders.partial") / "notes.txt"
    notes.parent.mkdir(parents=True)
    notes.write_text("mine")
    assert "in the way" in refusal("xf-train", *arguments, "--overwrite")
    assert notes.read_text() == "mine"


def test_two_runs_cannot_share_a_folder(arguments, out):
    with open_workspace(out, overwrite=False):
        assert "Another xf-train" in refusal("xf-train", *arguments)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("epoch = 3", "Did you mean epochs?"),
        ('epochs = "3"', "epochs must be a number"),
        ("d_model = 30\nn_heads = 4", "n_heads must divide d_model"),
        ('drop = "id"', "list of column names"),
        ("learning_rate = nan", "learning_rate must be"),
        ("epochs: 3", "not a TOML file"),
        ("trials = 3", "Add --tune"),
    ],
)
def test_a_bad_config(arguments, quick_config, out, text, message):
    quick_config.write_text(text)
    assert message in refusal("xf-train", *arguments)
    assert not list(out.parent.glob("*"))


@pytest.mark.no_gpu
def test_cuda_without_a_gpu(arguments):
    assert "finds no GPU" in refusal("xf-train", *arguments, "--device", "cuda")


def count_steps(monkeypatch, stop_at=None):
    steps, original = [], loop.Run.begin_step

    def step(*arguments):
        steps.append(None)
        if stop_at and len(steps) == stop_at - 20:  # saving every round from the start is slow
            monkeypatch.setattr(loop, "_SECONDS_BETWEEN_SNAPSHOTS", 0)
        if len(steps) == stop_at:
            raise KeyboardInterrupt
        return original(*arguments)

    monkeypatch.setattr(loop.Run, "begin_step", step)
    return steps


@pytest.mark.parametrize("options", [[], ["--preset", "best"], ["--tune", "full", "--trials", 4]])
def test_resuming_gives_the_model_of_an_unbroken_run(
    arguments, out, tmp_path, monkeypatch, options
):
    if not options:  # the report must be the same too
        monkeypatch.undo()
    with monkeypatch.context() as patch:
        whole = count_steps(patch)
        succeed("xf-train", *arguments[:-1], tmp_path / "unbroken", *options)
    with monkeypatch.context() as patch:
        count_steps(patch, stop_at=len(whole) * 6 // 10)
        assert "--resume" in invoke("xf-train", *arguments, *options).stderr
    assert not out.exists()
    assert "holds an interrupted run" in refusal("xf-train", *arguments, *options)
    assert "differs in its seed" in refusal(
        "xf-train", *arguments, *options, "--resume", "--seed", 1
    )
    assert "differs in its data" in refusal(
        "xf-train", arguments[0], *arguments, *options, "--resume"
    )
    rest = count_steps(monkeypatch)
    succeed("xf-train", *arguments, *options, "--resume")
    assert len(rest) < len(whole) * 0.6  # the 40% that was left, and the unfinished round
    assert contents(out) == contents(tmp_path / "unbroken")


@pytest.mark.usefixtures("steady_clock")
def test_a_killed_run_leaves_the_old_model_and_can_be_resumed(arguments, quick_config, model):
    before = contents(model)
    quick_config.write_text('preset = "fast"\nepochs = 10000\nthreads = 1\ndevice = "cpu"')
    arguments = [*arguments[:-1], model, "--overwrite"]
    with subprocess.Popen(support.command_line("xf-train", *arguments)) as process:
        while process.poll() is None and not list(model.parent.glob("*.partial/progress/*.state")):
            time.sleep(0.1)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert contents(model) == before
    assert "Resuming" in succeed("xf-train", *arguments, "--resume", "--time-limit", 1).stderr
    assert contents(model) != before


def test_tuning_tries_the_preset_first_and_keeps_the_best(arguments, out):
    lines = succeed("xf-train", *arguments, "--tune", "mix", "--trials", 8).stderr.splitlines()
    trials = [line for line in lines if line.startswith("Trial") and " of 8" in line]
    assert len(trials) == 8
    assert "mix hidden, mix_alpha 1," in trials[0]
    assert any("pruned" in line for line in trials)
    recipe, best = training_facts(out)["recipe"], [t for t in trials if "best so far" in t][-1]
    assert f"mix {recipe['mix']}, mix_alpha {recipe['mix_alpha']:.3g}," in best


def test_tuning_leaves_what_the_user_set(arguments, out):
    stderr = succeed(
        "xf-train", *arguments, "--tune", "full", "--trials", 3, "--mix", "none"
    ).stderr
    assert "learning_rate" in stderr
    assert training_facts(out)["recipe"]["mix"] == "none"


@pytest.mark.usefixtures("steady_clock")
def test_a_run_that_was_refused_for_lack_of_time_leaves_nothing_in_the_way(arguments):
    assert "no better than a constant" in refusal("xf-train", *arguments, "--time-limit", 0.01)
    assert "Resuming" not in succeed("xf-train", *arguments, "--resume").stderr


def test_resuming_does_not_reopen_a_search_that_time_had_ended(arguments, monkeypatch):
    options = ["--tune", "full", "--trials", 9, "--resume"]
    monkeypatch.setattr(training, "check_pace", Mock())
    with monkeypatch.context() as patch:
        patch.setattr(Workspace, "publish", Mock(side_effect=KeyboardInterrupt))
        assert (
            "Trial 1 of 9" in invoke("xf-train", *arguments, *options, "--time-limit", 0.01).stderr
        )
    assert "Trial" not in succeed("xf-train", *arguments, *options).stderr


def test_valid_names_the_rows_that_are_measured_and_never_learned(arguments, out, tmp_path):
    validation = support.orders(n_rows=150, seed=1)
    pq.write_table(validation, tmp_path / "valid.parquet")
    succeed("xf-train", *arguments, "--valid", tmp_path / "valid.parquet")
    facts, shares = training_facts(out), Predictor.load(out).predict_proba(validation)
    assert (facts["rows"], facts["measured_rows"]) == (600, 150)
    expected = log_loss(validation["y"].to_pylist(), shares)
    assert facts["metrics"]["log_loss"] == pytest.approx(expected, rel=1e-4)


def test_weight_delimiter_and_on_bad_value(arguments, out, orders_csv):
    rows = (f"{i * i % 97}.5^{1 + 3 * (i % 2)}^{i % 2}" for i in range(800))
    orders_csv.write_text("\n".join(["x^w^y", "oops^1^0", *rows]))
    options = [*arguments, "--weight", "w", "--delimiter", "^"]
    assert '"oops" is not a number' in refusal("xf-train", *options)
    stderr = succeed("xf-train", *options, "--on-bad-value", "missing").stderr
    assert "1 unreadable cells" in stderr
    predictor = Predictor.load(out)
    assert predictor.columns == ["x"]
    assert predictor.predict_proba({"x": range(97)})[:, 1].mean() == pytest.approx(0.8, abs=0.05)

    scoring = ["xf-score", out, orders_csv, "--out", "-", "--delimiter", "^"]
    assert '"oops" is not a number' in refusal(*scoring)
    first = succeed(*scoring, "--on-bad-value", "missing").stdout.splitlines()[1].split(",")
    assert float(first[2]) == pytest.approx(predictor.predict_proba({"x": [None]})[0, 1])


def test_distill_saves_the_student(arguments, out, monkeypatch):
    monkeypatch.setitem(presets._MOST_EPOCHS, "student", 20)
    assert "The student is the model saved" in succeed("xf-train", *arguments, "--distill").stderr
    facts = training_facts(out)
    assert facts["recipe"]["d_model"] == 16
    assert facts["metrics"]["auc"] > facts["teacher"]["metrics"]["auc"] - 0.05
