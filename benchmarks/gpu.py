"""Each installed GPU backend beside torch and nvForest, at the default size, on synthetic rows."""

import importlib.util
import logging
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import numpy as np
import pyarrow as pa
import torch
from sklearn.ensemble import HistGradientBoostingClassifier

from benchmarks import synthetic
from benchmarks.harness import heading, row
from xf_export import export_model
from xf_runtime import ExcelFormerError, Predictor
from xf_runtime._backends.gpu.device import Device
from xf_runtime._backends.gpu.lanes import N_LANES
from xf_runtime._backends.onnx_runtime import has_cuda_build
from xf_runtime._backends.runner import Runner
from xf_runtime._base.arrays import Encoded
from xf_runtime._format.bundle import Bundle

_HOST_ROWS = 2**21
_TORCH_BATCHES = (2**12, 2**15)
_FOREST_ROWS = 2**18
_N_COMPARED = 2**12

Figures = tuple[float, float, np.ndarray]
"""Rows/s with the data resident, rows/s from the host, and probabilities for the first rows."""


def rate(call: Callable[[], object], n_items: int, wait: Callable[[], object] = int) -> float:
    """Items per second over at least a second, after a warm-up."""
    call()
    wait()
    n_calls, start = 0, time.perf_counter()
    while time.perf_counter() - start < 1:
        for _ in range(4):
            call()
        wait()
        n_calls += 4
    return n_calls * n_items / (time.perf_counter() - start)


def ours(model: synthetic.Model, rows: pa.Table, backend: str) -> Figures:
    export_model(
        model.folder, precision="fp16", trt=backend == "tensorrt", fused=backend == "fused"
    )
    with Predictor.load(model.folder, backend, "fp16") as predictor:
        from_host = rate(lambda: predictor.predict_proba(rows), len(rows))
        outputs = predictor.predict_proba(rows[:_N_COMPARED])[:, 1]
    runner = Runner(Bundle.read(model.folder, backend, "fp16"), backend, 1, 0)
    inner: Any = runner.backends[0]
    numbers = np.stack(rows.drop_columns("y")[: inner.chunk_rows].columns, 1, dtype=np.float32)
    if backend == "cuda":
        import onnxruntime

        binding = inner.session.io_binding()
        binding.bind_ortvalue_input(
            "numbers", onnxruntime.OrtValue.ortvalue_from_numpy(numbers, "cuda")
        )
        binding.bind_output("probabilities", "cuda")
        return (
            rate(lambda: inner.session.run_with_iobinding(binding), len(numbers)),
            from_host,
            outputs,
        )
    for _ in range(N_LANES):  # which leaves these rows in every lane's device memory
        inner.run(Encoded(numbers, np.empty((len(numbers), 0), np.int32)))
    with inner.lanes.borrow() as lane:
        resident = rate(
            lambda: lane.enqueue(len(numbers)), len(numbers), lambda: inner.lanes.wait(lane)
        )
    return resident, from_host, outputs


@torch.no_grad()
def with_torch(model: synthetic.Model, rows: pa.Table, compiled: bool) -> Figures:
    """From the host, torch is given rows that are already scaled, in pinned memory."""
    network: Any = synthetic.TorchModel(model.ensemble).cuda()
    network = torch.compile(network, dynamic=False) if compiled else network
    host = torch.from_numpy(model.positions(rows[: max(_TORCH_BATCHES)])).pin_memory()

    def figures(batch: torch.Tensor) -> Figures:
        resident = batch.cuda()
        return (
            rate(lambda: network(resident), len(batch), torch.cuda.synchronize),
            rate(lambda: network(batch.cuda(non_blocking=True)).cpu(), len(batch)),
            network(resident)[:_N_COMPARED, 0].float().cpu().numpy(),
        )

    with torch.autocast("cuda", torch.float16):
        return max((figures(host[:size]) for size in _TORCH_BATCHES), key=lambda found: found[0])


