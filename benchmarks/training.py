"""A training step in the native kernel beside one in torch alone, and whole runs' times."""

from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from itertools import count
from pathlib import Path

import click
import numpy as np
import pyarrow.parquet as pq
import torch

from benchmarks import synthetic
from benchmarks.harness import Result, best_rates, heading, remembered, row, run, work_option
from xf_trainer._data import Loaded
from xf_trainer._fitting.problem import Problem
from xf_trainer._fitting.step import Stepper, batches
from xf_trainer._fitting.threads import torch_threads
from xf_trainer._job import _keep_freed_memory
from xf_trainer._settings import Settings
from xf_trainer._settings.settings import Recipe

_N_ROWS, _N_STEPS = 8_192, 16
_RUNS = (("fast", 100, 20), ("fast", 10_000, 20), ("default", 10_000, 20), ("default", 100_000, 30))


def trainer(problem: Problem, in_kernel: bool, losses: list[float]) -> Callable[[], None]:
    recipe, rows = Recipe(), np.arange(_N_ROWS)
    network, examples = problem.start(recipe, rows, seed=0)
    network.may_use_kernel = in_kernel
    stepper, supply, steps = (
        Stepper(problem, network, recipe),
        batches(problem, rows, recipe, 0, 0),
        count(),
    )
    stepper.random.manual_seed(0)

    def train() -> None:
        for _, (chosen, shares), step in zip(range(_N_STEPS), supply, steps, strict=False):
            losses.append(float(stepper(examples[chosen], shares, step, done=0.5)))

    return train


def compare_steps() -> None:
    _keep_freed_memory()
    heading(
        "Features",
        "torch, rows/s",
        "Kernel, rows/s",
        "Ratio",
        "Last loss in torch",
        "In the kernel",
    )
    for n_features in (8, 28, 54):
        dataset = synthetic.dataset(synthetic.table(_N_ROWS, n_features))
        problem = Problem.of(
            Loaded(dataset, [], Settings()),
            np.arange(_N_ROWS),
            np.ones(n_features),
            Recipe(),
            torch.device("cpu"),
        )
        losses: dict[bool, list[float]] = {False: [], True: []}
        work = {
            way: (trainer(problem, way, losses[way]), _N_STEPS * Recipe.batch_size)
            for way in losses
        }
        with torch_threads(1):
            plain, native = best_rates(work, rounds=10).values()
        last = (f"{np.mean(own[-_N_STEPS:]):.4f}" for own in losses.values())
        row([n_features, f"{plain:,.0f}", f"{native:,.0f}", f"{native / plain:.2f}", *last])


def time_run(folder: Path, preset: str, n_rows: int, n_features: int) -> Result:
    pq.write_table(synthetic.table(n_rows, n_features), data := folder / "table.parquet")
    options = ("--target", "y", "--preset", preset, "--out", folder / "model", "--overwrite")
    return asdict(run("xf-train", data, *options))


@click.command(help=__doc__)
@work_option
def main(work: Path) -> None:
    compare_steps()
    heading("Preset", "Rows x features", "Seconds", "CPU seconds")
    for preset, n_rows, n_features in _RUNS:
        folder = work / "training" / f"{preset}-{n_rows}"
        found = remembered(
            folder / "result.json", partial(time_run, folder, preset, n_rows, n_features)
        )
        times = (f"{found[key]:.0f}" for key in ("seconds", "cpu_seconds"))
        row([preset, f"{n_rows:,} x {n_features}", *times])


if __name__ == "__main__":
    main()
