"""What training costs beside CatBoost at its defaults, and what the native kernel saves.

Fits are timed in this process, on one thread, once everything has been imported.
"""

import time
from collections.abc import Callable
from functools import partial
from itertools import count
from pathlib import Path

import catboost
import click
import numpy as np
import pyarrow.parquet as pq
import torch
from threadpoolctl import threadpool_limits

from benchmarks import synthetic
from benchmarks.harness import Result, best_rates, heading, remembered, row, work_option
from xf_trainer import ExcelFormerClassifier
from xf_trainer._cli import main as xf_train
from xf_trainer._fitting.feeds import FromMemory
from xf_trainer._fitting.kernel_step import KernelStepper
from xf_trainer._fitting.problem import Problem
from xf_trainer._fitting.step import Step, Stepper
from xf_trainer._fitting.threads import torch_threads
from xf_trainer._fitting.torch_step import TorchStepper
from xf_trainer._reading.loading import Table
from xf_trainer._settings.presets import Shape, choose_recipe
from xf_trainer._settings.settings import Settings

_N_ROWS, _N_STEPS = 8_000, 16
_RUNS = {(10_000, 20): ("fast", "default"), (100_000, 30): ("default",)}


def trainer(stepper: Stepper) -> Callable[[], None]:
    rounds = count(step=_N_STEPS)

    def train() -> None:
        stepper.start_round(first := next(rounds), strength=1.0)
        for number in range(first, first + _N_STEPS):
            stepper.take_steps([stepper], [Step(number, done=0.5)])

    return train


def compare_steps() -> None:
    heading(
        "Features", "torch, rows/s", "Kernel, rows/s", "Ratio", "Loss in torch", "In the kernel"
    )
    for n_features in (8, 28, 54):
        recipe, rows = choose_recipe(Settings(), Shape(_N_ROWS, n_features)), np.arange(_N_ROWS)
        loaded = Table(
            "table",
            synthetic.dataset(synthetic.table(_N_ROWS, n_features)),
            [],
            Settings(),
            information=np.ones(n_features),
        )
        problem = Problem.of(loaded, rows, recipe, torch.device("cpu"))
        steppers = []
        for kind in (TorchStepper, KernelStepper):
            network, examples = problem.start(recipe, rows, seed=0)
            steppers.append(kind(problem, network, recipe, FromMemory(examples, rows), 0))
        work = {own: (trainer(own), _N_STEPS * recipe.batch_size) for own in steppers}
        with torch_threads(1):
            plain, native = best_rates(work, rounds=10).values()
        losses = (f"{own.round_loss():.4f}" for own in steppers)
        row([n_features, f"{plain:,.0f}", f"{native:,.0f}", f"{native / plain:.1f}", *losses])


def cpu_seconds(call: Callable[[], object]) -> float:
    start = time.process_time()
    with threadpool_limits(1):
        call()
    return time.process_time() - start


def time_runs(folder: Path, n_rows: int, n_features: int) -> Result:
    table = synthetic.table(n_rows, n_features)
    pq.write_table(table, data := folder / "table.parquet")
    x, y = table.drop_columns("y"), table["y"].to_numpy()
    peer = catboost.CatBoostClassifier(thread_count=1, verbose=0, allow_writing_files=False)
    found = {"CatBoost": cpu_seconds(partial(peer.fit, synthetic.matrix(table), y))}
    for preset in _RUNS[n_rows, n_features]:
        found[preset] = cpu_seconds(partial(ExcelFormerClassifier(preset, threads=1).fit, x, y))
        words = [data, "--target", "y", "--preset", preset, "--out", folder / "model"]
        words += ["--overwrite", "--threads", 1, "--quiet"]
        command = partial(xf_train, list(map(str, words)), standalone_mode=False)
        found[f"{preset} command"] = cpu_seconds(command)
    return found


@click.command(help=__doc__)
@work_option
def main(work: Path) -> None:
    synthetic.warm_up(work / "training" / "warm-up")
    compare_steps()
    heading("Preset", "Rows x features", "Fit", "CatBoost", "Ratio", "Command", "Over the fit")
    for (n_rows, n_features), presets in _RUNS.items():
        folder = work / "training" / str(n_rows)
        found = remembered(folder / "result.json", partial(time_runs, folder, n_rows, n_features))
        for preset in presets:
            fit, peer, command = found[preset], found["CatBoost"], found[f"{preset} command"]
            figures = f"{fit:.1f}", f"{peer:.1f}", f"{fit / peer:.2f}", f"{command:.1f}"
            row([preset, f"{n_rows:,} x {n_features}", *figures, f"{command / fit:.2f}"])


if __name__ == "__main__":
    main()
