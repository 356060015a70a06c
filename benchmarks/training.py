"""A training step in the native kernel, beside the same step in torch alone."""

from collections.abc import Callable
from itertools import count

import click
import numpy as np
import torch

from benchmarks import synthetic
from benchmarks.harness import best_rates, heading, row
from xf_trainer._fitting.problem import Problem
from xf_trainer._fitting.step import Stepper, batches
from xf_trainer._fitting.threads import torch_threads
from xf_trainer._job import _keep_freed_memory
from xf_trainer._settings.settings import Recipe

_N_ROWS, _N_STEPS = 8_192, 16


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


@click.command(help=__doc__)
def main() -> None:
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
            dataset, np.arange(_N_ROWS), np.ones(n_features), Recipe(), torch.device("cpu"), 0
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


if __name__ == "__main__":
    main()
