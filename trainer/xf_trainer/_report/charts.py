"""The report's pictures, as SVG."""

import io
import warnings
from collections.abc import Iterator, Sequence

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.calibration import calibration_curve
from sklearn.metrics import confusion_matrix, roc_curve

from xf_runtime._base import printable
from xf_runtime._format import Card, Target
from xf_trainer._report.findings import Findings

_INK, _ACCENT, _FAINT = "#2457a6", "#d9822b", "#9aa3af"
_MOST_BARS = 20
_MOST_CLASSES = 15
_STYLE = {
    "text.parse_math": False,  # a dollar sign in a column's name is a dollar sign
    "svg.fonttype": "none",  # the browser draws the text, in whatever script
    "svg.hashsalt": "excelformer",
    "font.family": "sans-serif",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": _FAINT,
    "axes.titlelocation": "left",
    "axes.titleweight": "bold",
    "axes.titlesize": 10,
    "legend.frameon": False,
}


def draw(card: Card, findings: Findings) -> dict[str, bytes]:
    """Each picture, by what it shows."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings(action="ignore"):
        return {name: _svg(figure) for name, figure in _figures(card, findings)}


def _figures(card: Card, findings: Findings) -> Iterator[tuple[str, Figure]]:
    target = card.schema.target
    figure = Figure(figsize=(10, 3.3), layout="constrained")
    draw_fit, n_panels = _FITS[target.task]
    curves, *others = figure.subplots(1, 1 + n_panels)
    _learning_curves(curves, findings)
    draw_fit(others, findings, target)
    yield "fit", figure
    yield "importance", _importance(card, findings)


def _svg(figure: Figure) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format="svg", dpi=150, metadata={"Date": None, "Creator": None})
    return content.getvalue()


def _label(text: object, limit: int = 32) -> str:
    whole = printable(str(text))
    return whole if len(whole) <= limit else whole[: limit - 1] + "\N{HORIZONTAL ELLIPSIS}"


def _learning_curves(axes: Axes, findings: Findings) -> None:
    for history in findings.histories:
        (training,) = axes.plot(history.epochs, history.training_losses, color=_FAINT, linewidth=1)
        (validation,) = axes.plot(
            history.epochs, history.validation_losses, color=_INK, linewidth=1
        )
        loss = history.validation_losses[history.epochs.index(history.best_epoch)]
        (kept,) = axes.plot(history.best_epoch, loss, "o", color=_ACCENT, markersize=4)
    axes.legend([training, validation, kept], ["training, with mixup", "validation", "kept"])
    axes.set(title="Learning curves", xlabel="epoch", ylabel=findings.loss_name)


def _roc_and_calibration(panels: Sequence[Axes], findings: Findings, target: Target) -> None:
    roc, calibration = panels
    truth, scores = findings.truth, findings.outputs[:, 1]
    roc.plot(*roc_curve(truth, scores, pos_label=1)[:2], color=_INK)
    roc.set(title="ROC curve", xlabel="false positive rate", ylabel="true positive rate")
    n_bins = int(np.clip(len(truth) // 30, 2, 10))
    observed, predicted = calibration_curve(
        truth, scores, pos_label=1, n_bins=n_bins, strategy="quantile"
    )
    calibration.plot(predicted, observed, "o-", color=_INK, markersize=4)
    predicts = f"predicted probability of {_label(target.classes[1], 20)}"
    calibration.set(title="Calibration", xlabel=predicts, ylabel="observed share")
    for axes in panels:
        axes.plot([0, 1], [0, 1], ":", color=_FAINT)


def _confusion(panels: Sequence[Axes], findings: Findings, target: Target) -> None:
    (axes,) = panels
    truth = findings.truth.astype(np.int64)
    sizes = np.bincount(truth, minlength=len(target.classes))
    shown = np.sort(np.argsort(-sizes, kind="stable")[:_MOST_CLASSES])
    counts = confusion_matrix(truth, findings.outputs.argmax(axis=1), labels=shown)
    shares = counts / np.maximum(sizes[shown, None], 1)
    axes.pcolormesh(shares, cmap="Blues", vmin=0, vmax=1)
    for row, column in zip(*counts.nonzero(), strict=True):
        colour = "white" if shares[row, column] > 0.6 else "black"
        axes.text(
            column + 0.5,
            row + 0.5,
            counts[row, column],
            ha="center",
            va="center",
            color=colour,
            size=7,
        )
    ticks, labels = np.arange(len(shown)) + 0.5, [_label(target.classes[i], 16) for i in shown]
    axes.set_xticks(ticks, labels, rotation=30, ha="right")
    axes.set_yticks(ticks, labels)
    axes.invert_yaxis()
    title = "Confusion matrix" + ", commonest classes" * (len(shown) < len(sizes))
    axes.set(title=title, xlabel="predicted", ylabel="actual")


def _residuals(panels: Sequence[Axes], findings: Findings, target: Target) -> None:
    scatter, histogram = panels
    predicted = target.outputs.central(findings.outputs)[:, 0].astype(np.float64)
    residuals = findings.truth - predicted
    scatter.scatter(
        predicted + target.origin,
        residuals,
        s=4,
        color=_INK,
        alpha=0.3,
        linewidths=0,
        rasterized=True,
    )
    scatter.axhline(0, linestyle=":", color=_FAINT)
    scatter.set(title="Residuals", xlabel="predicted", ylabel="actual - predicted")
    reach = np.quantile(abs(residuals), 0.99) or 1
    histogram.hist(residuals.clip(-reach, reach), 41, range=(-reach, reach), color=_INK)
    histogram.set(title="Their spread", xlabel="actual - predicted", ylabel="rows")
    for axes in panels:
        axes.locator_params("x", nbins=4)


_FITS = {
    "binary": (_roc_and_calibration, 2),
    "multiclass": (_confusion, 1),
    "regression": (_residuals, 2),
}


def _importance(card: Card, findings: Findings) -> Figure:
    information = {name: max(card.mutual_information[s]) for name, s in card.schema.spans.items()}
    names = sorted(information, key=lambda name: -findings.importances[name])[:_MOST_BARS]
    figure = Figure(figsize=(10, 1 + 0.21 * len(names)), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True)
    places = range(len(names))
    left.barh(places, [findings.importances[name] for name in names], color=_INK)
    left.set(title="Permutation importance", xlabel="rise in validation loss when shuffled")
    left.set_yticks(places, map(_label, names))
    left.invert_yaxis()
    right.barh(places, [information[name] for name in names], color=_ACCENT)
    right.set(title="Mutual information", xlabel="nats, of the column alone")
    return figure
