"""Fitting what follows the networks: the temperature, the last bias and the decision rule."""

from xf_trainer._decisions import HeldOut, fit_decision_rules
from xf_trainer._fitting import Ensemble, Teach
from xf_trainer._stages.setup import Fitted, Layout, Setup


def calibrate_members(
    setup: Setup, ensemble: Ensemble, layout: Layout, earlier: Teach | None = None
) -> Fitted:
    """Return the finished ensemble. In an update, `earlier` gives the earlier model's outputs."""
    problem, dataset = ensemble.problem, ensemble.problem.dataset
    if setup.table.is_selected_by_labels:
        # The features were selected on the training rows, so even out of fold those are optimistic.
        ensemble = Ensemble.of(problem, ensemble.members, among=setup.split[1])
    ensemble = ensemble.unbiased(layout.rows)
    rows = dataset.rows[ensemble.held_out]
    times = dataset.times if dataset.holds_out_latest else None
    held = HeldOut(
        *dataset.observed(ensemble.held_out),
        ensemble.held_out_outputs(),
        ensemble.outputs(rows) if ensemble.has_restarted else None,
        earlier(rows) if earlier else None,
        None if times is None else times[ensemble.held_out],
    )
    task, saved_task = fit_decision_rules(
        problem.loss.task, setup.table.settings, held, problem.new_share
    )
    if layout.had_trials:  # which saw the labels of all the other rows
        ensemble = ensemble.measured_on(setup.split[1])
    soft = problem.dataset.soft_targets
    comparisons = {} if soft is None else {"teacher": (task, soft[ensemble.held_out])}
    return Fitted(ensemble.with_task(task), saved_task, layout, comparisons)
