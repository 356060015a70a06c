"""The report as one HTML page that fetches nothing and runs no script."""

import base64

import jinja2

from xf_runtime._base import printable
from xf_runtime._format import Card
from xf_runtime._monitoring import format_number
from xf_trainer._report.findings import Findings

_TITLES = {
    "auc": "AUC",
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R²",
    "log_loss": "Log loss",
    "accuracy": "Accuracy",
}


def render(card: Card, findings: Findings) -> str:
    from xf_trainer._report.charts import draw  # matplotlib is slow to import

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": format_number, "printable": printable, "count": "{:,}".format}
    # As images, the pictures are inert whatever text is in them.
    pictures = {name: base64.b64encode(svg).decode() for name, svg in draw(card, findings).items()}
    return environment.get_template("report.html.jinja").render(
        target=card.schema.target,
        network=card.architecture,
        training=card.training,
        findings=findings,
        pictures=pictures,
        titles=_TITLES,
    )
