"""Choosing the recipe by trials, if that was asked for."""

from dataclasses import replace

from xf_trainer._fitting import Problem
from xf_trainer._stages.setup import Layout, Setup

_SHARE_OF_TIME = 0.7


def select_recipe(setup: Setup, problem: Problem, layout: Layout) -> Layout:
    settings = setup.table.settings
    if not settings.tune:
        return layout
    from xf_trainer._tuning import tune  # Optuna is slow to import

    stage = setup.stage.part("tuning", _SHARE_OF_TIME)
    return replace(layout, recipe=tune(problem, layout.recipe, setup.split, settings, stage))
