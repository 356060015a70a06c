"""`xf-score`."""

import logging
from typing import Any

import click
import pyarrow as pa

from xf_runtime._base import format_table, progress_bar, thread_count
from xf_runtime._cli.common import (
    PATH,
    TABLE,
    Command,
    pop_fields,
    pop_read_options,
    reading_options,
    scoring_options,
)
from xf_runtime._features import COUNTS
from xf_runtime._scoring import ExplainOptions, Gates, Report, ScoringJob, ScoringOptions, run_job

logger = logging.getLogger(__name__)

_NOTABLE_DRIFT = 0.25
_MOST_COLUMNS_SHOWN = 10
_EXAMPLES = """\b
Examples:
  xf-score models/churn today.csv --out scores.csv --keep customer_id
  xf-score models/loans today.csv --out decisions.csv --reasons 3
  xf-score models/churn 'lake/*.parquet' --out scores.parquet --report report.json --max-drift 0.3

Exit status: 0 done; 2 bad usage, input or model; 3 a gate failed; 1 anything else."""


@click.command("xf-score", cls=Command, epilog=_EXAMPLES)
@click.argument("model", type=PATH)
@click.argument("inputs", metavar="INPUT...", type=TABLE, nargs=-1, required=True)
@click.option(
    "--out", type=TABLE, required=True, help="A .csv, .parquet, .arrow, .jsonl or database."
)
@click.option("--table", metavar="NAME", help="In that database. Its rows are replaced.")
@click.option("--append", is_flag=True, help="Add to that table's rows instead.")
@click.option("--keep", metavar="COL", multiple=True, help="Copy this column to the output.")
@click.option(
    "--threshold",
    metavar="[TARGET=]NUMBER",
    multiple=True,
    help="Predict the positive class from this probability up. Default: the model's.",
)
@click.option("--explain", is_flag=True, help="Add each column's contribution to the score.")
@click.option("--reasons", default=0, metavar="K", help="Add the K columns that raised it most.")
@click.option(
    "--label", metavar="CLASS|TARGET", help="What to explain, or the class of a threshold."
)
@click.option("--effort", default=1.0, metavar="FACTOR", help="On the work of explaining.")
@scoring_options
@click.option("--report", type=PATH, help="Write counts, drift and speed to this JSON file.")
@click.option("--max-unseen", metavar="[COL=]SHARE", multiple=True, help="Limit on unseen levels.")
@click.option("--max-drift", metavar="[COL=]PSI", multiple=True, help="Limit on drift.")
@click.option(
    "--min-rows", type=click.IntRange(min=0), metavar="N", help="The fewest rows to accept."
)
@click.option(
    "--escape-formulas/--no-escape-formulas",
    default=None,
    help="In a CSV, put ' before all text that starts like a formula, or none. "
    "Default: before text that could call something.",
)
@click.option("--evaluate", is_flag=True, help="Compare with the input's target column.")
@reading_options
def main(**options: Any) -> None:
    """Score tables with MODEL, which is a model's folder or one .onnx file.

    An INPUT is a file, a folder or a glob, here or in an object store, or a database's URI. As an
    INPUT or as --out, - is CSV on standard input or output.

    The output has the kept columns, the prediction, and any probabilities or quantiles.
    """
    label = options["label"]
    if not (options["explain"] or options["reasons"]) and options["threshold"]:
        options["label"] = None  # --label then names only the threshold's class
    options |= {
        "explaining": pop_fields(ExplainOptions, options),
        "gates": pop_fields(Gates, options),
    }
    options["label"] = label
    job = pop_fields(ScoringJob, options)
    scoring = ScoringOptions(reading=pop_read_options(options), **options)
    pa.set_cpu_count(thread_count(scoring.threads))
    with progress_bar(logger, unit=" rows", unit_scale=True) as bar:
        report = run_job(job, scoring, int if bar is None else bar.update)
    logger.info("%s", _summary(report))


def _summary(report: Report) -> str:
    lines = [
        f"Scored {report['rows']:,} rows in {report['seconds']:.1f} s "
        f"({report['rows_per_second']:,.0f} rows/s) on {report['backend']}, {report['precision']}."
    ]
    notable = [
        (name, column)
        for name, column in report["columns"].items()
        if any(column[count] for count in COUNTS) or column["drift"] > _NOTABLE_DRIFT
    ]
    notable.sort(key=lambda item: (-item[1]["unparsable"] - item[1]["unseen"], -item[1]["drift"]))
    if notable:
        rows = [
            (name, *(f"{column[count]:,}" for count in COUNTS), f"{column['drift']:.3f}")
            for name, column in notable[:_MOST_COLUMNS_SHOWN]
        ]
        lines.append(format_table([("column", *COUNTS, "drift"), *rows]))
    if len(notable) > _MOST_COLUMNS_SHOWN:
        lines.append(f"  and {len(notable) - _MOST_COLUMNS_SHOWN} more columns: see --report")
    lines.append(f"Drift of the predictions (PSI): {report['prediction_drift']:.3f}")
    if "metrics" in report:
        metrics = report["metrics_text"] or "no metrics"
        lines.append(f"On {report['evaluated_rows']:,} rows with a target: {metrics}")
    return "\n".join(lines)
