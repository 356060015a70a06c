"""Training the members."""

from xf_trainer._fitting import Ensemble, Problem, TreeGuidance, train_ensemble
from xf_trainer._settings import member_recipes
from xf_trainer._stages.account import log_plan
from xf_trainer._stages.setup import Layout, Setup


def fit_members(setup: Setup, problem: Problem, layout: Layout) -> Ensemble:
    log_plan(layout.recipe, len(layout.splits), setup.shape.n_features, setup.device)
    recipes = member_recipes(layout.recipe, setup.table.settings, len(layout.splits))
    return train_ensemble(problem, recipes, layout.splits, setup.stage, TreeGuidance())
