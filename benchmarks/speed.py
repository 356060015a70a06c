"""Scoring speed on one core: the native kernel beside onnxruntime and boosted trees.

Ours is timed from raw Arrow rows through `Predictor`. The trees are given ready-made arrays.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import catboost
import click
import numpy as np
import onnx
import pyarrow as pa
import pyarrow.parquet as pq
import xgboost
from threadpoolctl import threadpool_limits

from benchmarks import synthetic
from benchmarks.harness import Result, best_rates, heading, remembered, row, work_option
from xf_export import export_model
from xf_runtime import Predictor
from xf_runtime._backends.native import library
from xf_runtime._backends.onnx_runtime import cpu_session

_FEATURES = (8, 28, 54)
_OPERATIONS_PER_TIMING = 2e10  # in the kernel. onnxruntime, which is slower, gets a quarter.
_N_ROUNDS = 15
_N_TREES = 500
_TREE_ROWS = 50_000

Work = dict[str, tuple[Callable[[], object], int]]


def products() -> Work:
    """fp32 matrix products in two libraries: on some CPUs one reaches half the other's rate."""
    x, n_products = np.random.default_rng(0).standard_normal((512, 512), np.float32), 32
    graph = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 18]>'
        "product (float[512, 512] x) => (float[512, 512] y) { y = MatMul(x, weights) }"
    )
    graph.graph.initializer.append(onnx.numpy_helper.from_array(x, "weights"))
    session, n_operations = cpu_session(graph.SerializeToString()), n_products * 2 * len(x) ** 3

    def repeat(product: Callable[[], object]) -> None:
        for _ in range(n_products):
            product()

    return {
        "numpy": (partial(repeat, lambda: x @ x), n_operations),
        "onnxruntime": (partial(repeat, lambda: session.run(None, {"x": x})), n_operations),
    }


def trees(model: synthetic.Model, n_features: int) -> Work:
    training = synthetic.table(5_000, n_features)
    x, y = model.positions(training), training["y"].to_numpy()
    rows = model.positions(synthetic.table(_TREE_ROWS, n_features, seed=1))
    xgb = xgboost.XGBClassifier(n_estimators=_N_TREES, learning_rate=0.05, n_jobs=1).fit(x, y)
    cat = catboost.CatBoostClassifier(
        _N_TREES, border_count=32, verbose=0, allow_writing_files=False
    ).fit(x, y)
    return {
        "XGBoost": (partial(xgb.predict_proba, rows), len(rows)),
        "CatBoost": (partial(cat.predict_proba, rows, thread_count=1), len(rows)),
    }


def scoring(folder: Path, rows: pa.Table, backend: str, precision: str, threads: int = 1) -> tuple:
    predictor = Predictor.load(folder, backend, precision, threads)
    return partial(predictor.predict_proba, rows), len(rows)


def measure(folder: Path, size: str, n_features: int) -> Result:
    training = synthetic.table(160 if size == "paper" else 2_000, n_features)
    model = synthetic.model(folder, training, size)
    n_rows = int(_OPERATIONS_PER_TIMING / model.operations_per_row)
    rows = synthetic.table(n_rows, n_features, seed=1)
    work = products() | {"cpu": scoring(folder, rows[: n_rows // 4], "cpu", "fp32")}
    if size == "paper":
        pq.write_table(training, folder / "rows.parquet")
        export_model(folder, precision="int8", data=folder / "rows.parquet")
        work["int8"] = scoring(folder, rows[: n_rows // 4], "cpu", "int8")
    else:
        for precision in library.choose_variant("fp32").precisions:
            work[precision] = scoring(folder, rows, "native", precision)
        twice = pa.concat_tables([rows] * 2)
        work["two threads"] = scoring(folder, twice, "native", "fp32", threads=2)
        work |= trees(model, n_features)
    with threadpool_limits(1):
        rates = best_rates(work, _N_ROUNDS)
    peak = max(rates.pop("numpy"), rates.pop("onnxruntime"))
    return rates | {"peak": peak, "operations": model.operations_per_row}


@click.command(help=__doc__)
@work_option
def main(work: Path) -> None:
    variant, results = library.choose_variant("fp32"), {}
    for size in ("default", "student", "paper"):
        for n_features in _FEATURES:
            folder = work / "speed" / f"{size}-{n_features}-{variant.name}"
            take = partial(measure, folder, size, n_features)
            results[size, n_features] = remembered(folder / "result.json", take)
    peak = max(found["peak"] for found in results.values())
    print(f"Instructions: {variant.name}. Matrix products: {peak / 1e9:.0f} GFLOP/s.")
    ours = {key: found for key, found in results.items() if key[0] != "paper"}

    names = ("cpu", *variant.precisions, "XGBoost", "CatBoost")
    heading("Model", "Features", *names)
    for key, found in ours.items():
        row([*key, *(f"{found[name]:,.0f}" for name in names)])

    pairs = [(precision, "cpu") for precision in variant.precisions]
    pairs += [("fp32", "XGBoost"), ("fp32", "CatBoost"), ("two threads", "fp32")]
    heading("Model", "Features", *map(" / ".join, pairs), "Share of peak")
    for key, found in ours.items():
        share = found["fp32"] * found["operations"] / found["peak"]
        row([*key, *(f"{found[a] / found[b]:.2f}" for a, b in pairs), f"{share:.0%}"])

    heading("Model", "Features", "cpu", "cpu, int8")
    for n_features in _FEATURES:
        found = results["paper", n_features]
        row(["paper", n_features, f"{found['cpu']:,.0f}", f"{found['int8']:,.0f}"])


if __name__ == "__main__":
    main()
