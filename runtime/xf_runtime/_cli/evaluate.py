"""`xf-evaluate`."""

from collections.abc import Iterator
from typing import Any

import click

from xf_runtime._base import DataQualityError, format_table, printable, quoted
from xf_runtime._cli.common import (
    PATH,
    TABLE,
    Command,
    pop_fields,
    pop_read_options,
    reading_options,
    scoring_options,
)
from xf_runtime._monitoring import Estimate, describe_estimate
from xf_runtime._scoring import EvaluationJob, ScoringOptions, run_evaluation
from xf_runtime._tasks import format_number

_EXAMPLES = """\b
Examples:
  xf-evaluate models/churn --data june.csv --against catboost_score --by region
  xf-evaluate models/live models/retrained --data june.csv --no-worse --json verdict.json

Exit status: 0 done; 2 bad usage, input or model; 3 the gate failed; 1 anything else."""


@click.command("xf-evaluate", cls=Command, epilog=_EXAMPLES)
@click.argument("models", metavar="MODEL...", type=PATH, nargs=-1, required=True)
@click.option(
    "--data",
    metavar="FILE",
    type=TABLE,
    multiple=True,
    required=True,
    help="Rows with their target.",
)
@click.option("--target", metavar="COL", help="Default: the first model's, or all of them.")
@click.option("--rank-within", metavar="COL", help="Judge the order within these queries.")
@click.option("--weight", metavar="COL", help="Each row's weight. Default: the model's column.")
@click.option(
    "--positive",
    metavar="[TARGET=]CLASS",
    multiple=True,
    help="Of two classes. Default: the first model's.",
)
@click.option("--against", metavar="COL", multiple=True, help="Compare with these predictions too.")
@click.option("--by", metavar="COL", help="Break the metrics down by group or period.")
@click.option("--metric", metavar="NAME", help="For --by and --no-worse. Default: the loss.")
@click.option("--no-worse", is_flag=True, help="Fail if a later model is clearly worse.")
@click.option("--json", metavar="FILE", type=PATH, help="Write all the findings here.")
@scoring_options
@reading_options
def main(**options: Any) -> None:
    """Measure each MODEL on labelled rows, with 95% intervals and its difference from the first."""
    job = pop_fields(EvaluationJob, options)
    findings = run_evaluation(job, ScoringOptions(reading=pop_read_options(options), **options))
    click.echo("\n\n".join(_sections(findings)))
    if findings["violations"]:
        raise DataQualityError("\n".join(findings["violations"]))


def _sections(findings: dict[str, Any]) -> Iterator[str]:
    weighted = f", weighted by {quoted(findings['weight'])}" if findings["weight"] else ""
    measured = f"{findings['rows']:,} rows of {quoted(findings['target'])}{weighted}"
    yield f"On {measured}, with 95% intervals."
    if findings["positive"] is not None:
        positive = quoted(findings["positive"])
        yield f"Precision, recall, f1, the means and the tables are of {positive}."
    for model in findings["models"]:
        heading = ("metric", "value", "less the first's" if model["differences"] else "", "")
        lines = [(name, *_cells(model, name)) for name in model["metrics"]]
        yield f"{printable(model['name'])}\n{format_table([heading, *lines])}"
        for table in (value for value in model.values() if isinstance(value, list)):
            rows = (list(map(format_number, line.values())) for line in table)
            yield format_table([list(table[0]), *rows])
    if findings["groups"]:
        for i in range(len(findings["models"])):
            yield _by_group(findings, i)


def _by_group(findings: dict[str, Any], i: int) -> str:
    model, metric = findings["models"][i], findings["metric"]
    means = [name for name in model["metrics"] if name in ("mean_prediction", "mean_actual")]
    lines = [(findings["by"], "rows", *means, metric, "less the first's" if i else "", "")]
    for group in findings["groups"]:
        entry = group["models"][i]
        values = (format_number(entry["metrics"][name]["value"]) for name in means)
        lines.append((group["group"][:40], f"{group['rows']:,}", *values, *_cells(entry, metric)))
    return f"{printable(model['name'])}, by {quoted(findings['by'])}\n{format_table(lines)}"


def _cells(model: dict[str, Any], metric: str) -> tuple[str, str, str]:
    value = describe_estimate(Estimate(**model["metrics"][metric]))
    if metric.startswith("mean_actual") or metric not in model["differences"]:
        return value, "", ""
    difference = dict(model["differences"][metric])
    verdict = difference.pop("verdict")
    return value, describe_estimate(Estimate(**difference)), verdict or ""
