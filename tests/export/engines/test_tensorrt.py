"""Real engines, built by TensorRT-RTX, which needs no GPU to build. None is run here."""

import json
import re
import sys

import numpy as np
import pyarrow as pa
import pytest

from tests import support
from tests.support import refusal, succeed
from xf_export._architectures.folding import fold
from xf_export._engines.tensorrt import build_tensorrt_engine
from xf_export._onnx.graph import export_graph
from xf_runtime._backends.gpu.tensorrt_library import load_library
from xf_runtime._format.graph_file import GraphFile

tensorrt_rtx = pytest.importorskip("tensorrt_rtx")


@pytest.mark.parametrize(
    ("task", "precision"),
    [("binary", "fp32"), ("multiclass", "fp16"), ("claims", "fp16"), ("intervals", "fp32")],
)
def test_an_engine_is_built_and_recorded(copy_of, task, precision):
    folder = copy_of(task)
    succeed("xf-export", folder, "--trt", "--precision", precision, "--max-batch", 512)
    (plan,) = folder.glob("engines/*.plan")
    assert plan.stat().st_size > 10_000
    (record,) = json.loads(succeed("xf-inspect", folder, "--json").stdout)["engines"]
    assert record["graph_sha256"] == GraphFile.read(folder, precision).sha256
    assert (record["precision"], record["max_batch"]) == (precision, 512)
    assert record["library_version"] == tensorrt_rtx.__version__


def test_building_again_replaces_the_engine(model):
    for max_batch in (64, 128):
        succeed("xf-export", model, "--trt", "--max-batch", max_batch)
    assert len(list(model.glob("engines/*.plan"))) == 1


def test_an_oversized_profile_is_refused(model):
    assert "from 1 to 65,535" in refusal("xf-export", model, "--trt", "--max-batch", 10**6)


def test_a_missing_library_names_its_extra(model, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    monkeypatch.setitem(sys.modules, "tensorrt_rtx", None)
    assert "[trt]" in refusal("xf-export", model, "--trt")


@pytest.mark.parametrize("n_heads", [2, 4])
def test_fp16_attention_is_fused(n_heads, caplog):
    """Fused attention never stores its scores, so its activations are smaller than those."""
    f, n_rows = 200, 1_024
    columns = np.random.default_rng(0).normal(size=(f, 30))
    table = pa.table({f"x{i}": x for i, x in enumerate(columns)} | {"y": columns[0]})
    shape = {"d_model": 32, "n_heads": n_heads, "n_leading": f, "max_features": f}
    trained = support.train(table, **shape, epochs=1)
    checkpoint = fold(trained.graph.card, trained.weights)
    caplog.set_level("DEBUG", "xf_runtime")
    n_bytes = {}
    for precision in ("fp32", "fp16"):
        caplog.clear()
        build_tensorrt_engine(
            load_library("tensorrt_rtx"), export_graph(checkpoint, precision), n_rows, b""
        )
        n_bytes[precision] = int(re.search(r"Total Activation Memory: (\d+)", caplog.text)[1])
    n_scores = n_rows * n_heads * f * f
    assert n_bytes["fp32"] > 4 * n_scores
    assert n_bytes["fp16"] < 2 * n_scores
