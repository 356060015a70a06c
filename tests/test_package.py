"""The distribution as users get it, and the examples that they copy."""

import os
import re
import runpy
import shlex
import subprocess
import sys
import zipfile

import pyarrow.csv
import pytest
from packaging import tags

import xf_export
import xf_runtime
import xf_trainer
from tests import support
from tests.support import ROOT, invoke, refusal, succeed
from xf_trainer._settings import presets as _presets

COMMANDS = ("xf-train", "xf-export", "xf-score", "xf-evaluate", "xf-inspect")
HEAVY = (
    "torch",
    "pandas",
    "sklearn",
    "scipy",
    "onnx",
    "onnx_ir",
    "safetensors",
    "triton",
    "onnxruntime",
)


def test_the_wheel_builds_with_no_compiler_and_scores_with_no_extra(models, orders_csv, tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    no_compiler = os.environ | {"PATH": ""}
    subprocess.run(build, cwd=ROOT, env=no_compiler, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*-py3-none-manylinux*.whl"))) as wheel:
        wheel.extractall(tmp_path)
    assert len(list(tmp_path.glob("xf_*/py.typed"))) == 3
    assert list(tmp_path.glob("xf_trainer/_report/*.jinja"))
    for name in HEAVY:
        (tmp_path / f"{name}.py").write_text(f"raise ModuleNotFoundError({name!r})")
    script = (
        "import xf_runtime._cli.score as score; print(score.__file__, flush=True); score.main()"
    )
    command = [
        sys.executable,
        "-c",
        script,
        models("binary") / "model.onnx",
        orders_csv,
        "--out",
        "-",
    ]
    lines = subprocess.run(
        command, cwd=tmp_path, check=True, capture_output=True, text=True
    ).stdout.splitlines()
    assert lines[0].startswith(str(tmp_path))
    assert len(lines) == 2 + 600


@pytest.mark.parametrize(
    ("command", "module", "extra"),
    [
        ("xf-train", "torch", "[train]"),
        ("xf-export", "onnx", "[export]"),
        ("xf-score", "onnxruntime", "[cpu]"),
    ],
)
def test_a_missing_extra_is_named(model, orders_csv, monkeypatch, command, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    arguments = {
        "xf-train": [orders_csv, "--target", "y", "--out", model, "--overwrite"],
        "xf-export": [model],
        "xf-score": [model, orders_csv, "--out", "-", "--backend", "cpu"],
    }
    assert extra in refusal(command, *arguments[command])


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_examples_and_every_option_is_in_the_docs(command):
    text, docs = succeed(command, "--help").stdout, (ROOT / "docs" / "commands.md").read_text()
    assert "Examples:" in text
    assert [flag for flag in re.findall(r"--[a-z-]+[a-z]", text) if flag not in docs] == []
    assert re.search(r"\d+\.\d+", succeed(command, "--version").stdout)


def test_importing_and_using_the_packages_changes_no_global_state(orders_csv):
    script = """
import csv, logging, signal, sys, optuna
def state():
    return (csv.field_size_limit(), optuna.logging.get_verbosity(), logging.root.handlers[:],
            signal.getsignal(signal.SIGTERM))
before = state()
from xf_runtime._tables import ReadOptions, Request, find_files, read_files
from xf_trainer import ExcelFormerClassifier
(batch,) = read_files(find_files(sys.argv[1:]), Request(["price", "y"]), ReadOptions())
x, y = batch.table.select(["price"]), batch.table["y"]
ExcelFormerClassifier("fast", epochs=0.1, tune="mix", trials=1).fit(x, y)
assert state() == before, (before, state())
"""
    subprocess.run([sys.executable, "-c", script, orders_csv], check=True)


def test_onnxruntime_starts_no_telemetry(models, orders_csv, tmp_path):
    """Its uploader would keep a session's file in the temporary folder."""
    (temporary := tmp_path / "temporary").mkdir()
    environment = {k: v for k, v in os.environ.items() if k not in ("CI", "ORT_DISABLE_TELEMETRY")}
    arguments = (models("binary"), orders_csv, "--out", tmp_path / "out.csv", "--backend", "cpu")
    command = support.command_line("xf-score", *arguments)
    subprocess.run(command, env=environment | {"TMPDIR": str(temporary)}, check=True)
    assert not list(temporary.iterdir())


@pytest.mark.parametrize(
    ("target", "accepted"),
    [
        ("aarch64-macos.11.0", tags.mac_platforms((14, 2), "arm64")),
        ("x86_64-macos.11.0", tags.mac_platforms((11, 0), "x86_64")),
    ],
)
def test_pip_accepts_the_tag_of_a_wheel_for_macos(target, accepted):
    tag = runpy.run_path(ROOT / "runtime" / "kernel" / "build.py")["platform_tag"](target)
    assert tag in set(accepted)
    assert "universal" not in tag


def test_the_public_names():
    assert [sorted(package.__all__) for package in (xf_runtime, xf_export, xf_trainer)] == [
        [
            "BackendError",
            "ExcelFormerError",
            "InputError",
            "ModelError",
            "Predictor",
            "ServiceError",
        ],
        ["export_model"],
        ["ExcelFormerClassifier", "ExcelFormerRegressor"],
    ]


@pytest.mark.no_gpu
def test_the_readmes_examples_run(tmp_path, monkeypatch):
    pytest.importorskip("tensorrt_rtx")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(_presets, "_MOST_EPOCHS", dict.fromkeys(_presets._MOST_EPOCHS, 2))
    table = support.orders().rename_columns({"id": "customer_id", "y": "churned"})
    pyarrow.csv.write_csv(table, "customers.csv")
    pyarrow.csv.write_csv(table.drop_columns("churned"), "today.csv")
    ran, names = set(), {}
    for language, code in re.findall(r"```(\w+)\n(.*?)```", (ROOT / "README.md").read_text(), re.S):
        if language == "python":
            exec(code, names)
            continue
        for words in (shlex.split(line, comments=True) for line in code.splitlines()):
            if words and words[0] in COMMANDS:
                result = invoke(*words)
                assert result.exit_code == 0, result.output
                ran.add(words[0])
    assert ran >= {"xf-train", "xf-export", "xf-score"}
    assert len(names["scores"]) == len(pyarrow.csv.read_csv("scores.csv")) == 600
    assert names["classifier"].classes_.tolist() == ["no", "yes"]


def test_the_example_model_scores_the_rows_that_the_demo_holds_back(tmp_path):
    subprocess.run([sys.executable, ROOT / "models" / "make_tables.py", tmp_path], check=True)
    out = tmp_path / "scores.csv"
    arguments = (tmp_path / "new.csv", "--out", out, "--keep", "id", "--keep", "diagnosis")
    succeed("xf-score", ROOT / "models" / "example", *arguments)
    scores = pyarrow.csv.read_csv(out).to_pandas()
    assert (scores["prediction"] == scores["diagnosis"]).mean() > 0.93
    trained_on = pyarrow.csv.read_csv(tmp_path / "train.csv")["id"].to_pylist()
    assert sorted([*trained_on, *scores["id"]]) == list(range(1, 570))
