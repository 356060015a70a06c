"""A small student, trained on a teacher's predictions for real rows and Swap-Mixed ones."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from xf_runtime._arrays import Encoded, Integers
from xf_trainer._fitting.ensemble import Ensemble, Member, Split
from xf_trainer._fitting.loop import Job, fit
from xf_trainer._fitting.objective import Examples
from xf_trainer._fitting.threads import threads_for, torch_threads
from xf_trainer._fitting.watching import watching
from xf_trainer._model.inputs import Inputs
from xf_trainer._settings import Recipe

_ROWS_PER_BLOCK = 2**13
_MOST_MIXED_CELLS = 2**22
_MOST_MIXED_PER_REAL = 20
_MOST_SWAPPED = 0.5


def distill(teacher: Ensemble, recipe: Recipe, split: Split, job: Job) -> Ensemble:
    """`recipe.epochs` counts passes over as many rows as the training split has."""
    problem, (training, validation) = teacher.problem, split
    network, examples = problem.start(recipe, training, job.seed)
    labelling = job.deadline.share(0.3)
    random = np.random.default_rng(job.seed)
    n_mixed = min(_MOST_MIXED_PER_REAL * len(training), _MOST_MIXED_CELLS // len(problem.order))
    # Real rows are where the student will be judged, so they come round more often.
    n_repeats = max(n_mixed // (4 * len(training)), 1)
    real = np.array_split(random.permutation(training), -(-len(training) // _ROWS_PER_BLOCK))
    mixed = [
        random.choice(training, min(n_mixed, _ROWS_PER_BLOCK))
        for _ in range(0, n_mixed, _ROWS_PER_BLOCK)
    ]

    blocks: list[Examples] = []
    for i, own in enumerate(real + mixed):
        if blocks and not labelling.seconds_left:
            break
        rows = problem.dataset.rows[own]
        if i >= len(real):
            rows = _swap(rows, problem.dataset.rows[random.choice(training, len(own))], random)
        weights = problem.tensor(problem.dataset.weights[own])
        with torch_threads(job.threads):
            blocks.append(Examples(problem.inputs(network, rows), _soft(teacher, rows), weights))
    lessons = _joined(blocks)
    n_real = sum(map(len, blocks[: len(real)]))
    chosen: Integers = np.concatenate(
        [np.arange(len(lessons)), *[np.arange(n_real)] * (n_repeats - 1)]
    )

    held = examples[problem.tensor(validation)]
    recipe = replace(recipe, epochs=max(recipe.epochs * len(training) / len(chosen), 0.001))
    n_threads = threads_for(recipe, len(problem.order), job.threads)
    with watching("Distilling", {job.name: 1}) as watch, torch_threads(n_threads):
        history = fit(problem, network, (lessons, chosen), held, recipe, replace(job, watch=watch))
    logits = network.predict(held.inputs), network.predict(problem.sample(examples))
    return Ensemble.of(problem, [Member(network, history, split, network, *logits)])


def _swap(rows: Encoded, partners: Encoded, random: np.random.Generator) -> Encoded:
    shares = random.uniform(0, _MOST_SWAPPED, (len(rows), 1))
    numbers, codes = (
        np.where(random.random(own.shape) < shares, other, own)
        for own, other in ((rows.numbers, partners.numbers), (rows.codes, partners.codes))
    )
    return Encoded(numbers, codes)


def _soft(teacher: Ensemble, rows: Encoded) -> Tensor:
    logits, task = teacher.logits(rows), teacher.problem.target.task
    if task == "regression":
        return logits
    return logits.sigmoid() if task == "binary" else logits.softmax(1)


def _joined(blocks: list[Examples]) -> Examples:
    inputs = Inputs(*map(torch.cat, zip(*(b.inputs.tensors() for b in blocks), strict=True)))
    targets = torch.cat([block.targets for block in blocks])
    return Examples(inputs, targets, torch.cat([block.weights for block in blocks]))
