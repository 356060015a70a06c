"""`xf-inspect`."""

import json
from pathlib import Path
from typing import Any

import click

from xf_runtime._base import format_table
from xf_runtime._cli.common import PATH, Command
from xf_runtime._scoring import diagnose, inspect_model
from xf_runtime._tasks import Task

_EXAMPLES = """\b
Examples:
  xf-inspect models/churn
  xf-inspect model.onnx --json
  xf-inspect --doctor"""


@click.command("xf-inspect", cls=Command, epilog=_EXAMPLES)
@click.argument("model", type=PATH, required=False)
@click.option(
    "--doctor", is_flag=True, help="Say which backends can run here, and how to mend the rest."
)
@click.option("--json", "as_json", is_flag=True, help="Print everything, as JSON.")
def main(model: Path | None, as_json: bool, doctor: bool) -> None:
    """Describe MODEL, a model's folder or one .onnx file, and check its files for damage."""
    if (model is None) != doctor:
        raise click.UsageError("Name a MODEL, or pass --doctor.")
    if model is None:
        checks = diagnose()
        click.echo(
            json.dumps(checks, indent=2) if as_json else "\n".join(map(_describe_check, checks))
        )
        return
    task, facts = inspect_model(model)
    click.echo(json.dumps(facts, indent=2) if as_json else _describe(task, facts))


def _describe_check(check: dict[str, Any]) -> str:
    packages = ", ".join(f"{name} {version}" for name, version in check["packages"].items())
    verdict = "yes" if check["can_run"] else "no"
    lines = [f"{check['name']:<9} {verdict:<4} {check['found']}".rstrip()]
    for label, text in (("has", packages), ("to mend", check["remedy"])):
        if text:
            lines.append(f"{'':<14} {label}: {text}")
    return "\n".join(lines)


def _describe(task: Task, facts: dict[str, Any]) -> str:
    network, training = facts["architecture"], facts["training"]
    summary = [
        ("target", task.describe()),
        (
            "network",
            f"{network['n_members']} x ExcelFormer with layers = {network['n_layers']}, "
            f"d = {network['d_model']}, heads = {network['n_heads']}, "
            f"leading tokens = {network['n_leading']}, blocks = {network['n_blocks']}",
        ),
        ("training", f"{training['rows']:,} rows, preset {training['preset']}"),
        *task.metric_lines(training["measured_on"], training["metrics"]),
        ("constant baseline", task.describe_metrics(training["baseline"])),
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
