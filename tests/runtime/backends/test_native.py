"""The `native` backend on trained models, and what happens to those that it cannot take."""

import json
import pickle
import shutil
import sys

import numpy as np
import onnx
import pytest

from tests import support
from tests.support import ROOT, refusal, succeed
from xf_export import export_model
from xf_runtime import BackendError, ModelError, Predictor
from xf_runtime._backends.native import library
from xf_runtime._backends.native.backend import NativeBackend
from xf_runtime._format.graph_file import KERNEL_KEY, GraphFile, seal

RELEASED = ROOT / "tests" / "compatibility" / "format-1"
TABLE = support.dirty_orders(700)
OFFERED = library.variants()[0].precisions


def report_of(model, tmp_path, *options):
    """The report and the messages of xf-score."""
    files = [
        RELEASED / "rows.csv",
        "--out",
        tmp_path / "out.csv",
        "--report",
        tmp_path / "out.json",
    ]
    stderr = succeed("xf-score", model, *files, *options).stderr
    return json.loads((tmp_path / "out.json").read_text()), stderr


@pytest.mark.parametrize("task", support.TASKS)
@pytest.mark.parametrize(
    ("precision", "tolerance"), [("fp32", 1e-5), ("int16", 5e-4), ("bf16", 2e-2)]
)
def test_it_agrees_with_onnxruntime(models, task, precision, tolerance):
    if precision not in OFFERED:
        pytest.skip(f"this processor has no {precision}")
    graph = models(task) / "model.onnx"
    native = pickle.loads(pickle.dumps(Predictor.load(graph, "native", precision, threads=2)))
    expected = support.outputs(Predictor.load(graph, "cpu"), TABLE)
    error = abs(support.outputs(native, TABLE) - expected).max()
    error /= GraphFile.read(graph).card.task.scale
    assert (precision != "fp32") * tolerance / 500 <= error < tolerance
    assert native.report()["precision"] == precision


@pytest.mark.no_gpu
def test_auto_takes_it_and_says_nothing_of_gpus(models, tmp_path):
    report, stderr = report_of(models("binary"), tmp_path)
    assert (report["backend"], report["hardware"]) == ("native", library.variants()[0].name)
    assert "Passed over" not in stderr


@pytest.mark.no_gpu
@pytest.mark.parametrize(
    ("graph", "reason"),
    [
        ("binary/model.onnx", "Run xf-export"),
        ("binary/model.int8.onnx", "not the int8 one"),
        ("regression-paper/model.onnx", "pooled head"),
    ],
)
def test_what_it_cannot_take_goes_to_onnxruntime(graph, reason, tmp_path, monkeypatch):
    report, stderr = report_of(RELEASED / graph, tmp_path)
    assert report["backend"] == "cpu"
    assert reason in report["passed_over"]["native"]
    assert reason in stderr
    with pytest.raises(BackendError, match=reason):
        Predictor.load(RELEASED / graph, "native")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(BackendError, match=rf"(?s){reason}.*\[cpu\]"):
        Predictor.load(RELEASED / graph)


def test_exporting_a_released_model_again_brings_it_to_the_kernel(tmp_path):
    folder = shutil.copytree(RELEASED / "multiclass-bagged", tmp_path / "model")
    expected = Predictor.load(folder, "cpu").predict_proba(TABLE)
    export_model(folder)
    found = Predictor.load(folder, "native").predict_proba(TABLE)
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5)


def with_index(graph, change):
    """A graph's content, with its kernel's entry changed or, where that gives None, removed."""
    proto = onnx.load(graph)
    (entry,) = (entry for entry in proto.metadata_props if entry.key == KERNEL_KEY)
    if (index := change(json.loads(entry.value))) is None:
        del proto.metadata_props[2:-1]  # and the background's, which came later still
    else:
        entry.value = json.dumps(index)
    return seal(proto.SerializeToString())


def test_an_engine_of_the_graph_before_it_had_a_kernel_still_belongs_to_it(models):
    graph = GraphFile.read(models("binary"))
    earlier = GraphFile.parse(with_index(graph.name, lambda index: None), "earlier")
    assert earlier.sha256 != graph.sha256
    assert graph.was(earlier.sha256)
    assert not graph.was(GraphFile.read(models("regression")).sha256)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda index: {}, "is damaged"),
        (lambda index: [1], "is damaged"),
        (lambda index: index | {"knots": "no such tensor"}, "is damaged"),
        (lambda index: index | {"members.1.table": index["members.1.pools"]}, "is damaged"),
        (lambda index: index | {"members.1.table": index["members.0.table"]}, "stored predictions"),
    ],
)
def test_tensors_that_are_not_the_networks_are_refused(model, change, message):
    (model / "model.onnx").write_bytes(with_index(model / "model.onnx", change))
    with pytest.raises(ModelError, match=message):
        Predictor.load(model, "native")


@pytest.mark.no_gpu
def test_a_kernel_that_is_wrong_costs_no_model_and_no_score(model, tmp_path, monkeypatch):
    run = NativeBackend.run
    monkeypatch.setattr(NativeBackend, "run", lambda self, rows: run(self, rows) + 1e-3)
    assert "other backends" in succeed("xf-export", model, "--quiet").stderr
    report, stderr = report_of(model, tmp_path, "--quiet")
    assert report["backend"] == "cpu"
    assert "Passed over the native backend" in stderr


def test_instructions_and_precisions_that_are_not_there(models, orders_csv, monkeypatch):
    arguments = ("xf-score", models("binary"), orders_csv, "--out", "-")
    assert "for the native backend only" in refusal(
        *arguments, "--backend", "cpu", "--precision", "bf16"
    )
    monkeypatch.setenv("XF_NATIVE_ISA", "plain")
    assert Predictor.load(models("binary"), "native").report()["hardware"] == "plain"
    assert "has no bf16" in refusal(*arguments, "--precision", "bf16")
    monkeypatch.setenv("XF_NATIVE_ISA", "sse9")
    assert '"sse9", but this processor runs' in refusal(*arguments, "--backend", "native")
