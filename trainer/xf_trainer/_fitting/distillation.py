"""A student, trained on a teacher's predictions for real rows and Swap-Mixed ones."""

import copy
import math
from dataclasses import replace

import numpy as np

from xf_runtime._base import Encoded, Integers
from xf_trainer._data import Split
from xf_trainer._fitting.ensemble import Ensemble, Member
from xf_trainer._fitting.loop import Run, Stage, fit
from xf_trainer._fitting.members import REFIT_LENGTH, refit_length, refit_recipe, rerun_recipe
from xf_trainer._fitting.problem import Problem
from xf_trainer._fitting.teacher import Teach
from xf_trainer._fitting.threads import threads_for, torch_threads
from xf_trainer._fitting.validation import Validation
from xf_trainer._fitting.watcher import watching
from xf_trainer._model import Examples, ExcelFormer, predict
from xf_trainer._settings import Recipe

_ROWS_PER_BLOCK = 2**13
_MOST_MIXED_CELLS = 2**22
_MOST_MIXED_PER_REAL = 20
_MOST_SWAPPED = 0.5
_LABELLING_SHARE = 0.3  # of the time left
_MOST_PASSES = 8  # over true labels, which with no mixup are soon learned by heart


def distill(
    problem: Problem,
    teach: Teach,
    recipe: Recipe,
    split: Split,
    stage: Stage,
    teach_all: Teach | None = None,
) -> Ensemble:
    """`recipe.epochs` counts passes over as many rows as the training split has.

    `teach` has not seen the validation rows. `teach_all` has, and leads the refit.
    """
    training, validation = split
    network, examples = problem.start(recipe, training, stage.seed)
    labelled, chosen = _labelled(problem, teach, network, training, stage)
    held, n_passes = examples[problem.tensor(validation)], recipe.epochs * len(training)
    recipe = replace(recipe, epochs=max(n_passes / len(chosen), 0.001))
    n_threads = threads_for(recipe, len(problem.order), stage.threads)
    shares = {stage.name: 1.0} | (
        {f"{stage.name}-refit": refit_length(problem)} if recipe.refit else {}
    )
    with watching("Distilling", shares) as watch, torch_threads(n_threads):
        stage = replace(stage, watch=watch)
        first = stage.part(stage.name, 1 / sum(shares.values()))
        judge = Validation.of(problem, split, network, examples)
        (history,) = fit(Run(problem, network, (labelled, chosen), judge, recipe, first))
        held_out_network, logits = network, predict(network, held.inputs)
        if recipe.refit:
            held_out_network, refit = copy.deepcopy(network), stage.part(f"{stage.name}-refit", 1)
            everything = problem.dataset.own_rows
            if starts_again := problem.dataset.times is not None:
                network, examples = problem.start(recipe, everything, stage.seed)
            if teach_all:
                labelled, rows = _labelled(problem, teach_all, network, everything, refit)
            else:
                n_copies = min(
                    len(chosen) / len(training), _MOST_PASSES / (REFIT_LENGTH * history.best_epoch)
                )
                labelled, rows = _with_own_labels(problem, (labelled, chosen), held, n_copies)
            last = (
                rerun_recipe(recipe, history)
                if starts_again
                else refit_recipe(recipe, history, len(chosen) / len(rows))
            )
            fit(Run(problem, network, (labelled, rows), None, last, refit))
    sample_logits = predict(network, problem.sample(examples))
    return Ensemble.of(
        problem, [Member(network, history, split, held_out_network, logits, sample_logits)]
    )


def _with_own_labels(
    problem: Problem, taught: tuple[Examples, Integers], held: Examples, n_copies: float
) -> tuple[Examples, Integers]:
    """Add the rows that the teacher has not seen, with their own labels, so many times each."""
    labelled, chosen = taught
    held = replace(held, targets=problem.objective.mixable(held.targets))
    added = np.resize(np.arange(len(held)), math.ceil(n_copies * len(held)))
    return Examples.joined(labelled, held), np.concatenate([chosen, len(labelled) + added])


def _labelled(
    problem: Problem, teach: Teach, network: ExcelFormer, training: Integers, stage: Stage
) -> tuple[Examples, Integers]:
    """Real and mixed rows with the teacher's predictions, and which of them make an epoch."""
    deadline = stage.deadline.share(_LABELLING_SHARE)
    dataset, random = problem.dataset, np.random.default_rng(stage.seed)
    n_mixed = min(_MOST_MIXED_PER_REAL * len(training), _MOST_MIXED_CELLS // len(problem.order))
    real = np.array_split(random.permutation(training), -(-len(training) // _ROWS_PER_BLOCK))
    mixed = [
        random.choice(training, min(n_mixed, _ROWS_PER_BLOCK))
        for _ in range(0, n_mixed, _ROWS_PER_BLOCK)
    ]
    blocks: list[Examples] = []
    for i, own in enumerate(real + mixed):
        if blocks and not deadline.seconds_left:
            break
        rows = dataset.rows[own]
        if i >= len(real):
            partners = dataset.rows[random.choice(training, len(own))]
            rows = dataset.schema.completed(_swap(rows, partners, random))
        with torch_threads(stage.threads):
            targets = problem.tensor(problem.objective.imitating(teach(rows)))
        blocks.append(
            Examples(problem.inputs(network, rows), targets, problem.tensor(dataset.weights[own]))
        )
    labelled, n_real = Examples.joined(*blocks), sum(map(len, blocks[: len(real)]))
    # Real rows are where the student will be judged, so they come round more often.
    n_repeats = max(n_mixed // (4 * len(training)), 1)
    return labelled, np.concatenate(
        [np.arange(len(labelled)), *[np.arange(n_real)] * (n_repeats - 1)]
    )


def _swap(rows: Encoded, partners: Encoded, random: np.random.Generator) -> Encoded:
    shares = random.uniform(0, _MOST_SWAPPED, (len(rows), 1))
    numbers, codes = (
        np.where(random.random(own.shape) < shares, other, own)
        for own, other in ((rows.numbers, partners.numbers), (rows.codes, partners.codes))
    )
    return Encoded(numbers, codes)
