"""The GPU backends with no GPU: their refusals, and their calls against `fake_gpu`."""

import gc
import pickle
import re
import shutil
from contextlib import nullcontext
from dataclasses import replace
from unittest.mock import Mock, create_autospec

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

from tests import support
from tests.runtime.backends.fake_gpu import FakeGpu
from tests.support import refusal, succeed
from xf_export import export_model
from xf_export._architectures.folding import read_checkpoint
from xf_export._engines.fused import pack_fused
from xf_runtime import BackendError, ModelError, Predictor
from xf_runtime._backends import onnx_runtime
from xf_runtime._backends.gpu.dlpack import DeviceMatrix
from xf_runtime._format.engine_file import EngineFile
from xf_runtime._format.graph_file import GraphFile
from xf_runtime._tables import batch

trt = pytest.importorskip("tensorrt_rtx")
pytestmark = pytest.mark.no_gpu
BACKENDS = ("fused", "tensorrt")


@pytest.fixture(scope="module")
def built(models, tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    export_model(models("binary"), trt=True, fused=True, gpu_arch=90, max_batch=100, out=folder)
    return folder


@pytest.fixture
def own(built, tmp_path):
    return shutil.copytree(built, tmp_path / "own")


@pytest.fixture
def gpu(built, monkeypatch):
    fake = FakeGpu(monkeypatch, GraphFile.read(built))

    def make_context():
        context, addresses, shapes = create_autospec(trt.IExecutionContext, instance=True), {}, {}
        context.set_tensor_address = lambda name, address: not addresses.update({name: address})
        context.set_input_shape = lambda name, shape: not shapes.update({name: shape})

        def execute(stream):
            (n_rows,) = {shapes[name][0] for name in ("numbers", "codes")}
            places = (addresses[name] for name in ("numbers", "codes", "probabilities"))
            fake.queue(stream, fake.compute, n_rows, *places)
            return fake.failing != "execute_async_v3"

        context.execute_async_v3.side_effect = execute
        return context

    engine, runtime = create_autospec(trt.ICudaEngine, instance=True), create_autospec(trt.Runtime)
    engine.create_execution_context.side_effect = make_context
    runtime.return_value.deserialize_cuda_engine.return_value = engine
    monkeypatch.setattr(trt, "Runtime", runtime)
    yield fake
    gc.collect()
    assert fake.leaks == []


@pytest.mark.parametrize("backend", ["cuda", *BACKENDS])
def test_a_gpu_that_is_asked_for_and_absent(built, orders_csv, tmp_path, backend):
    out = tmp_path / "scores.csv"
    assert "GPU" in refusal("xf-score", built, orders_csv, "--out", out, "--backend", backend)
    assert not out.exists()


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_cuda_never_falls_back_to_the_cpu(built, monkeypatch):
    monkeypatch.setattr(onnx_runtime, "has_cuda_build", lambda: True)
    with pytest.raises(BackendError, match="cannot use GPU 0"):
        Predictor.load(built, backend="cuda")


def test_auto_says_what_it_passed_over(built, orders_csv):
    stderr = succeed("xf-score", built, orders_csv, "--out", "-").stderr
    assert "on native, fp32" in stderr
    for backend in BACKENDS:
        assert f"Passed over the {backend} backend: No NVIDIA GPU" in stderr


@pytest.mark.parametrize("backend", BACKENDS)
def test_chunks_from_many_threads_come_back_in_order(built, gpu, backend, monkeypatch):
    monkeypatch.setattr(batch, "CELLS_PER_BATCH", 1)
    table = pa.concat_tables([support.dirty_orders(333)] * 4)
    with Predictor.load(built, backend=backend, threads=4) as predictor:
        n_allocations = gpu.calls["cuMemAlloc"]
        found = predictor.predict_proba(table)
        assert gpu.calls["cuMemAlloc"] == n_allocations
    assert gpu.leaks == []
    np.testing.assert_allclose(
        found, Predictor.load(built, backend="cpu").predict_proba(table), atol=1e-6
    )


def test_the_kernel_is_pointed_at_each_of_its_buffers_of_weights(built, gpu):
    buffers = pack_fused(read_checkpoint(built)).buffers.values()
    with Predictor.load(built, backend="fused"):
        for address, buffer in zip(gpu.weight_addresses, buffers, strict=True):
            assert (address - gpu.weight_addresses[0]) % 16 == 0  # as the kernel was compiled for
            assert gpu.read(address, buffer.nbytes) == buffer.tobytes()


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_pickle_carries_the_engine(built, gpu, backend):
    with Predictor.load(built, backend) as first, pickle.loads(pickle.dumps(first)) as second:
        assert second.backend == backend
        assert second.score(support.orders()).equals(first.score(support.orders()))


def test_auto_takes_the_kernel_and_launches_a_block_for_64_rows(built, gpu):
    with Predictor.load(built) as predictor:
        predictor.predict(support.orders(n_rows=65))
        assert (predictor.backend, predictor.report()["precision"]) == ("fused", "fp16")
    shared_bytes = EngineFile.read(built, "fused").record.launch.shared_bytes
    assert gpu.launches[-1] == (65, 2, 1, 1, 128, 1, 1, shared_bytes)
    with Predictor.load(built, precision="fp32") as predictor:
        assert predictor.backend == "tensorrt"


@pytest.mark.parametrize(
    ("backend", "call"),
    [
        ("fused", "cuModuleLoadData"),
        ("fused", "cuMemAlloc"),
        ("fused", "cuLaunchKernel"),
        ("tensorrt", "cuStreamCreate"),
        ("tensorrt", "cuMemcpyDtoHAsync"),
        ("tensorrt", "execute_async_v3"),
    ],
)
def test_a_failed_call_is_an_error_and_leaks_nothing(built, gpu, backend, call):
    gpu.failing = call
    with pytest.raises(BackendError, match=f"{call} failed|could not run the engine"):
        Predictor.load(built, backend=backend)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_lack_of_gpu_memory_is_named(built, gpu, orders_csv, backend):
    gpu.failing = "cuMemAlloc"
    result = support.invoke("xf-score", built, orders_csv, "--out", "-", "--backend", backend)
    assert result.exit_code == 1
    assert re.search("The GPU is out of memory.*--max-batch", result.stderr)


def test_a_tensor_on_a_second_gpu_is_shared_with_that_gpu_current(monkeypatch):
    """A stand-in for torch's own rule, which its source gives."""
    current = []

    class OnSecondGpu(torch.Tensor):
        def __dlpack_device__(self):
            return 2, 1

        def __dlpack__(self):
            if current != [1]:
                raise BufferError("Can't export tensors on a different CUDA device index.")
            return np.zeros((3, 2), np.float32).__dlpack__()

    monkeypatch.setattr(torch.cuda, "device", lambda index: nullcontext(current.append(index)))
    assert DeviceMatrix.of(OnSecondGpu(), "the table").n_rows == 3


@pytest.mark.parametrize(
    ("backend", "change", "message"),
    [
        ("fused", {"gpu_arch": 80}, "built for another GPU, sm_80"),
        ("tensorrt", {"gpu": "A100"}, "built for another GPU, A100"),
        ("tensorrt", {"library_version": "0.1"}, "version 0.1"),
        ("tensorrt", {"graph_sha256": "0"}, "built from another graph"),
    ],
)
def test_an_engine_that_belongs_elsewhere(own, gpu, orders_csv, backend, change, message):
    engine = EngineFile.read(own, backend)
    replace(engine, record=replace(engine.record, **change)).write(own)
    assert message in refusal("xf-score", own, orders_csv, "--out", "-", "--backend", backend)


def test_a_device_that_is_not_there(built, gpu):
    with pytest.raises(BackendError, match="no GPU 1: this machine has 1"):
        Predictor.load(built, backend="fused", device_index=1)


@pytest.mark.parametrize("pattern", ["fused-*.cubin", "fused-*.weights", "fused.json"])
def test_a_damaged_engine(own, pattern):
    (path,) = own.glob(f"engines/{pattern}")
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(ModelError, match=r"is damaged.*xf-export --fused"):
        Predictor.load(own, backend="fused")


@pytest.mark.parametrize(
    "error", [TypeError("factory function returned nullptr"), OSError("libnvinfer.so")]
)
def test_a_library_that_cannot_start_is_passed_over(built, gpu, monkeypatch, error):
    monkeypatch.setattr(trt, "Runtime", Mock(side_effect=error))
    assert Predictor.load(built, precision="fp32").backend == "native"
    with pytest.raises(BackendError, match=r"could not start.*--doctor"):
        Predictor.load(built, "tensorrt")


def test_a_builder_that_cannot_start_is_an_error(model, monkeypatch):
    monkeypatch.setattr(
        trt, "Builder", Mock(side_effect=TypeError("factory function returned nullptr"))
    )
    assert "could not start" in refusal("xf-export", model, "--trt")


def test_a_job_reads_and_writes_beside_the_gpu_in_order(built, gpu, monkeypatch, tmp_path):
    monkeypatch.setattr(batch, "CELLS_PER_BATCH", 1)
    pq.write_table(table := support.dirty_orders(12_000), tmp_path / "rows.parquet")
    succeed(
        "xf-score",
        built,
        tmp_path / "rows.parquet",
        "--out",
        tmp_path / "out.parquet",
        "--keep",
        "id",
        "--threads",
        3,
    )
    found, expected = (
        pq.read_table(tmp_path / "out.parquet"),
        Predictor.load(built, "cpu").predict_proba(table),
    )
    assert gpu.launches
    assert found["id"].equals(table["id"])
    np.testing.assert_allclose(found["probability_yes"], expected[:, 1], atol=1e-6)


@pytest.mark.parametrize("given", ["0,0", "-1", "first", ""])
def test_devices_that_make_no_sense(built, orders_csv, given):
    assert "such as 0,1" in refusal(
        "xf-score", built, orders_csv, "--out", "-", "--device-index", given
    )


def test_a_second_gpu_that_is_not_there_frees_the_first(built, gpu):
    with pytest.raises(BackendError, match="no GPU 1"):
        Predictor.load(built, "fused", device_index=[0, 1])
    assert gpu.leaks == []
