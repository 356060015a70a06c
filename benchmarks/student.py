"""The student of `--distill` beside a tuned XGBoost: test error, and rows/s on one core."""

import json
from functools import partial
from pathlib import Path

import click
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.harness import best_rates, data_argument, heading, row, work_option
from benchmarks.tables import tables
from xf_runtime import Predictor

_XGBOOST = "xgboost_tuned"


@click.command(help=__doc__)
@data_argument
@click.argument("names", nargs=-1, required=True, metavar="all|core|TABLE...")
@click.option("--preset", default="default", show_default=True, help="The teacher's.")
@work_option
def main(data: Path, names: list[str], preset: str, work: Path) -> None:
    work /= f"student-{preset}"
    heading("Table", "Student", "Error / XGBoost's", "Rows/s", "XGBoost's rows/s", "Both met")
    for table in tables(data, names):
        found = table.measure(work, "test", "--preset", preset, "--distill")
        test = pq.read_table(table.path("test"))
        rows = pa.concat_tables([test] * -(-30_000 // len(test))).combine_chunks()
        predictor = Predictor.load(work / table.name, "cpu", threads=1)
        rate = best_rates({"": (partial(predictor.predict, rows), len(rows))})[""]
        ratio, theirs = (
            found["error"] / table.gbdt_error("test", _XGBOOST),
            table.facts["gbdt"][_XGBOOST]["rows_per_s_core"],
        )
        network = json.loads((work / table.name / "model.json").read_text())["architecture"]
        size = f"d = {network['d_model']}, layers = {network['n_layers']}"
        row(
            [
                table.name,
                size,
                f"{ratio:.3f}",
                f"{rate:,.0f}",
                f"{theirs:,}",
                "yes" if ratio <= 1.01 and rate >= theirs else "no",
            ]
        )


if __name__ == "__main__":
    main()
