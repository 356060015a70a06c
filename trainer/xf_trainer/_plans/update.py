"""Continuing an earlier model on new rows."""

from dataclasses import replace

from xf_runtime._base import opt
from xf_trainer._reading import EarlierModel
from xf_trainer._settings import update_recipe
from xf_trainer._stages import (
    Fitted,
    Setup,
    calibrate_members,
    fit_members,
    lay_out,
    pose,
    predictor_for,
)
from xf_trainer._updating import Inheritance, Memory


def train_update(earlier: EarlierModel, setup: Setup) -> Fitted:
    dataset, settings = setup.table.dataset, setup.table.settings
    inheritance, predict = (
        Inheritance(earlier, dataset),
        predictor_for(earlier.card, earlier.weights),
    )
    memory = Memory.of(inheritance, predict, settings.seed)
    setup = replace(setup, table=replace(setup.table, information=inheritance.information))
    n_in_an_epoch = len(memory.rows) + memory.n_repeats * setup.shape.n_rows
    layout = lay_out(setup, update_recipe(settings, setup.shape, n_in_an_epoch))
    fitted = calibrate_members(
        setup, fit_members(setup, pose(setup, layout, memory), layout), layout
    )

    task, label = earlier.card.task, dataset.schema.task.measured_label  # which decides as it did
    task = task if label is None else task.with_positive(label, opt.positive)
    before = inheritance.earlier_rates(predict, dataset.rows[fitted.ensemble.held_out])
    return replace(fitted, rivals=fitted.rivals | {"earlier": (task, before)})
