"""`xf-export`."""

from typing import Any

import click

from xf_export._export import export_model
from xf_runtime._cli import PATH, TABLE, Command, pop_read_options, reading_options
from xf_runtime._format import PRECISIONS
from xf_runtime._schema import ON_BAD_VALUE

_EXAMPLES = """\b
Examples:
  xf-export models/churn --trt --precision fp16
  xf-export models/churn --fused --gpu-arch 90 --out /srv/churn
  xf-export models/churn --precision int8 --data recent.csv"""


@click.command("xf-export", cls=Command, epilog=_EXAMPLES)
@click.argument("model", metavar="DIR", type=PATH)
@click.option("--precision", type=click.Choice(PRECISIONS), default="fp32", show_default=True)
@click.option(
    "--data", metavar="FILE", type=TABLE, help="Real rows: for int8, or to explain against."
)
@click.option("--trt", is_flag=True, help="Build a TensorRT engine as well.")
@click.option("--fused", is_flag=True, help="Compile the whole model as one fp16 GPU kernel.")
@click.option(
    "--gpu-arch", type=int, metavar="N", help="For --fused, such as 90. Default: this GPU."
)
@click.option("--max-batch", type=int, metavar="N", help="An engine's largest batch.")
@click.option("--raw-inputs", is_flag=True, help="Write model.raw.onnx, for other languages.")
@click.option("--triton", metavar="REPO", type=PATH, help="Add it to this Triton repository.")
@click.option("--triton-ensemble", is_flag=True, help="Around Triton's TensorRT or ONNX backend.")
@click.option("--out", metavar="DIR", type=PATH, help="Export to a copy of the model here.")
@click.option(
    "--on-bad-value",
    type=click.Choice(ON_BAD_VALUE),
    default="error",
    help="For --data, as in xf-score.",
)
@reading_options
def main(**options: Any) -> None:
    """Write the ONNX graph of the model in DIR, after checking it against the trained network."""
    reading = pop_read_options(options)
    reading_arguments = {k: v for k, v in vars(reading).items() if k != "is_parallel"}
    export_model(**options, **reading_arguments)
