"""Training the members."""

from dataclasses import replace
from itertools import cycle, islice

from xf_trainer._fitting import Ensemble, Problem, TreeGuidance, train_ensemble, train_on_cluster
from xf_trainer._stages.account import log_plan
from xf_trainer._stages.setup import Layout, Setup


def fit_members(setup: Setup, problem: Problem, layout: Layout) -> Ensemble:
    log_plan(layout.recipe, len(layout.splits), setup.shape.n_features, setup.device)
    changes = islice(cycle(layout.changes), len(layout.splits))
    recipes = [replace(layout.recipe, **each) for each in changes]
    if setup.cluster.size > 1:
        return train_on_cluster(setup.cluster, problem, recipes, layout.splits, setup.stage)
    return train_ensemble(problem, recipes, layout.splits, setup.stage, TreeGuidance())
