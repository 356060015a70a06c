"""Scoring speed on one core: the native kernel beside onnxruntime and boosted trees.

Ours is timed from raw Arrow rows through `Predictor`, with the models that the presets choose for a
table of typical length. The trees are given ready-made arrays.
"""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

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
from xf_runtime._format.card import Card
from xf_trainer import ExcelFormerClassifier

_FEATURES, _WIDE = (8, 28, 54), 200
_USUAL: dict[str, dict[str, Any]] = {"default": {}, "student": {"distill": True}}
_MODELS = dict.fromkeys(_FEATURES, _USUAL) | {
    28: _USUAL | {"best": {"preset": "best"}},
    _WIDE: {"default": {}, "unscreened": {"max_features": _WIDE}},
}
_N_ROUNDS = 9
_N_TREES = 500
_N_ROWS, _ONNX_ROWS, _PAPER_ROWS = 40_000, 4_000, 100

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


def trees(rows: pa.Table) -> Work:
    training = synthetic.table(5_000, rows.num_columns - 1)
    x, y, new = synthetic.matrix(training), training["y"].to_numpy(), synthetic.matrix(rows)
    xgb = xgboost.XGBClassifier(n_estimators=_N_TREES, learning_rate=0.05, n_jobs=1).fit(x, y)
    cat = catboost.CatBoostClassifier(
        _N_TREES, border_count=32, verbose=0, allow_writing_files=False
    ).fit(x, y)
    return {
        "XGBoost": (partial(xgb.predict_proba, new), len(new)),
        "CatBoost": (partial(cat.predict_proba, new, thread_count=1), len(new)),
    }


def scoring(folder: Path, rows: pa.Table, variant: str = "", **options: Any) -> tuple:
    with patch.dict(os.environ, {library.VARIANT_VARIABLE: variant}):
        predictor = Predictor.load(folder, **{"threads": 1} | options)
    return partial(predictor.predict_proba, rows), len(rows)


def variants() -> list[library.Variant]:
    """The one that is chosen by default, and AVX2 if that is another."""
    first, *others = library.variants()
    return [first, *(variant for variant in others if variant.name == "avx2")]


def measure(folder: Path, n_features: int) -> Result:
    training, rows = (synthetic.table(synthetic.TYPICAL_ROWS, n_features, seed=s) for s in (0, 1))
    rows = pa.concat_tables([rows] * (_N_ROWS // len(rows))).combine_chunks()
    work, models = products() | trees(rows), {}
    for name, settings in _MODELS[n_features].items():
        fitted = ExcelFormerClassifier(epochs=1, **settings)
        fitted.fit(training.drop_columns("y"), training["y"].to_numpy())
        fitted.save(own := folder / name, overwrite=True)
        card = Card.read(own)
        models[name] = {
            "members": card.architecture.n_members,
            "features": len(card.schema.features),
            "operations": synthetic.operations_per_row(
                card.architecture, len(card.schema.features)
            ),
        }
        work[f"{name} cpu"] = scoring(own, rows[:_ONNX_ROWS], backend="cpu")
        work[f"{name} two threads"] = scoring(own, pa.concat_tables([rows] * 2), threads=2)
        for variant in variants():
            for precision in variant.precisions:
                options = {} if precision == "fp32" else {"precision": precision}
                work[f"{name} {variant.name} {precision}"] = scoring(
                    own, rows, variant.name, **options
                )
    with threadpool_limits(1):
        rates = best_rates(work, _N_ROUNDS)
    return rates | {"peak": max(rates["numpy"], rates["onnxruntime"]), "models": models}


def measure_kinds(folder: Path, n_features: int) -> Result:
    """Time `default` with one target, with 14, and with one target and a long vector."""
    rows = synthetic.table(synthetic.TYPICAL_ROWS, n_features)
    x, y, random = rows.drop_columns("y"), rows["y"].to_numpy(), np.random.default_rng(0)
    cells = random.standard_normal(len(rows) * 768, np.float32)
    problems = {
        "one target": (x, y),
        "14 targets": (x, (y[:, None] > 0) ^ (random.random((len(y), 14)) < 0.1)),
        "with a vector of 768": (
            x.append_column("v", pa.FixedSizeListArray.from_arrays(cells, 768)),
            y,
        ),
    }
    work = {}
    for name, (features, targets) in problems.items():
        ExcelFormerClassifier(epochs=1).fit(features, targets).save(folder / name, overwrite=True)
        work[name] = scoring(folder / name, features)
    with threadpool_limits(1):
        return best_rates(work, _N_ROUNDS)


def measure_paper(folder: Path, n_features: int) -> Result:
    training = synthetic.table(160, n_features)
    synthetic.model(folder, training, "paper")
    pq.write_table(training, folder / "rows.parquet")
    export_model(folder, precision="int8", data=folder / "rows.parquet")
    rows = training[:_PAPER_ROWS]
    work = {p: scoring(folder, rows, backend="cpu", precision=p) for p in ("fp32", "int8")}
    return best_rates(work, _N_ROUNDS)


@click.command(help=__doc__)
@work_option
def main(work: Path) -> None:
    def results(take: Callable[[Path, int], Result], widths: tuple[int, ...]) -> dict[int, Result]:
        folders = {n: work / "speed" / f"{take.__name__}-{n}" for n in widths}
        return {n: remembered(f / "result.json", partial(take, f, n)) for n, f in folders.items()}

    by_width = results(measure, (*_FEATURES, _WIDE))
    lines = [(name, n, found) for n, found in by_width.items() for name in found["models"]]
    lines.sort(key=lambda line: line[0] == "student")
    print(f"Matrix products: {max(f['peak'] for f in by_width.values()) / 1e9:.0f} GFLOP/s.")

    natives, peers = [f"{variant.name} fp32" for variant in variants()], ("XGBoost", "CatBoost")
    heading("Model", "Columns", "Features", "Networks", "cpu", *natives, *peers)
    for name, n, found in lines:
        rates = [found[f"{name} {way}"] for way in ("cpu", *natives)] + [found[p] for p in peers]
        model = found["models"][name]
        row([name, n, model["features"], model["members"], *(f"{rate:,.0f}" for rate in rates)])

    pairs = [(way, peer) for peer in peers for way in natives]
    pairs += [(f"{v.name} {p}", f"{v.name} fp32") for v in variants() for p in v.precisions[1:]]
    pairs += [("two threads", natives[0])]
    heading("Model", "Columns", *map(" / ".join, pairs), "Share of peak")
    for name, n, found in lines:
        own = {key.removeprefix(f"{name} "): rate for key, rate in found.items()}
        share = own[natives[0]] * found["models"][name]["operations"] / found["peak"]
        row([name, n, *(f"{own[a] / own[b]:.2f}" for a, b in pairs), f"{share:.0%}"])

    (kinds,) = results(measure_kinds, (20,)).values()
    heading("`default`, on 20 columns", "Rows/s")
    for name, rate in kinds.items():
        row([name, f"{rate:,.0f}"])

    heading("Model", "Columns", "cpu", "cpu, int8")
    for n, found in results(measure_paper, _FEATURES).items():
        row(["paper", n, f"{found['fp32']:,.0f}", f"{found['int8']:,.0f}"])


if __name__ == "__main__":
    main()
