"""What each part earns: a preset with one thing changed, inside TabArena's training rows."""

from functools import partial
from itertools import product
from pathlib import Path
from typing import Any
from unittest import mock

import click
import numpy as np
from sklearn.model_selection import KFold, StratifiedKFold

from benchmarks.arena import KEPT_ASIDE, LEAKY, ArenaTable, arena_tables, jobs_option, workers
from benchmarks.harness import Result, data_argument, heading, remembered, row, work_option
from xf_trainer._settings import Recipe

_N_FOLDS = 3
_VARIED = ("scaling", "lookup", "mix", "feature_dropout", "learning_rate")
_NO_TRIALS = "no trials"
CHANGES: dict[str, dict[str, Any]] = {
    "no generated features": {"crosses": False},
    "like members": {name: getattr(Recipe(), name) for name in _VARIED},
    "no trees": {"tree_share": 0},
    _NO_TRIALS: {},
    "no leading tokens": {"n_leading": 0},
    "no block": {"n_blocks": 0},
    "no mask": {"mask": False},
    "no attenuation": {"attenuation": 1.0},
    "no mixup": {"mix": "none"},
    "no feature dropout": {"feature_dropout": 0},
    "no weight averaging": {"averaging": 0},
    "no looked-up embedding": {"lookup": 0},
    "AdamW in place of Muon": {"muon_rate": 0},
}


def measure(table: ArenaTable, preset: str, change: str, fold: int) -> Result:
    x, y, is_test = table.read()
    x, y = x[~is_test], y[~is_test]
    folds = (KFold if table.is_regression else StratifiedKFold)(
        _N_FOLDS, shuffle=True, random_state=1
    )
    is_held = np.isin(np.arange(len(x)), list(folds.split(x, y))[fold][1])
    model = table.estimator(preset=preset, random_state=fold, config=CHANGES.get(change))
    if change != _NO_TRIALS:
        return table.measure(model, x, y, is_held)
    with mock.patch("xf_trainer._stages.select._FEWEST_ROWS", np.inf):
        return table.measure(model, x, y, is_held)


def _result(job: tuple[ArenaTable, int], preset: str, change: str, work: Path) -> list[float]:
    table, fold = job
    path = work / "ablation" / preset / change / f"{table.name} {fold}.json"
    found = remembered(path, partial(measure, table, preset, change, fold))
    return [found["error"], found["cpu_seconds"]]


@click.command(help=__doc__)
@data_argument
@click.argument("names", nargs=-1, metavar="[TABLE]...")
@click.option("--preset", default="default", show_default=True)
@click.option(
    "--change", "changes", multiple=True, type=click.Choice(list(CHANGES)), help="Or all."
)
@click.option("--folds", default=_N_FOLDS, type=click.IntRange(1, _N_FOLDS), show_default=True)
@jobs_option
@work_option
def main(
    data: Path, names: list[str], preset: str, changes: list[str], folds: int, jobs: int, work: Path
) -> None:
    tables = [t for t in arena_tables(data, names) if names or t.name not in (*KEPT_ASIDE, LEAKY)]
    heading("Change", "Error", "Median", "Worse on", "Most helped", "Most hurt", "CPU time")
    with workers(jobs) as pool:

        def logs(change: str) -> np.ndarray:
            """Return the log of the error and of the time, [2, tables]."""
            take = partial(_result, preset=preset, change=change, work=work)
            found = np.log(list(pool.map(take, product(tables, range(folds)))))
            return found.reshape(len(tables), folds, 2).mean(axis=1).T

        unchanged = logs("nothing")
        for change in changes or CHANGES:
            errors, times = logs(change) - unchanged
            middles = (f"{np.exp(middle(errors)):.3f}" for middle in (np.mean, np.median))
            ends = (f"{np.exp(errors[i]):.2f}, {tables[i].name}" for i in errors.argsort()[[0, -1]])
            n_worse = f"{(errors > 0).sum()} of {np.count_nonzero(errors)}"
            row([change, *middles, n_worse, *ends, f"{np.exp(times.mean()):.2f}"])


if __name__ == "__main__":
    main()
