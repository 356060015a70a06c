"""`xf-inspect`."""

import json
from pathlib import Path
from typing import Any

import click

from xf_runtime._base import format_table
from xf_runtime._cli.common import PATH, Command
from xf_runtime._format import Target
from xf_runtime._monitoring import describe_metrics
from xf_runtime._scoring import inspect_model

_EXAMPLES = """\b
Examples:
  xf-inspect models/churn
  xf-inspect model.onnx --json"""


@click.command("xf-inspect", cls=Command, epilog=_EXAMPLES)
@click.argument("model", type=PATH)
@click.option("--json", "as_json", is_flag=True, help="Print everything, as JSON.")
def main(model: Path, as_json: bool) -> None:
    """Describe MODEL, a model's folder or one .onnx file, and check its files for damage."""
    facts = inspect_model(model)
    click.echo(json.dumps(facts, indent=2) if as_json else _describe(facts))


def _describe(facts: dict[str, Any]) -> str:
    network, training = facts["architecture"], facts["training"]
    target = Target(
        facts["target"],
        facts["task"],
        facts["classes"],
        loss=facts["loss"] or "",
        quantiles=facts["quantiles"],
        threshold=facts["threshold"],
    )
    summary = [
        ("target", target.describe()),
        (
            "network",
            f"{network['n_members']} x ExcelFormer with {network['n_layers']} layers, "
            f"d = {network['d_model']}, {network['n_heads']} heads",
        ),
        ("training", f"{training['rows']:,} rows, preset {training['preset']}"),
        (training["measured_on"], describe_metrics(training["metrics"])),
        ("constant baseline", describe_metrics(training["baseline"])),
        *(
            ("graph", f"{g['file']} ({g['precision']}, {g['sha256'][:12]})")
            for g in facts["graphs"]
        ),
        *(
            ("engine", f"{e['backend']} ({e['precision']}, {e['library']} {e['library_version']})")
            for e in facts["engines"]
        ),
    ]
    features = [(f["name"], f["kind"], f"{f['mutual_information']:.4f}") for f in facts["features"]]
    heading = ("feature, in the mask's order", "kind", "mutual information")
    return f"{format_table(summary)}\n\n{format_table([heading, *features])}"
