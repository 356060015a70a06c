"""Scoring speed on the CPU, beside eager torch, a stock export, OpenVINO and boosted trees.

Ours is timed from raw Arrow rows through `Predictor`. Each peer is given ready-made arrays, and its
own best batch size.
"""

import logging
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import catboost
import click
import numpy as np
import onnx
import onnxruntime
import openvino
import pyarrow.parquet as pq
import torch
import xgboost
from threadpoolctl import threadpool_limits

from benchmarks import synthetic
from benchmarks.harness import Result, best_rates, heading, remembered, row, work_option
from xf_export import export_model
from xf_runtime import Predictor
from xf_runtime._backends.onnx_runtime import cpu_session
from xf_runtime._threads import for_each

_BATCH_SIZES = (16, 64, 256, 1024)
_OPERATIONS_PER_TIMING = {"default": 1e10, "paper": 2e10}
_N_ROUNDS = 12
_N_TREES = 500
PEERS = ("eager torch", "stock export", "OpenVINO fp32", "OpenVINO bf16", "XGBoost", "CatBoost")
OURS = ("ours fp32", "ours int8")

Score = Callable[[np.ndarray], Any]


def network_peers(model: synthetic.Model, positions: np.ndarray, threads: int) -> dict[str, Score]:
    network, path = synthetic.TorchModel(model.ensemble).eval(), model.folder / "stock.onnx"
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        example, shapes = (torch.from_numpy(positions[:8]),), [{0: torch.export.Dim.DYNAMIC}]
        torch.onnx.export(network, example, path, dynamic_shapes=shapes, verbose=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Threads left spinning would slow the next peer.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(path, options)
    peers: dict[str, Score] = {
        "eager torch": torch.no_grad()(lambda x: network(torch.from_numpy(x)).numpy()),
        "stock export": lambda x: session.run(None, {"positions": x})[0],
    }
    core = openvino.Core()
    has_bf16 = "BF16" in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    for name, hint in [("fp32", "f32"), *[("bf16", "bf16")] * has_bf16]:
        config = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": hint}
        compiled = core.compile_model(path, "CPU", config | {"ENABLE_CPU_PINNING": False})
        peers[f"OpenVINO {name}"] = lambda x, compiled=compiled: compiled(x)[0]
    return peers


def in_batches(score: Score, x: np.ndarray, size: int) -> None:
    for start in range(0, len(x), size):
        score(x[start : start + size])


def product_rate(threads: int) -> float:
    """Operations per second in fp32 matrix products, with each thread working on its own.

    The faster of two libraries counts: on some CPUs one of them reaches half the other's rate.
    """
    x, n_products = np.random.default_rng(0).standard_normal((512, 512), np.float32), 32 * threads
    graph = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 18]>'
        "product (float[512, 512] x) => (float[512, 512] y) { y = MatMul(x, weights) }"
    )
    graph.graph.initializer.append(onnx.numpy_helper.from_array(x, "weights"))
    session = cpu_session(graph.SerializeToString())
    products = {"numpy": lambda _: x @ x, "onnxruntime": lambda _: session.run(None, {"x": x})}
    work = {
        name: (partial(for_each, product, range(n_products), threads), n_products * 2 * len(x) ** 3)
        for name, product in products.items()
    }
    with threadpool_limits(1):
        return max(best_rates(work, _N_ROUNDS).values())


def measure(folder: Path, preset: str, n_features: int, threads: int) -> Result:
    torch.set_num_threads(threads)
    training = synthetic.table(2_000 if preset == "default" else 160, n_features)
    model = synthetic.model(folder, training, preset)
    pq.write_table(training, folder / "rows.parquet")
    export_model(folder, precision="int8", data=folder / "rows.parquet")
    n_rows = 256 * -(-int(_OPERATIONS_PER_TIMING[preset] / model.operations_per_row) // 256)
    rows = synthetic.table(n_rows, n_features, seed=1)
    positions, expected = (
        model.positions(rows),
        Predictor.load(folder, "cpu").predict_proba(rows[:16]),
    )

    calls: dict[str, Callable[[], object]] = {}
    for name, score in network_peers(model, positions, threads).items():
        np.testing.assert_allclose(score(positions[:16]), expected[:, 1:], atol=0.02)
        sample = positions[: max(n_rows // 8, 256)]
        sizes = {
            n: (partial(in_batches, score, sample, n), len(sample))
            for n in _BATCH_SIZES
            if n <= len(sample)
        }
        rates = best_rates(sizes, rounds=4)
        calls[name] = partial(in_batches, score, positions, max(rates, key=rates.__getitem__))
    for name, precision, n_threads in (
        *((n, n[-4:], threads) for n in OURS),
        ("one thread", "fp32", 1),
    ):
        calls[name] = partial(
            Predictor.load(folder, "cpu", precision, n_threads).predict_proba, rows
        )
    if preset == "default":
        lessons = synthetic.table(5_000, n_features)
        x, y = model.positions(lessons), lessons["y"].to_numpy()
        trees = {
            "XGBoost": xgboost.XGBClassifier(
                n_estimators=_N_TREES, learning_rate=0.05, n_jobs=threads
            ),
            "CatBoost": catboost.CatBoostClassifier(
                _N_TREES,
                border_count=32,
                thread_count=threads,
                verbose=0,
                allow_writing_files=False,
            ),
        }
        calls["XGBoost"] = partial(trees["XGBoost"].fit(x, y).predict_proba, positions)
        calls["CatBoost"] = partial(
            trees["CatBoost"].fit(x, y).predict_proba, positions, thread_count=threads
        )
    result = best_rates({name: (call, n_rows) for name, call in calls.items()}, _N_ROUNDS)
    result["share"] = result["ours fp32"] * model.operations_per_row / product_rate(threads)
    return result | {"members": len(model.ensemble.members)}


@click.command(help=__doc__)
@click.option("--threads", default=2, show_default=True)
@work_option
def main(threads: int, work: Path) -> None:
    one, many = product_rate(1), product_rate(threads)
    print(f"Matrix products: {many / 1e9:.0f} GFLOP/s, {many / one:.2f} times one thread.")
    ratios = (
        "fp32 / stock",
        "int8 / stock",
        "fp32 / eager",
        f"{threads} threads / 1",
        "Share of peak",
    )
    heading("Size", "Features", *PEERS, *OURS, *ratios)
    for preset in ("default", "paper"):
        for n_features in (8, 28, 54):
            folder = work / "speed" / f"{preset}-{n_features}-{threads}"
            found = remembered(
                folder / "result.json", partial(measure, folder, preset, n_features, threads)
            )
            rates = (f"{found[name]:,.0f}" if name in found else "" for name in (*PEERS, *OURS))
            pairs = [(name, "stock export") for name in OURS]
            pairs += [("ours fp32", "eager torch"), ("ours fp32", "one thread")]
            size = f"{preset} x {found['members']}" if found["members"] > 1 else preset
            row(
                [
                    size,
                    n_features,
                    *rates,
                    *(f"{found[a] / found[b]:.2f}" for a, b in pairs),
                    f"{found['share']:.0%}",
                ]
            )


if __name__ == "__main__":
    main()
