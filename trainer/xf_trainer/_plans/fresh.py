"""Training a new model."""

from xf_trainer._settings import choose_recipe
from xf_trainer._stages import (
    Fitted,
    Setup,
    calibrate_members,
    fit_members,
    make_layout,
    make_problem,
    select_recipe,
)


def train_fresh(setup: Setup) -> Fitted:
    layout = make_layout(setup, choose_recipe(setup.table.settings, setup.shape))
    problem = make_problem(setup, layout)
    layout = select_recipe(setup, problem, layout)
    return calibrate_members(setup, fit_members(setup, problem, layout), layout)
