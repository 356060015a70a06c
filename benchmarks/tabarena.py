"""Our error on TabArena's first split beside the published methods', and the cost of a fit.

CatBoost is also run here, at its defaults, for its CPU time.
"""

import time
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import catboost
import click
import pandas as pd

from benchmarks.arena import KEPT_ASIDE, LEAKY, ArenaTable, arena_tables, jobs_option, workers
from benchmarks.harness import Result, data_argument, heading, remembered, row, work_option

_PEERS = ("CatBoost default", "CatBoost tuned+ens", "RealMLP tuned+ens")
_MOST_PEER_SECONDS = 60


class Stopwatch:
    """Stops CatBoost, which takes many minutes over many categories of several classes."""

    def __init__(self) -> None:
        self._start = time.process_time()

    def after_iteration(self, info: object) -> bool:
        return time.process_time() - self._start < _MOST_PEER_SECONDS


def measure_ours(table: ArenaTable, settings: dict[str, Any]) -> Result:
    given = dict(settings)
    if given.pop("undeclared"):
        given["categorical"] = None
    return table.measure(table.estimator(**given), *table.read())


def measure_catboost(table: ArenaTable) -> Result:
    (x, y, is_test), categories = table.read(), table.facts["categorical"]
    x[categories] = x[categories].astype(str).fillna("")  # it takes no gap in a category
    model = (catboost.CatBoostRegressor if table.is_regression else catboost.CatBoostClassifier)(
        cat_features=categories, thread_count=1, verbose=0, allow_writing_files=False
    )
    return table.measure(model, x, y, is_test, callbacks=[Stopwatch()])


def results_of(table: ArenaTable, work: Path, settings: dict[str, Any]) -> tuple[Result, Result]:
    run = " ".join(f"{key}={value}" for key, value in sorted(settings.items()) if value is not None)
    file = f"{table.name}.json"
    return (
        remembered(work / run / file, partial(measure_ours, table, settings)),
        remembered(work / "CatBoost" / file, partial(measure_catboost, table)),
    )


def summarise(ratios: dict[str, dict[str, float]]) -> None:
    """Print each method's ratios over all the tables but the leaky one, and over each group."""
    heading("Against", "All", "Developed on", "Kept aside", "Median", "Worst", "Over 1.03", "Ahead")
    for method, by_table in ratios.items():
        found = {name: ratio for name, ratio in by_table.items() if name != LEAKY}
        every = list(found.values())
        groups = [[found[n] for n in found if (n in KEPT_ASIDE) == aside] for aside in (0, 1)]
        means = (f"{geometric_mean(group):.3f}" if group else "" for group in (every, *groups))
        n_over, n_ahead = sum(r > 1.03 for r in every), sum(r < 1 for r in every)
        spread = f"{median(every):.3f}", f"{max(every):.3f}"
        row([method, *means, *spread, n_over, f"{n_ahead} of {len(every)}"])


@click.command(help=__doc__)
@data_argument
@click.argument("names", nargs=-1, metavar="[TABLE]...")
@click.option("--preset", default="default", show_default=True)
@click.option("--teacher", metavar="MODULE:FACTORY", help="As for xf-train.")
@click.option("--distill", is_flag=True, default=None, help="As for xf-train.")
@click.option("--time-limit", type=float, help="As for xf-train.")
@click.option("--undeclared", is_flag=True, default=None, help="Name no column as a category.")
@click.option("--seed", "random_state", default=0, show_default=True)
@jobs_option
@work_option
def main(data: Path, names: list[str], jobs: int, work: Path, **settings: Any) -> None:
    tables = arena_tables(data, names)
    published = pd.read_csv(data / "tabarena" / "published.csv").query("not imputed")
    errors = published.set_index(["dataset", "method"])["error"].to_dict()

    ratios: dict[str, dict[str, float]] = {method: {} for method in _PEERS}
    costs = []
    heading("Table", "Rows x features", "Error", *_PEERS, "CPU seconds", "CatBoost's")
    take = partial(results_of, work=work / "tabarena", settings=settings)
    with workers(jobs) as pool:
        for table, (ours, trees) in zip(tables, pool.map(take, tables), strict=True):
            for method, found in ratios.items():
                found[table.name] = ours["error"] / errors[table.name, method]
            costs.append(ours["cpu_seconds"] / trees["cpu_seconds"])
            figures = (f"{found[table.name]:.3f}" for found in ratios.values())
            times = (f"{result['cpu_seconds']:.1f}" for result in (ours, trees))
            shape = f"{table.facts['rows']:,} x {table.facts['columns']}"
            row([table.name, shape, f"{ours['error']:.4g}", *figures, *times])
    summarise(ratios)
    print(f"\nCPU time over CatBoost's: median {median(costs):.2f}, at most {max(costs):.2f}.")


if __name__ == "__main__":
    main()
