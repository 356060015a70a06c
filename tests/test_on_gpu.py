"""The real thing. `make gpu-check` runs these on whichever backends are installed."""

import importlib.util
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest
import torch

from tests import support
from tests.trainer import large
from xf_export import export_model
from xf_runtime import Predictor
from xf_runtime._backends.onnx_runtime import has_cuda_build
from xf_runtime._format.card import Card
from xf_trainer._cluster import Team
from xf_trainer._fitting.torch_step import TorchStepper

pytestmark = pytest.mark.gpu
needs_cuda_torch = pytest.mark.skipif(not torch.cuda.is_available(), reason="torch is a CPU build")


def installed(*modules):
    return any(importlib.util.find_spec(module) for module in modules)


@pytest.mark.parametrize("task", [*support.TASKS, *support.JOBS])
@pytest.mark.parametrize(
    ("backend", "precision"),
    [
        ("fused", "fp16"),
        ("tensorrt", "fp32"),
        ("tensorrt", "fp16"),
        ("cuda", "fp32"),
        ("cuda", "fp16"),
    ],
)
def test_a_backend_agrees_with_the_cpu(copy_of, task, backend, precision):
    if not {
        "fused": installed("triton"),
        "tensorrt": installed("tensorrt", "tensorrt_rtx"),
        "cuda": has_cuda_build(),
    }[backend]:
        pytest.skip(f"the {backend} backend's library is not installed")
    folder, table = copy_of(task), support.with_extras(support.dirty_orders(5_000))
    engine = {"fused": {"fused": True}, "tensorrt": {"trt": True}}.get(backend)
    export_model(folder, precision=precision, **(engine | {"max_batch": 1_024} if engine else {}))
    expected = support.outputs(Predictor.load(folder, backend="cpu"), table)
    tolerance, kind = {"fp32": 1e-4, "fp16": 1e-2}[precision], Card.read(folder).outputs
    with Predictor.load(folder, backend, precision) as predictor, ThreadPoolExecutor(4) as pool:
        assert predictor.backend == backend
        for found in pool.map(
            lambda n: support.outputs(predictor, table[:n]), (1, 7, 1_025, 5_000)
        ):
            assert kind.error(found, expected[: len(found)]) <= tolerance


@needs_cuda_torch
@pytest.mark.parametrize("task", support.TASKS)
@pytest.mark.parametrize("mix", ["hidden", "swap"])
def test_training_learns_and_no_step_waits_for_the_gpu(task, mix, monkeypatch):
    step = TorchStepper.take_steps

    def guarded(*arguments):
        torch.cuda.set_sync_debug_mode("error")
        try:
            return step(*arguments)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(TorchStepper, "take_steps", staticmethod(guarded))
    trained = support.train(support.orders(task), device="cuda", mix=mix, members=3)
    facts = trained.graph.card.training
    assert facts["device"] == "cuda"
    assert facts["metrics"]["r2" if task == "regression" else "accuracy"] > 0.7


@needs_cuda_torch
def test_tf32_in_training_does_not_fail_the_export(monkeypatch):
    monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", True)
    trained = support.trained_for("claims", device="cuda", n_layers=2)
    assert support.predictor_of(trained).predict(support.with_extras(support.orders())).min() > 0


@needs_cuda_torch
@pytest.mark.parametrize("backend", ["fused", "cuda"])
def test_arrays_stay_on_the_gpu(backend, tmp_path):
    if not (has_cuda_build() if backend == "cuda" else installed("triton")):
        pytest.skip(f"the {backend} backend's library is not installed")
    x = np.random.default_rng(0).random((5_000, 3), np.float32)
    support.save(
        support.train(pa.table({"a": x[:, 0], "b": x[:, 1], "c": x[:, 2], "y": x[:, 0] > x[:, 2]})),
        tmp_path,
    )
    export_model(tmp_path, **{"fused": True, "max_batch": 1_024} if backend == "fused" else {})
    out = torch.zeros(len(x), 2, device="cuda")
    Predictor.load(tmp_path, backend, device_index="all").predict_into(
        torch.from_numpy(x).cuda(), out
    )
    np.testing.assert_allclose(
        out.cpu(), Predictor.load(tmp_path, "cpu").predict_proba(x), atol=1e-2
    )


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_two_gpus_train_one_network_through_nccl(tmp_path):
    folder = large.machine(tmp_path / "machine", large.sales(), epochs=12)
    (status,), (message,) = large.run([folder], 2, device="cuda")
    assert status == 0, message
    assert Card.read(folder / "model").training["device"] == "cuda"
    assert large.error_of(folder / "model") < 0.35


@needs_cuda_torch
def test_a_team_averages_its_weights_through_nccl():
    torch.distributed.init_process_group(
        "nccl", store=torch.distributed.HashStore(), rank=0, world_size=1
    )
    weights = [torch.ones(3, 2, device="cuda"), torch.full((4,), 3.0, device="cuda")]
    try:  # with one GPU, a team of two whose other member adds nothing
        Team(0, 2, weights=torch.distributed.group.WORLD).average(weights)
    finally:
        torch.distributed.destroy_process_group()
    assert [weight.unique().tolist() for weight in weights] == [[0.5], [1.5]]
