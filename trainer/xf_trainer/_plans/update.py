"""Continuing an earlier model on new rows."""

from dataclasses import replace
from functools import partial

from xf_runtime._base import opt
from xf_trainer._reading import EarlierModel
from xf_trainer._settings import update_recipe
from xf_trainer._stages import (
    Fitted,
    Setup,
    calibrate_members,
    fit_members,
    make_layout,
    make_problem,
    predictor_for,
)
from xf_trainer._updating import Memory, WarmStart


def train_update(earlier: EarlierModel, setup: Setup) -> Fitted:
    dataset, settings = setup.table.dataset, setup.table.settings
    warm_start = WarmStart(earlier, dataset)
    predict = predictor_for(earlier.card, earlier.weights)
    memory = Memory.of(warm_start, predict, settings.seed)
    setup = replace(setup, table=replace(setup.table, information=warm_start.information))
    rows_per_epoch = len(memory.rows) + memory.n_repeats * setup.shape.n_rows
    if setup.table.whole:  # each block then takes its share of the old rows in place of new ones
        rows_per_epoch = setup.shape.n_rows
    layout = make_layout(setup, update_recipe(settings, setup.shape, rows_per_epoch))
    problem = make_problem(setup, layout, memory)
    earlier_rates = partial(warm_start.earlier_rates, predict)
    fitted = calibrate_members(setup, fit_members(setup, problem, layout), layout, earlier_rates)

    # The earlier model is measured with its own task, so that it keeps its decision rule.
    task = earlier.card.task
    label = dataset.schema.task.measured_label
    task = task if label is None else task.with_positive(label, opt.positive)
    before = earlier_rates(dataset.rows[fitted.ensemble.held_out])
    return replace(fitted, comparisons=fitted.comparisons | {"earlier": (task, before)})
