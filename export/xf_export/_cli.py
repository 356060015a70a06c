"""`xf-export`."""

import logging
from typing import Any

import click

from xf_export._export import export_model
from xf_runtime._cli.common import PATH, Command
from xf_runtime._graph_file import PRECISIONS

logger = logging.getLogger(__name__)

_EXAMPLES = """\b
Examples:
  xf-export models/churn --trt
  xf-export models/churn --trt --precision fp16 --out /srv/churn"""


@click.command("xf-export", cls=Command, epilog=_EXAMPLES)
@click.argument("model", metavar="DIR", type=PATH)
@click.option("--precision", type=click.Choice(PRECISIONS), default="fp32", show_default=True)
@click.option("--trt", is_flag=True, help="Build a TensorRT engine as well.")
@click.option("--max-batch", type=int, help="The engine's largest batch. Default: by model width.")
@click.option("--out", metavar="DIR", type=PATH, help="Export to a copy of the model here.")
def main(**options: Any) -> None:
    """Write the ONNX graph of the model in DIR, after checking it against the trained network."""
    logger.info("Wrote %s", export_model(**options))
