"""Choosing the members' recipes, by trials where there are the rows and the time for them."""

import json
from dataclasses import asdict, replace

from xf_trainer._dataset import Splitter
from xf_trainer._fitting import Problem
from xf_trainer._selection import Choice, Chooser
from xf_trainer._settings import (
    Recipe,
    choose_recipe,
    estimated_seconds,
    usual_changes,
    within_time,
)
from xf_trainer._stages.setup import Layout, Setup
from xf_trainer._stages.split import make_layout

_FILE = "choice.state"
_TUNING_SHARE, _TRIALS_SHARE = 0.7, 0.45  # of the time left
_FEWEST_ROWS = 300
# Past this, trees on a sample are far behind, and `default` has the widest head it can afford.
_MOST_ROWS_FOR_DEFAULT = 50_000


def select_layout(setup: Setup) -> Layout:
    progress = setup.stage.progress
    if stored := progress.read(_FILE):  # the members may have begun, under another time limit
        recipe, changes, had_trials = json.loads(stored)
        choice = Choice(Recipe(**recipe), changes)
    else:
        choice, had_trials = _choose(setup)
        progress.write(_FILE, json.dumps([*asdict(choice).values(), had_trials]).encode())
    layout = make_layout(setup, choice.recipe)
    return replace(layout, changes=choice.changes, had_trials=had_trials)


def _choose(setup: Setup) -> tuple[Choice, bool]:
    table, shape, stage, rows = setup.table, setup.shape, setup.stage, setup.split[0]
    settings = table.settings
    seconds = setup.core_seconds
    recipe = choose_recipe(settings, shape)
    has_time = estimated_seconds(recipe, shape) <= (1 - _TRIALS_SHARE) * seconds
    splits = Splitter(table.dataset, settings.seed).inner_splits(rows)
    splits = splits if len(rows) >= _FEWEST_ROWS else []
    is_tried = settings.preset == "best" or (
        settings.preset == "default" and len(rows) <= _MOST_ROWS_FOR_DEFAULT
    )
    is_tried &= table.whole is None  # what suits a sample would not suit all the rows
    if not (settings.tune or (is_tried and has_time and splits)):
        recipe = within_time(settings, shape, seconds)
        return Choice(recipe, usual_changes(recipe, settings)), False

    problem = Problem.of(table, rows, recipe, setup.device)
    if settings.tune:
        from xf_trainer._tuning import tune  # Optuna is slow to import

        split = splits[0] if splits else setup.split
        recipe = tune(problem, recipe, split, settings, stage.part("tuning", _TUNING_SHARE))
        return Choice(recipe, [{}]), bool(splits)
    chooser = Chooser(problem, settings, shape, splits, stage.part("trial", _TRIALS_SHARE))
    is_best = settings.preset == "best"
    return chooser.from_portfolio() if is_best else chooser.by_one_trial(recipe), True
