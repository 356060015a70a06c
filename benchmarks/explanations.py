"""How near sampled explanations come to converged ones, and their rows/s on one core."""

from functools import partial
from pathlib import Path

import click
import numpy as np

from benchmarks.harness import best_rates, data_argument, heading, row, work_option
from benchmarks.tables import tables
from xf_runtime import Predictor


@click.command(help=__doc__)
@data_argument
@click.argument("names", nargs=-1, required=True, metavar="TABLE...")
@click.option("--rows", "n_rows", default=100, show_default=True)
@work_option
def main(data: Path, names: list[str], n_rows: int, work: Path) -> None:
    heading("Table", "Columns", "Effort", "Relative L2", "Same top reason", "Rows/s")
    for table in tables(data, names):
        table.measure(work / "explanations", "test")
        predictor = Predictor.load(work / "explanations" / table.name, threads=1)
        rows = table.read("test")[0][:n_rows]
        converged = np.array(predictor.explain(rows, effort=32).columns[1:])
        for effort in (0.125, 0.5, 1, 4):
            explain = partial(predictor.explain, rows, effort=effort)
            found = np.array(explain().columns[1:])
            error = np.linalg.norm(found - converged) / np.linalg.norm(converged)
            same = (found.argmax(axis=0) == converged.argmax(axis=0)).mean()
            (rate,) = best_rates({effort: (explain, len(rows))}, rounds=2).values()
            row([table.name, len(found), effort, f"{error:.1%}", f"{same:.0%}", f"{rate:,.0f}"])


if __name__ == "__main__":
    main()
