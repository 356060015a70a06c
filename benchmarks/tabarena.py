"""Our error on TabArena's first split beside the published methods', and the cost of a fit.

CatBoost is also run here, at its defaults, for its CPU time.
"""

import json
import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import catboost
import click
import pandas as pd
from sklearn.metrics import log_loss

from benchmarks import synthetic
from benchmarks.harness import Result, data_argument, heading, remembered, row, work_option
from benchmarks.tables import error
from xf_trainer import ExcelFormerClassifier, ExcelFormerRegressor

Table = dict[str, Any]

_PEERS = (
    "XGBoost default",
    "RealMLP default",
    "CatBoost default",
    "CatBoost tuned+ens",
    "RealMLP tuned+ens",
)
_SHOWN = _PEERS[2:]
_MOST_PEER_SECONDS = 60


def ours(settings: dict[str, Any], table: Table) -> Any:
    kind = ExcelFormerRegressor if table["task"] == "regression" else ExcelFormerClassifier
    given = dict(settings)
    declared = None if given.pop("undeclared") else table["categorical"]
    return kind(categorical=declared, threads=1, **given)


def peer(table: Table) -> Any:
    is_value = table["task"] == "regression"
    return (catboost.CatBoostRegressor if is_value else catboost.CatBoostClassifier)(
        cat_features=table["categorical"], thread_count=1, verbose=0, allow_writing_files=False
    )


class Stopwatch:
    """Stops CatBoost, which takes many minutes over many categories of several classes."""

    def __init__(self) -> None:
        self._start = time.process_time()

    def after_iteration(self, info: object) -> bool:
        return time.process_time() - self._start < _MOST_PEER_SECONDS


def measure(make: Callable[[Table], Any], table: Table, data: Path) -> Result:
    """With the kinds of column that TabArena declares, as its methods have them."""
    x = pd.read_parquet(data / table["file"])
    is_test, y = x.pop("fold") == 0, x.pop(table["target"])
    if make is peer:  # which takes no gap in a category
        x[table["categorical"]] = x[table["categorical"]].astype(str).fillna("")
    if table["task"] != "regression":
        y = pd.Series(pd.factorize(y, sort=True)[0])
    model, start = make(table), time.process_time()
    model.fit(x[~is_test], y[~is_test], **{"callbacks": [Stopwatch()]} if make is peer else {})
    seconds = time.process_time() - start
    outputs = getattr(model, "predict_proba", model.predict)(x[is_test])
    if table["task"] == "multiclass":
        found = log_loss(y[is_test], outputs, labels=model.classes_)
    else:
        found = error(y[is_test], outputs)
    return {"error": found, "cpu_seconds": seconds}


def results_of(table: Table, data: Path, work: Path, settings: dict[str, Any]) -> list[Result]:
    name = " ".join(
        f"{key}={value}" for key, value in sorted(settings.items()) if value is not None
    )
    return [
        remembered(work / own / f"{table['name']}.json", partial(measure, make, table, data))
        for own, make in ((name, partial(ours, settings)), ("CatBoost", peer))
    ]


@click.command(help=__doc__)
@data_argument
@click.argument("names", nargs=-1, metavar="[TABLE]...")
@click.option("--preset", default="default", show_default=True)
@click.option("--teacher", metavar="MODULE:FACTORY", help="As for xf-train.")
@click.option("--distill", is_flag=True, default=None, help="As for xf-train.")
@click.option("--undeclared", is_flag=True, default=None, help="Name no column as a category.")
@click.option("--seed", "random_state", default=0, show_default=True)
@click.option("--jobs", default=2, show_default=True, help="Tables at once, each on one thread.")
@work_option
def main(data: Path, names: list[str], jobs: int, work: Path, **settings: Any) -> None:
    data /= "tabarena"
    tables = json.loads((data / "manifest.json").read_text())["tables"]
    tables = [table for table in tables if table["name"] in names or not names]
    published = pd.read_csv(data / "published.csv").query("not imputed")
    errors = published.set_index(["dataset", "method"])["error"].to_dict()

    ratios: dict[str, dict[str, float]] = {name: {} for name in _PEERS}
    costs = []
    heading("Table", "Rows x features", "Error", *_SHOWN, "CPU seconds", "CatBoost's")
    take = partial(results_of, data=data, work=work / "tabarena", settings=settings)
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"), synthetic.warm_up) as pool:
        for table, (own, trees) in zip(tables, pool.map(take, tables), strict=True):
            name = table["name"]
            for method, found in ratios.items():
                if (name, method) in errors:
                    found[name] = own["error"] / errors[name, method]
            costs.append(own["cpu_seconds"] / trees["cpu_seconds"])
            figures = (f"{ratios[method].get(name, float('nan')):.3f}" for method in _SHOWN)
            times = (f"{result['cpu_seconds']:.1f}" for result in (own, trees))
            shape = f"{table['rows']:,} x {table['columns']}"
            row([name, shape, f"{own['error']:.4g}", *figures, *times])
    heading("Against", "Geometric mean", "Median", "Worst", "Ahead on")
    for method, found in ratios.items():
        figures = (f"{summary(found.values()):.3f}" for summary in (geometric_mean, median, max))
        row([method, *figures, f"{sum(ratio < 1 for ratio in found.values())} of {len(found)}"])
    print(f"\nCPU time over CatBoost's: median {median(costs):.2f}, at most {max(costs):.2f}.")


if __name__ == "__main__":
    main()
