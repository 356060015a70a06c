"""The real cuda-bindings and onnxruntime-gpu on mock libraries. No GPU does any arithmetic here."""

import os
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest

from tests import support
from tests.servers import APART
from xf_export import export_model
from xf_runtime._format.card import Card

EVERY_OUTPUT = (*support.TASKS, *support.JOBS)


def scenario(name, *arguments):
    command = [sys.executable, "-m", "tests.integration.on_mock_cuda", name, *arguments]
    ended = subprocess.run(command, cwd=support.ROOT, capture_output=True, text=True)
    assert (ended.returncode, ended.stdout) == (0, ""), ended.stderr[-3_000:]


def test_the_fused_kernels_launch_weights_and_frees(copy_of, tmp_path):
    for model in (models := list(map(copy_of, EVERY_OUTPUT))):
        export_model(model, fused=True, gpu_arch=90, max_batch=64)
    scenario("fused", tmp_path, *models)


def test_several_gpus_and_arrays_that_stay_on_one(tmp_path):
    x = np.random.default_rng(0).random((3, 1_000))
    model = support.save(
        support.train(pa.table({"a": x[0], "b": x[1], "c": x[2], "y": x[0] > x[2]})), tmp_path / "m"
    )
    assert Card.read(model).schema.generated
    export_model(model, fused=True, gpu_arch=90, max_batch=32)
    scenario("several_and_resident", tmp_path, model)


def test_every_node_is_placed_on_cuda(copy_of, tmp_path):
    paper = support.train(
        support.orders("multiclass"), preset="paper", d_model=16, n_heads=2, epochs=1
    )
    for model in (models := [*map(copy_of, EVERY_OUTPUT), support.save(paper, tmp_path / "paper")]):
        export_model(model, precision="fp16")
    scenario("placement", tmp_path, *models)


@pytest.mark.no_gpu
def test_onnxruntime_gpu_with_no_cuda_prints_nothing_into_the_scores(models, orders_csv):
    environment = os.environ | {"PYTHONPATH": str(APART)}
    command = support.command_line("xf-score", models("binary"), orders_csv, "--out", "-")
    ended = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    assert "Passed over the cuda backend" in ended.stderr
    assert ended.stdout.startswith("prediction,")
    assert ended.stdout.count("\n") == 601
