"""What the native kernel's 16-bit precisions change, for `default` models on their test rows."""

from pathlib import Path

import click
import numpy as np

from benchmarks.harness import data_argument, heading, row, work_option
from benchmarks.tables import error, tables
from xf_runtime import Predictor
from xf_runtime._backends.native import library
from xf_runtime._format.card import Card


@click.command(help=__doc__)
@data_argument
@click.argument("names", nargs=-1, required=True, metavar="all|core|TABLE...")
@work_option
def main(data: Path, names: list[str], work: Path) -> None:
    work /= "precision"
    heading("Table", "Precision", "Mean difference", "Largest", "Test error / fp32's")
    for table in tables(data, names):
        table.measure(work, "test")
        model, (x, y), outputs = work / table.name, table.read("test"), {}
        for precision in library.choose_variant("fp32").precisions:
            predictor = Predictor.load(model, "native", precision)
            outputs[precision] = (
                predictor.predict_proba if predictor.classes else predictor.predict
            )(x)
        exact = outputs.pop("fp32")
        for precision, found in outputs.items():
            differences = np.abs(found - exact) / Card.read(model).schema.task.scale
            figures = f"{differences.mean():.0e}", f"{differences.max():.0e}"
            row([table.name, precision, *figures, f"{error(y, found) / error(y, exact):.4f}"])


if __name__ == "__main__":
    main()
