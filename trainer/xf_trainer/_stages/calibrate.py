"""Fitting what follows the networks: the temperature, the last bias and the decision rule."""

from xf_trainer._decisions import fit_decision_rules
from xf_trainer._fitting import Ensemble
from xf_trainer._stages.setup import Fitted, Layout, Setup


def calibrate_members(setup: Setup, ensemble: Ensemble, layout: Layout) -> Fitted:
    problem = ensemble.problem
    if setup.table.is_selected_by_labels:
        # The features were selected on the training rows, so even out of fold those are optimistic.
        ensemble = Ensemble.of(problem, ensemble.members, among=setup.split[1])
    ensemble = ensemble.unbiased(layout.rows)
    y_true, weights = problem.dataset.observed(ensemble.held_out)
    outputs = ensemble.held_out_outputs()
    restarted = None
    if ensemble.has_restarted:
        restarted = ensemble.outputs(problem.dataset.rows[ensemble.held_out])
    settings = setup.table.settings
    task, saved_task = fit_decision_rules(
        problem.loss.task, settings, y_true, outputs, restarted, weights, problem.new_share
    )
    if layout.had_trials:  # which saw the labels of all the other rows
        ensemble = ensemble.measured_on(setup.split[1])
    soft = problem.dataset.soft_targets
    comparisons = {} if soft is None else {"teacher": (task, soft[ensemble.held_out])}
    return Fitted(ensemble.with_task(task), saved_task, layout, comparisons)
