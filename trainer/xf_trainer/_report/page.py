"""The report as one HTML page that fetches nothing and runs no script."""

from functools import partial

import jinja2

from xf_runtime._base import as_flag, printable, worded
from xf_runtime._format import GraphFile
from xf_runtime._tasks import cutoff_of, format_number
from xf_trainer._report.comparison import compare
from xf_trainer._report.effects import measure_effects
from xf_trainer._report.findings import Findings, Predict

_TITLES = {
    "auc": "AUC",
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R²",
    "f1": "F1",
    "brier": "Brier score",
}


def _heading(metric: str) -> str:
    name, _, target = metric.partition("/")
    title = name.upper() if cutoff_of(name) else name.replace("_", " ").capitalize()
    return _TITLES.get(name, title) + (f" of {printable(target)}" if target else "")


def render(graph: GraphFile, run: Predict, findings: Findings) -> str:
    # matplotlib is slow to import
    from xf_trainer._report.column_charts import effect_panels, reliance_panels
    from xf_trainer._report.fit_charts import fit_panels

    card, task = graph.card, findings.task
    effects = measure_effects(graph, run, findings)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "number": format_number,
        "printable": printable,
        "worded": partial(worded, wording=as_flag),
        "count": "{:,}".format,
        "heading": _heading,
    }
    return environment.get_template("report.html.jinja").render(
        task=task,
        saved_task=card.task,
        network=card.architecture,
        training=card.training,
        findings=findings,
        comparison=compare(task, findings),
        loss=task.loss_metric,
        fit=fit_panels(findings, task),
        reliance=reliance_panels(card, findings, effects),
        n_explained=len(effects.contributions),
        effects=effect_panels(task.parts[0], effects),
    )
