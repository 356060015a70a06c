"""Pictures of what the model relies on."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from xf_runtime._base import Encoded
from xf_runtime._format import Card
from xf_runtime._schema import Schema
from xf_runtime._tasks import Task
from xf_trainer._report.drawing import ACCENT, FAINT, INK, Panel, shortened
from xf_trainer._report.effects import Effect, Effects
from xf_trainer._report.findings import Findings

_MOST_BARS = 15


def reliance_panels(card: Card, findings: Findings, effects: Effects) -> list[Panel]:
    schema = card.schema
    importances = findings.importances
    names = sorted(schema.names, key=lambda name: -importances[name])[:_MOST_BARS]
    information = {name: max(card.mutual_information[s]) for name, s in schema.spans.items()}
    charts = {
        "Permutation importance": partial(_bars, names, importances, "rise in loss when shuffled"),
        "Contributions": partial(_contributions, schema, names, findings.sample, effects),
        "Mutual information": partial(_bars, names, information, "nats, of the column alone"),
    }
    if not len(effects.contributions):
        del charts["Contributions"]
    return [Panel(title, draw, 1.1 + 0.21 * len(names)) for title, draw in charts.items()]


def effect_panels(task: Task, effects: Effects) -> list[Panel]:
    return [
        Panel(
            shortened(effect.feature.name, 36), partial(_effect, task, effects.classes, effect), 2.6
        )
        for effect in effects.leading
    ]


def _name_rows(axes: Axes, names: Sequence[str]) -> None:
    axes.set_yticks(range(len(names)), map(shortened, names))
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.locator_params("x", nbins=4)


def _bars(names: list[str], values: dict[str, float], unit: str, axes: Axes) -> None:
    axes.barh(range(len(names)), [values[name] for name in names], color=INK)
    axes.set(xlabel=unit)
    _name_rows(axes, names)


def _contributions(
    schema: Schema, names: list[str], sample: Encoded, effects: Effects, axes: Axes
) -> None:
    n_rows = len(effects.contributions)
    random = np.random.default_rng(0)
    for i, name in enumerate(names):
        place = schema.names.index(name)
        column = schema.columns[place]
        (cells,) = schema.inputs_of([name], sample[:n_rows])
        is_scalar = not column.levels and not schema.column_encoders[name].has_joint_parts
        is_ordered = ~np.isnan(cells) & is_scalar
        is_high = cells > cells[is_ordered].mean() if is_ordered.any() else is_ordered
        colours = np.where(is_ordered, np.where(is_high, ACCENT, INK), FAINT)
        y = i + random.uniform(-0.3, 0.3, n_rows)
        axes.scatter(
            effects.contributions[:, place], y, 5, colours, alpha=0.6, linewidths=0, rasterized=True
        )
    axes.axvline(0, linestyle=":", color=FAINT)
    axes.set(xlabel="to the log-odds" if schema.task.parts[0].classes else "to the prediction")
    _name_rows(axes, names)


def _effect(task: Task, classes: list[int], effect: Effect, axes: Axes) -> None:
    labels = [shortened(task.classes[i], 14) for i in classes]
    if len(labels) == 1:
        subject = f"probability of {labels[0]}"
    else:
        subject = "probability" if labels else "prediction"
    colours = (INK, ACCENT, "#3f9160", "#8a5cb8")
    axes.set_prop_cycle(color=colours)
    column, part = effect.column, effect.feature.part
    if column.levels:
        names = ("(missing)", "(unseen)", *column.levels)
        lines = axes.plot(effect.outputs, range(len(effect.cells)), "o", markersize=4)
        axes.grid(axis="y", color="#e3e7ed")
        axes.set(xlabel=subject)
        _name_rows(axes, [names[int(code)] for code in effect.cells])
    else:
        is_date = part == "instant"
        x = effect.cells + (column.origin if is_date or not part else 0)
        if is_date:
            x = x.astype("datetime64[s]")
        lines = axes.plot(x, effect.outputs, ".-", markersize=4)
        axes.set(ylabel=subject)
        if is_date:
            axes.tick_params("x", labelrotation=45)
        else:
            axes.locator_params("x", nbins=4)
    if len(labels) > 1:
        # Labels get a leading space, because matplotlib hides any that starts with "_".
        axes.legend(lines, [f" {label}" for label in labels], fontsize=7)
