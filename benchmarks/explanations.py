"""How near sampled explanations come to converged ones, and their rate beside CatBoost's.

A TABLE is one of the paper's or of TabArena's, or the number of columns of a synthetic one.
"""

from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd

from benchmarks import catboost_peer
from benchmarks.arena import arena_tables
from benchmarks.harness import best_rates, data_argument, heading, row, work_option
from benchmarks.tables import manifest, tables
from xf_runtime import Predictor
from xf_trainer import ExcelFormerClassifier, ExcelFormerRegressor

_CONVERGED = 32
_WAYS: dict[str, dict[str, Any]] = {"--explain": {}, "--reasons 1": {"reasons": 1}}
_N_TIMED = 200


def read(data: Path, name: str) -> tuple[pd.DataFrame, pd.Series, pd.DataFrame]:
    """Return the training rows, their targets, and other rows to explain."""
    if name.isdecimal():
        x = pd.DataFrame(np.random.default_rng(0).normal(size=(11_000, int(name)))).add_prefix("x")
        y = np.tanh(x.sum(axis=1) / len(x.columns) ** 0.5) + x["x0"] * x["x1"]
        return x[:10_000], y[:10_000], x[10_000:]
    if name in manifest(data)["paper"]:
        (table,) = tables(data, [name])
        return *table.read("train"), table.read("test")[0]
    x, y, is_test = arena_tables(data, [name])[0].read()
    return x[~is_test], y[~is_test], x[is_test]


def contributions(predictor: Predictor, rows: pd.DataFrame, **options: Any) -> np.ndarray:
    scores = predictor.score(rows, explain=True, **options)
    return np.array([scores[f"contribution_{name}"] for name in predictor.columns])


@click.command(help=__doc__)
@data_argument
@click.argument("names", nargs=-1, required=True, metavar="TABLE...")
@click.option("--rows", "n_rows", default=500, show_default=True)
@work_option
def main(data: Path, names: list[str], n_rows: int, work: Path) -> None:
    heading("Table", "Columns", "Option", "Error", "Same first reason", "Rows/s", "CatBoost's")
    for name in names:
        x, y, rows = read(data, name)
        is_binary, rows = y.nunique() == 2, rows[:n_rows]
        if not (folder := work / "explanations" / name).exists():
            kind = ExcelFormerClassifier if is_binary else ExcelFormerRegressor
            unscreened = {"max_features": x.shape[1]} if name.isdecimal() else {}
            kind(threads=1, **unscreened).fit(x, y).save(folder)
        predictor = Predictor.load(folder, threads=1)
        trees = catboost_peer.fit(
            "binary" if is_binary else "regression", catboost_peer.filled(x), y
        )
        shap_values = partial(
            trees.get_feature_importance, catboost_peer.pool(rows), "ShapValues", thread_count=1
        )
        timed = {
            way: (
                partial(contributions, predictor, rows[:_N_TIMED], **options),
                len(rows[:_N_TIMED]),
            )
            for way, options in _WAYS.items()
        }
        rates = best_rates(timed | {"CatBoost": (shap_values, len(rows))}, rounds=2)
        converged = contributions(predictor, rows, effort=_CONVERGED)
        for way, options in _WAYS.items():
            found = contributions(predictor, rows, **options)
            error = np.linalg.norm(found - converged) / np.linalg.norm(converged)
            same = (found.argmax(axis=0) == converged.argmax(axis=0)).mean()
            speeds = (f"{rates[who]:,.0f}" for who in (way, "CatBoost"))
            row([name, len(found), f"`{way}`", f"{error:.1%}", f"{same:.1%}", *speeds])


if __name__ == "__main__":
    main()
