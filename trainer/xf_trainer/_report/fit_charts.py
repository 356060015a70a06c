"""Charts of the predictions against the targets, on held-out rows."""

from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter
from numpy.typing import NDArray
from sklearn.metrics import confusion_matrix, precision_recall_curve, roc_curve

from xf_runtime._base import Doubles, Flags
from xf_runtime._tasks import Quantiles, Task, TwoClasses
from xf_trainer._report.drawing import ACCENT, FAINT, INK, Panel, shortened
from xf_trainer._report.findings import Findings

_MOST_CLASSES = 10
_MOST_TARGETS = 17
_MOST_POINTS = 20_000


def fit_panels(findings: Findings, task: Task) -> list[Panel]:
    """Return the learning curves, after a target's charts or the first chart of each of several."""
    curves = Panel("Learning curves", partial(_learning_curves, findings, task))
    if len(task.parts) == 1:
        return [*_target_panels(findings, task), curves]
    panels: list[Panel] = []
    for part, rows, y_true, outputs in task.by_target(findings.truth, findings.outputs):
        if len(y_true) and len(panels) < _MOST_TARGETS:
            known = replace(findings, truth=y_true, outputs=outputs, weights=findings.weights[rows])
            first = _target_panels(known, part)[0]
            panels.append(replace(first, title=f"{first.title} of {shortened(part.target)}"))
    return [*panels, curves]


def _target_panels(findings: Findings, task: Task) -> list[Panel]:
    """Return the charts that suit the task.

    Each chart takes one target for each row and, of two classes, treats the second as positive.
    """
    y_true, outputs = findings.truth[:, 0], findings.outputs
    if isinstance(task, TwoClasses):
        y_true, outputs = task.oriented(findings.truth, outputs)
        task = replace(task, classes=task.classes[:: 1 if task.measured_class else -1])
    charts = {
        "binary": {
            "Calibration": _calibration,
            "ROC curve": _roc,
            "Precision and recall": _precision,
        },
        "multiclass": {"Calibration": _calibration, "Confusion matrix": _confusion},
        "quantiles": {
            "Coverage": _coverage,
            "Coverage by the predicted median": _intervals,
            "Residuals": _residuals,
        },
    }.get(task.kind, {"Calibration": _calibration, "Residuals": _residuals})
    findings = replace(findings, truth=y_true, outputs=outputs)
    return [Panel(title, partial(draw, findings, task)) for title, draw in charts.items()]


def _learning_curves(findings: Findings, task: Task, axes: Axes) -> None:
    for history in findings.histories:
        (training,) = axes.plot(history.epochs, history.training_losses, color=FAINT, linewidth=1)
        (validation,) = axes.plot(history.epochs, history.validation_losses, color=INK, linewidth=1)
        loss = history.validation_losses[history.epochs.index(history.best_epoch)]
        (kept,) = axes.plot(history.best_epoch, loss, "o", color=ACCENT, markersize=4)
    axes.legend([training, validation, kept], ["training, with mixup", "validation", "kept"])
    axes.set(xlabel="epoch", ylabel=findings.loss_name)


def _roc(findings: Findings, task: Task, axes: Axes) -> None:
    curve = roc_curve(
        findings.truth, findings.outputs[:, 1], pos_label=1, sample_weight=findings.weights
    )
    axes.plot(*curve[:2], color=INK)
    axes.plot([0, 1], [0, 1], ":", color=FAINT)
    axes.set(xlabel="false positive rate", ylabel="true positive rate")


def _precision(findings: Findings, task: Task, axes: Axes) -> None:
    precision, recall, _ = precision_recall_curve(
        findings.truth, findings.outputs[:, 1], pos_label=1, sample_weight=findings.weights
    )
    axes.plot(recall[:-1], precision[:-1], color=INK)
    rate = float(np.average(findings.truth, weights=findings.weights))
    axes.axhline(rate, linestyle=":", color=FAINT, label="at random")
    axes.set(xlabel=f"recall of {shortened(task.classes[1])}", ylabel="precision", ylim=(0, None))
    axes.legend()


