"""The `xf-train` command."""

import logging
from pathlib import Path
from typing import Any

import click

from xf_runtime._cli import (
    PATH,
    TABLE,
    Amount,
    Command,
    pop_read_options,
    reading_options,
    threads_option,
)
from xf_runtime._schema import ON_BAD_VALUE
from xf_trainer._job import TrainingJob, run_training
from xf_trainer._settings import (
    DEVICES,
    MIXES,
    PRESETS,
    TASK_CHOICES,
    TUNINGS,
    Settings,
    loss_names,
    read_config,
)

logger = logging.getLogger(__name__)

_EXAMPLES = """\b
Examples:
  xf-train customers.csv --target churned --out models/churn
  xf-train sales.parquet --target price --out models/price --preset best --time-limit 900
  xf-train policies.csv --target claims --out models/claims --loss poisson --exposure years
  xf-train sales.parquet --target price --out models/price --tune full --trials 50 --resume"""


@click.command("xf-train", cls=Command, epilog=_EXAMPLES)
@click.argument("inputs", metavar="DATA...", type=TABLE, nargs=-1, required=True)
@click.option(
    "--target",
    "targets",
    metavar="COL",
    multiple=True,
    required=True,
    help="The column to predict. Repeat it for several.",
)
@click.option("--out", metavar="DIR", type=PATH, required=True, help="The model's folder.")
@click.option("--overwrite", is_flag=True, help="Replace the model that is in DIR.")
@click.option(
    "--valid", metavar="FILE", type=PATH, help="Validation rows. Default: a fifth of DATA."
)
@click.option("--task", type=click.Choice(TASK_CHOICES), help="Default: judged from the target.")
@click.option("--drop", metavar="COL", multiple=True, help="Leave this column out.")
@click.option("--categorical", metavar="COL", multiple=True, help="Take this column as a category.")
@click.option("--numeric", metavar="COL", multiple=True, help="Take this column as a number.")
@click.option("--missing", metavar="[COL=]VALUE", multiple=True, help="Take this value as a gap.")
@click.option("--weight", metavar="COL", help="The column that holds each row's weight.")
@click.option("--text", metavar="COL", multiple=True, help="Learn from this column's words.")
@click.option("--increasing", metavar="COL", multiple=True, help="Never predict less for more.")
@click.option("--decreasing", metavar="COL", multiple=True, help="Never predict more for more.")
@click.option("--trend", metavar="COL", multiple=True, help="Extrapolate along this column.")
@click.option("--offset", metavar="COL", help="Add this column before the link.")
@click.option(
    "--loss",
    metavar="[TARGET=]LOSS",
    multiple=True,
    help=f"For a regression: {', '.join(loss_names())}. Default: squared.",
)
@click.option("--exposure", metavar="COL", help="Predict a rate, times this column.")
@click.option("--rank-within", metavar="COL", help="Learn to order the rows of each such query.")
@click.option("--quantiles", metavar="Q,Q,...", help="Predict these, such as 0.05,0.5,0.95.")
@click.option(
    "--threshold",
    metavar="[TARGET=]NUMBER|RULE",
    multiple=True,
    help="For two classes: a probability, f1, balanced-accuracy, precision=P or recall=R.",
)
@click.option(
    "--positive",
    metavar="[TARGET=]CLASS",
    multiple=True,
    help="Of two classes, the one that is looked for.",
)
@click.option("--class-weight", metavar="balanced|LABEL=W,...", help="Weigh classes in the loss.")
@click.option(
    "--metric", metavar="NAME", help="What stopping and tuning watch, such as auc or ndcg@5."
)
@click.option("--split-time", metavar="COL", help="Hold out the latest rows by this column.")
@click.option("--split-group", metavar="COL", help="Keep this column's groups whole in splits.")
@click.option("--from", "init_model", metavar="MODEL", type=PATH, help="Update this model.")
@click.option("--max-features", type=int, metavar="N", help="Keep the N most useful features.")
@click.option("--preset", type=click.Choice(PRESETS), help="How much time to trade for accuracy.")
@click.option("--mix", type=click.Choice(MIXES), help="Hidden-Mix, Swap-Mix or no mixup.")
@click.option("--config", metavar="FILE.toml", type=PATH, help="Settings. Options win over it.")
@click.option("--tune", type=click.Choice(TUNINGS), help="Search the mixup, or all the settings.")
@click.option("--trials", type=int, metavar="N", help=f"For --tune. Default: {Settings.trials}.")
@click.option("--distill", is_flag=True, default=None, help="Save a small, fast student instead.")
@click.option("--teacher", metavar="MODULE:FACTORY", help="Learn from this scikit-learn estimator.")
@click.option(
    "--teacher-column",
    metavar="COL",
    multiple=True,
    help="Learn from these out-of-fold predictions too.",
)
@click.option("--time-limit", type=Amount(0), metavar="SECONDS", help="Shorten training to fit.")
@click.option("--mlflow", is_flag=True, default=None, help="Log the run and the model to MLflow.")
@click.option("--resume", is_flag=True, help="Continue after Ctrl-C or a kill.")
@click.option("--seed", type=int, metavar="N", help=f"Default: {Settings.seed}.")
@click.option("--device", type=click.Choice(DEVICES), help="Default: a GPU if torch finds one.")
@threads_option
@click.option(
    "--on-bad-value",
    type=click.Choice(ON_BAD_VALUE),
    help="Stop at a cell that cannot be read (the default), or take it as missing.",
)
@reading_options
def main(config: Path | None, **options: Any) -> None:
    """Fit ExcelFormer to the table in DATA, and write a model that xf-score can use at once.

    DATA is a file, a folder or a glob: CSV, Parquet, Arrow, JSON Lines, xlsx or Delta, here or in
    an object store. It may also be - for CSV on standard input, or a database's URI with --query.
    """
    names = ("inputs", "targets", "out", "valid", "overwrite", "resume")
    job = TrainingJob(
        reading=pop_read_options(options), **{name: options.pop(name) for name in names}
    )
    values = read_config(config) if config else {}
    values |= {name: value for name, value in options.items() if value not in (None, ())}
    if "trials" in values and "tune" not in values:
        raise click.UsageError("--trials is for a search. Add --tune mix or --tune full.")
    if run_training(job, Settings.of(values, job.targets)):
        logger.info("Wrote %s, with a report in %s.", job.out, job.out / "report.html")