def with_nvforest(rows: pa.Table) -> tuple[float, float]:
    """Rows/s, resident and from the host, of 500 trees as deep as XGBoost's."""
    import cupy
    import nvforest

    x, y = np.stack(rows.drop_columns("y").columns, 1, dtype=np.float32), rows["y"].to_numpy()
    trees = HistGradientBoostingClassifier(
        learning_rate=0.05, max_iter=500, max_depth=6, max_leaf_nodes=None, early_stopping=False
    ).fit(x[:5_000], y[:5_000])
    forest = nvforest.load_from_sklearn(trees, device="gpu", precision="single")
    resident = cupy.asarray(x[:_FOREST_ROWS])
    forest, wait = forest.optimize(data=resident), cupy.cuda.Device().synchronize
    return (
        rate(lambda: forest.predict_proba(resident), len(resident), wait),
        rate(lambda: cupy.asnumpy(forest.predict_proba(x)), len(x)),
    )


def peak_operations() -> float:
    """The roofline: these backends read a row once, so only the tensor cores could limit them."""
    x = torch.randn(8192, 8192, device="cuda", dtype=torch.float16)
    return rate(lambda: x @ x, 2 * 8192**3, torch.cuda.synchronize)


def absences() -> dict[str, str]:
    def lacks(*modules: str) -> bool:
        return not any(map(importlib.util.find_spec, modules))

    no_torch = "" if torch.cuda.is_available() else "torch is a CPU build"
    return {
        "fused": "triton is not installed" * lacks("triton"),
        "tensorrt": "TensorRT is not installed" * lacks("tensorrt", "tensorrt_rtx"),
        "cuda": "onnxruntime-gpu is not installed" * (not has_cuda_build()),
        "eager torch": no_torch,
        "torch.compile": no_torch or "triton is not installed" * lacks("triton"),
        "nvForest": "nvforest is not installed" if lacks("nvforest") else "",
    }


@click.command(help=__doc__)
@click.option("--features", default=28, show_default=True)
def main(features: int) -> None:
    try:
        device = Device(0, extra="cubin")
    except ExcelFormerError as error:
        raise click.ClickException(f"Nothing was timed. {error}") from error
    device.close()
    has_torch = torch.cuda.is_available()
    rows, peak = synthetic.table(_HOST_ROWS, features), peak_operations() if has_torch else 0
    with tempfile.TemporaryDirectory() as folder:
        where, training = "cuda" if has_torch else "cpu", rows[: synthetic.TYPICAL_ROWS]
        synthetic.model(Path(folder), training, "default", 0.1, where)  # a warm-up
        start, epochs = time.perf_counter(), 5
        model = synthetic.model(Path(folder), training, "default", epochs, where)
        n_trained = epochs * sum(len(member.split[0]) for member in model.ensemble.members)
        training_rate = n_trained / (time.perf_counter() - start)
        expected = Predictor.load(folder, "cpu").predict_proba(rows[:_N_COMPARED])[:, 1]

        print(f"{device.name}, {features} features, fp16, in rows/s")
        heading("Backend", "Resident", "From the host", "Share of the roofline", "Largest error")
        n_failed = 0
        for name, absence in absences().items():
            if absence:
                row([name, f"skipped: {absence}", "", "", ""])
                continue
            try:
                if name == "nvForest":
                    row([name, *(f"{own:,.0f}" for own in with_nvforest(rows)), "", ""])
                    continue
                resident, from_host, outputs = (
                    with_torch(model, rows, name == "torch.compile")
                    if "torch" in name
                    else ours(model, rows, name)
                )
            except Exception as error:  # one backend's failure must not cost the others' figures
                logging.exception("%s failed", name)
                row([name, f"FAILED: {type(error).__name__}", "", "", ""])
                n_failed += 1
                continue
            share = f"{resident * model.operations_per_row / peak:.1%}" if peak else ""
            row(
                [
                    name,
                    f"{resident:,.0f}",
                    f"{from_host:,.0f}",
                    share,
                    f"{abs(outputs - expected).max():.1e}",
                ]
            )
        row([f"training on {where}", f"{training_rate:,.0f}", "", "", ""])
    sys.exit(bool(n_failed))


if __name__ == "__main__":
    main()