def _means_by_rank(ranked: NDArray[Any], weights: NDArray[Any], *series: NDArray[Any]) -> Doubles:
    """Return the means of `ranked` and each series in up to ten equal bins, [1 + series, bins]."""
    parts = np.array_split(
        np.argsort(ranked, kind="stable"), int(np.clip(len(ranked) // 40, 1, 10))
    )
    return np.array(
        [[np.average(s[part], weights=weights[part]) for part in parts] for s in (ranked, *series)]
    )


def _calibration(findings: Findings, task: Task, axes: Axes) -> None:
    """Draw a calibration curve over the predictions' range, on log axes if they are skewed."""
    outputs = findings.outputs.astype(np.float64)
    if len(task.classes) > 2:
        subject = "confidence"
        y_true = outputs.argmax(axis=1) == findings.truth
        predicted = outputs.max(axis=1)
    else:
        subject = "prediction"
        y_true = findings.truth + task.origin
        predicted = outputs[:, -1] + task.origin
    squared_errors = np.square(y_true - predicted)
    x, y, squares = _means_by_rank(predicted, findings.weights, y_true, squared_errors)
    spread = x * (1 - x) if task.classes else squares
    errors = 2 * np.sqrt(spread * len(x) / len(y_true))
    axes.fill_between(
        x, x - errors, x + errors, color=FAINT, alpha=0.25, linewidth=0, label="chance"
    )
    axes.plot(x, x, ":", color=FAINT)
    axes.plot(
        x, y, "o-", color=INK, markersize=4, label="tenths of the rows" if len(x) == 10 else "rows"
    )
    overall = (np.average(values, weights=findings.weights) for values in (predicted, y_true))
    axes.plot(*overall, "D", color=ACCENT, markersize=5, label="all rows")
    if min(x.min(), y.min()) > 0 and x.max() > 4 * np.median(x):
        axes.set(xscale="log", yscale="log", ylim=(min(x.min(), y.min()) / 2, None))
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
            axis.set_minor_formatter(NullFormatter())
            axis.set_major_locator(LogLocator(subs=(1, 3) if x.max() < 1e3 * x.min() else (1,)))
    else:
        axes.locator_params(nbins=4)
    observed = "share correct" if len(task.classes) > 2 else "mean target"
    if len(task.classes) == 2:
        observed = f"share of {shortened(task.classes[1])}"
    axes.set(xlabel=f"mean {subject}", ylabel=observed)
    axes.legend()


def _below(findings: Findings, task: Task) -> Flags:
    """Return whether each target is at or below each predicted quantile, [rows, quantiles]."""
    return np.asarray(
        findings.truth[:, None] <= cast(Quantiles, task).requested_outputs(findings.outputs)
    )


def _coverage(findings: Findings, task: Task, axes: Axes) -> None:
    shares = np.average(_below(findings, task), 0, findings.weights)
    axes.plot([0, 1], [0, 1], ":", color=FAINT)
    axes.plot(task.quantiles, shares, "o", color=INK, markersize=4)
    axes.set(xlabel="quantile", ylabel="share of rows at or below it")


def _intervals(findings: Findings, task: Task, axes: Axes) -> None:
    medians = task.predictions(findings.outputs)
    x, *curves = _means_by_rank(medians, findings.weights, *_below(findings, task).T)
    for level, shares in zip(task.quantiles, curves, strict=True):
        axes.axhline(level, linestyle=":", color=FAINT)
        axes.plot(x, shares, "o-", color=INK, markersize=3)
    axes.set(xlabel="predicted median", ylabel="share at or below each quantile", ylim=(0, 1))
    axes.locator_params("x", nbins=4)


def _confusion(findings: Findings, task: Task, axes: Axes) -> None:
    y_true = findings.truth.astype(np.int64)
    sizes = np.bincount(y_true, minlength=len(task.classes))
    shown = np.sort(np.argsort(-sizes, kind="stable")[:_MOST_CLASSES])
    counts = confusion_matrix(y_true, findings.outputs.argmax(axis=1), labels=shown)
    shares = counts / np.maximum(sizes[shown, None], 1)
    axes.pcolormesh(shares, cmap="Blues", vmin=0, vmax=1)
    for row, column in zip(*counts.nonzero(), strict=True):
        colour = "white" if shares[row, column] > 0.6 else "black"
        x, y = column + 0.5, row + 0.5
        axes.text(x, y, counts[row, column], ha="center", va="center", color=colour, size=7)
    ticks = np.arange(len(shown)) + 0.5
    labels = [shortened(task.classes[i], 10) for i in shown]
    axes.set_xticks(ticks, labels, rotation=45, ha="right")
    axes.set_yticks(ticks, labels)
    axes.invert_yaxis()
    ylabel = "actual, commonest classes" if len(shown) < len(sizes) else "actual"
    axes.set(xlabel="predicted", ylabel=ylabel)


def _residuals(findings: Findings, task: Task, axes: Axes) -> None:
    shown = slice(None, None, 1 + len(findings.truth) // _MOST_POINTS)
    predicted = task.predictions(findings.outputs[shown])
    residuals = findings.truth[shown] + task.origin - predicted
    axes.scatter(predicted, residuals, s=4, color=INK, alpha=0.3, linewidths=0, rasterized=True)
    axes.axhline(0, linestyle=":", color=FAINT)
    axes.set(xlabel="predicted", ylabel="actual - predicted")
    axes.locator_params("x", nbins=4)
