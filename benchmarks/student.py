"""The student of `--distill` beside a tuned XGBoost: test error, and rows/s on one core."""

from functools import partial
from pathlib import Path

import click
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import xgboost_peer
from benchmarks.harness import best_rates, data_argument, heading, row, work_option
from benchmarks.tables import error, tables
from xf_runtime import Predictor

_LEAST_ROWS = 30_000


@click.command(help=__doc__)
@data_argument
@click.argument("names", nargs=-1, required=True, metavar="all|core|TABLE...")
@click.option("--preset", default="default", show_default=True, help="The teacher's.")
@work_option
def main(data: Path, names: list[str], preset: str, work: Path) -> None:
    work /= f"student-{preset}"
    heading("Table", "Error / XGBoost's", "Rows/s", "XGBoost's rows/s", "Both met")
    for table in tables(data, names):
        found = table.measure(work, "test", "--preset", preset, "--distill")
        student = Predictor.load(work / table.name, "native", threads=1)
        trees = xgboost_peer.tuned(table, work)
        x, y = xgboost_peer.arrays(table)["test"]
        # The manifest's XGBoost was tuned apart from this one, and the better of the two counts.
        ratio = found["error"] / min(
            error(y, xgboost_peer.predict(trees, x)), table.gbdt_error("test", "xgboost_tuned")
        )
        n_copies = -(-_LEAST_ROWS // len(x))
        rows = pa.concat_tables([pq.read_table(table.path("test"))] * n_copies).combine_chunks()
        calls = {
            "ours": partial(student.predict, rows),
            "theirs": partial(trees.predict, np.tile(x, (n_copies, 1))),
        }
        ours, theirs = best_rates({k: (call, len(rows)) for k, call in calls.items()}).values()
        is_met = "yes" if ratio <= 1.01 and ours >= theirs else "no"
        row([table.name, f"{ratio:.3f}", f"{ours:,.0f}", f"{theirs:,.0f}", is_met])


if __name__ == "__main__":
    main()
