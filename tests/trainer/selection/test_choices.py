import numpy as np
import pyarrow as pa
import pytest

from tests import support
from xf_trainer._dataset import Splitter
from xf_trainer._selection import choices
from xf_trainer._settings import Settings, Shape, choose_recipe, within_time


@pytest.fixture
def trials(monkeypatch):
    """The recipes and the split of each round of trials."""
    rounds, run_trials = [], choices.run_trials

    def record(problem, recipes, split, stage):
        rounds.append((recipes, split))
        return run_trials(problem, recipes, split, stage)

    monkeypatch.setattr(choices, "run_trials", record)
    return rounds


@pytest.mark.parametrize("settings", [{"preset": "default"}, {"preset": "best", "folds": 5}])
def test_the_printed_figures_are_of_rows_that_no_trial_saw(settings, trials):
    table = support.orders()
    facts = support.train(table, **settings, epochs=1).graph.card.training
    _, held_out = Splitter(support.load(table).dataset, 0).hold_out()
    assert trials
    assert not any(np.isin(held_out, np.concatenate(split)).any() for _, split in trials)
    assert facts["measured_rows"] == len(held_out)


def test_trials_in_time_order_are_judged_on_later_rows(trials):
    table = support.orders("regression")
    support.train(table, preset="best", folds=2, epochs=1, split_time="placed")
    days = table["placed"].to_numpy()
    assert trials
    assert all(days[early].max() <= days[late].min() for _, (early, late) in trials)


def test_trials_change_nothing_that_the_user_set(trials):
    given = {"d_hidden": 24, "muon_rate": 0.02, "mix": "hidden", "tree_share": 0.0, "epochs": 2}
    facts = support.train(support.orders(), preset="best", folds=2, **given).graph.card.training
    assert given.items() <= facts["recipe"].items()
    assert not any(changes.keys() & given.keys() for changes in facts["member_changes"])
    assert {recipe.d_hidden for recipes, _ in trials for recipe in recipes} == {24}


def test_a_recipe_that_trails_is_stopped_and_not_shipped(trials, monkeypatch):
    frozen = {"learning_rate": 1e-6, "muon_rate": 0.0}
    monkeypatch.setattr(choices, "all_changes", lambda *_: [frozen, {}])
    settings = {"preset": "best", "folds": 3, "d_hidden": 32, "n_blocks": 1, "epochs": 12}
    facts = support.train(support.orders("regression"), **settings).graph.card.training
    assert [len(recipes) for recipes, _ in trials] == [2, 1, 1, 1]
    assert facts["member_changes"] == [{}] * 3


def test_a_target_that_overfits_at_once_gets_gentler_runs():
    *x, y = np.random.default_rng(0).normal(size=(9, 500))
    table = pa.table({f"x{i}": column for i, column in enumerate(x)} | {"y": y})
    recipe = support.train(table, preset="default", members=2, epochs=30).graph.card.training
    assert recipe["recipe"]["muon_rate"] == 0.006


@pytest.mark.parametrize("preset", ["default", "best"])
@pytest.mark.parametrize("shape", [Shape(800, 8), Shape(50_000, 30), Shape(10**6, 200)])
def test_more_time_never_plans_fewer_networks_and_ends_at_the_preset(preset, shape):
    settings = Settings(preset=preset)
    recipes = [within_time(settings, shape, 2.0**power) for power in range(-3, 20)]
    counts = [recipe.n_networks for recipe in recipes]
    assert counts == sorted(counts)
    assert counts[0] == 2
    assert recipes[-1] == choose_recipe(settings, shape)
