"""Sharing out the rows between the members."""

from dataclasses import replace
from itertools import islice

import numpy as np

from xf_runtime._base import InputError
from xf_trainer._dataset import Splitter
from xf_trainer._fitting import Problem
from xf_trainer._settings import Recipe
from xf_trainer._stages.setup import Layout, Setup
from xf_trainer._updating import Memory

_RARE_ROWS = 20  # of a category's levels, on average


def lay_out(setup: Setup, recipe: Recipe) -> Layout:
    dataset, settings, split = setup.table.dataset, setup.table.settings, setup.split
    everything, splitter = np.arange(len(dataset)), Splitter(dataset, settings.seed)
    if recipe.folds > 1 and not splitter.has_one_split:
        rows = split[0] if settings.distill else everything  # a student needs rows that none saw
        if recipe.folds > len(rows):
            raise InputError(
                f"There are {recipe.folds} folds, but only {len(rows)} rows to share out."
            )
        splits = splitter.folds(rows, recipe.folds) * recipe.members
        return Layout(replace(recipe, refit=False), rows, splits)
    n_members = recipe.members * recipe.folds
    is_kept_apart = bool(dataset.n_given_for_validation) or settings.has_student
    recipe = replace(recipe, refit=recipe.refit and not is_kept_apart)
    # A small table's fifth is a poor guide, so each member stops and is measured by another.
    # And a rare level's statistics need all its rows, which the members then have between them.
    has_rare_levels = len(dataset) < _RARE_ROWS * max(dataset.schema.code_counts, default=0)
    may_take_turns = not (is_kept_apart or splitter.has_one_split or settings.init_model) and (
        recipe.refit or settings.quantiles
    )
    if may_take_turns and n_members > (1 if has_rare_levels else 2):
        return Layout(recipe, everything, list(islice(splitter.hold_outs(), n_members)))
    return Layout(recipe, everything if recipe.refit else split[0], [split] * n_members)


def pose(setup: Setup, layout: Layout, memory: Memory | None = None) -> Problem:
    """Return the problem that the members solve, scaled to the rows that they learn from."""
    table = setup.table
    # Where a student ends on the latest rows, the knots must reach them too.
    ends_on_all = table.settings.has_student and table.dataset.times is not None
    rows = table.dataset.main_rows if ends_on_all else layout.rows
    return Problem.of(table, rows, layout.recipe, setup.device, memory)
