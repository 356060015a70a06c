"""Our error on each table, as a ratio to the best gradient-boosted trees'."""

import hashlib
from pathlib import Path
from statistics import geometric_mean

import click

from benchmarks.harness import data_argument, heading, row, work_option
from benchmarks.tables import tables

_TOO_NEAR_ZERO = 1e-3  # a ratio of two such errors is noise


@click.command(help=__doc__)
@data_argument
@click.argument("names", nargs=-1, required=True, metavar="all|core|TABLE...")
@click.option("--preset", default="default", show_default=True)
@click.option("--split", type=click.Choice(["valid", "test"]), default="valid", show_default=True)
@click.option("--set", "settings", multiple=True, metavar="KEY=VALUE", help="A line of TOML.")
@work_option
def main(
    data: Path, names: list[str], preset: str, split: str, settings: list[str], work: Path
) -> None:
    config = "\n".join(settings)
    work /= f"{preset}-{hashlib.sha256(config.encode()).hexdigest()[:8]}" if config else preset
    work.mkdir(parents=True, exist_ok=True)
    (work / "config.toml").write_text(config)
    heading("Table", "Rows x features", "Error", "Ours", "Best GBDT", "Ratio", "CPU seconds")
    ratios, counted = [], []
    for table in tables(data, names):
        result = table.measure(work, split, "--preset", preset, "--config", work / "config.toml")
        ours, theirs, metric = result["error"], table.gbdt_error(split), table.facts["metric"]
        ratios.append(ours / theirs)
        counted += ratios[-1:] if theirs > _TOO_NEAR_ZERO else []
        shape = f"{table.facts['rows']:,} x {table.facts['features']}"
        metric = {"rmse": "RMSE", "auc": "1 - AUC", "accuracy": "1 - accuracy"}[metric]
        figures = (
            f"{ours:.5g}",
            f"{theirs:.5g}",
            f"{ratios[-1]:.3f}",
            f"{result['cpu_seconds']:.0f}",
        )
        row([table.name, shape, metric, *figures])
    print(f"\nAhead on {sum(ratio < 1 for ratio in ratios)} of {len(ratios)}.")
    if counted:
        print(f"Geometric mean ratio over {len(counted)}: {geometric_mean(counted):.3f}")


if __name__ == "__main__":
    main()
