"""Sharing out the rows between the members."""

import logging
from dataclasses import replace
from itertools import islice

import numpy as np

from xf_runtime._base import InputError, opt, worded
from xf_trainer._dataset import Splitter
from xf_trainer._fitting import Problem
from xf_trainer._reading import SpillPlan
from xf_trainer._settings import Recipe, estimated_seconds
from xf_trainer._stages.setup import Layout, Setup
from xf_trainer._updating import Memory

logger = logging.getLogger(__name__)

_FEWEST_EPOCHS = 1.5  # that a time limit must allow, or else rows of a large table are left out
_RARE_ROWS = 20  # a category with fewer rows per level, on average, has rare levels


def make_layout(setup: Setup, recipe: Recipe) -> Layout:
    dataset, settings, split = setup.table.dataset, setup.table.settings, setup.split
    all_rows = np.arange(len(dataset))
    splitter = Splitter(dataset, settings.seed)
    if recipe.folds > 1 and not splitter.has_one_split:
        rows = split[0] if settings.distill else all_rows  # a student needs unseen rows
        if recipe.folds > len(rows):
            raise InputError(
                f"There are {recipe.folds} folds, but only {len(rows)} rows to share out."
            )
        splits = splitter.folds(rows, recipe.folds) * recipe.members
        return Layout(replace(recipe, refit=False), rows, splits)
    n_members = recipe.n_networks
    reserves_validation = bool(dataset.n_validation_rows) or settings.has_student
    # Where single rows of a large table are held out, they are too few to be worth a refit.
    is_negligible = (whole := setup.table.whole) and not (
        whole.remainder.group or whole.remainder.clock
    )
    recipe = replace(recipe, refit=recipe.refit and not (reserves_validation or is_negligible))
    # One fifth of a small table is a noisy validation set, so each member holds out another fifth.
    # A rare level's statistics also need all its rows, which the members then have between them.
    has_rare_levels = len(dataset) < _RARE_ROWS * max(dataset.schema.code_counts, default=0)
    needs_one_split = reserves_validation or splitter.has_one_split or settings.init_model
    may_rotate = not needs_one_split and (recipe.refit or settings.quantiles)
    if may_rotate and n_members > (1 if has_rare_levels else 2):
        return Layout(recipe, all_rows, list(islice(splitter.hold_outs(), n_members)))
    return Layout(recipe, all_rows if recipe.refit else split[0], [split] * n_members)


def make_problem(
    setup: Setup, layout: Layout, memory: Memory | None = None, *, with_spill: bool = True
) -> Problem:
    """Return the problem that the members solve, scaled to the rows that they learn from."""
    table = setup.table
    # Where a student ends on the latest rows, the knots must reach them too. In a large table, a
    # value that the sample has only among its held-out rows is in many training rows.
    ends_on_all = table.settings.has_student and table.dataset.times is not None
    rows = table.dataset.main_rows if ends_on_all or table.whole else layout.rows
    problem = Problem.of(table, rows, layout.recipe, setup.device, memory)
    if table.whole is None or not with_spill:
        return problem
    dataset = table.dataset
    plan = SpillPlan.of(table.whole.remainder, dataset, setup.split[1])
    needed = estimated_seconds(replace(layout.recipe, epochs=_FEWEST_EPOCHS), setup.shape)
    if (share := max(setup.core_seconds / needed, 1 / dataset.represented)) < 1:
        plan = replace(plan, share=share)
        logger.warning(
            worded(f"The {opt.time_limit} leaves time for a random %s of the rows."), f"{share:.0%}"
        )
    spill = plan.write(table.whole.read, table.whole.folder)
    setup.stage.progress.check_digest(f"rows-{plan.share}.json", spill.digest)
    return problem.with_spill(plan, spill)
