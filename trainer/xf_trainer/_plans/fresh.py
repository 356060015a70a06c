"""Training a new model."""

from xf_trainer._stages import (
    Fitted,
    Setup,
    calibrate_members,
    fit_members,
    make_problem,
    select_layout,
)


def train_fresh(setup: Setup) -> Fitted:
    layout = select_layout(setup)
    ensemble = fit_members(setup, make_problem(setup, layout), layout)
    return calibrate_members(setup, ensemble, layout)
