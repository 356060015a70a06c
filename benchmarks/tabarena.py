"""Our error on TabArena's first split, as a ratio to the published methods'."""

import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import click
import pandas as pd
from sklearn.metrics import log_loss

from benchmarks.harness import Result, data_argument, heading, remembered, row, run, work_option
from benchmarks.tables import error

_PEERS = (
    "XGBoost default",
    "RealMLP default",
    "CatBoost default",
    "CatBoost tuned+ens",
    "RealMLP tuned+ens",
)
_SHOWN = _PEERS[2:]


def measure(table: dict[str, Any], data: Path, folder: Path, options: list[object]) -> Result:
    """With the kinds of column that TabArena declares, as its methods have them."""
    frame, target = pd.read_parquet(data / table["file"]), table["target"]
    is_test = frame.pop("fold") == 0
    folder.mkdir(parents=True, exist_ok=True)
    training, test, scores = (folder / f"{name}.parquet" for name in ("train", "test", "scores"))
    frame[~is_test].to_parquet(training, index=False)
    frame[is_test].to_parquet(test, index=False)
    kinds = [word for name in table["categorical"] for word in ("--categorical", name)]
    usage = run(
        "xf-train", training, "--target", target, "--task", table["task"], *kinds,
        "--out", folder / "model", "--overwrite", "--resume", *options,
    )  # fmt: skip
    run("xf-score", folder / "model", test, "--out", scores)
    outputs, truth = pd.read_parquet(scores), frame[is_test][target]
    values = outputs.pop("prediction")
    if table["task"] == "regression":
        found = error(truth, values.to_numpy())
    else:
        labels = [name.removeprefix("probability_") for name in outputs]
        indices, shares = truth.astype(str).map(labels.index).astype(int), outputs.to_numpy()
        is_binary = table["task"] == "binary"
        found = (
            error(indices, shares)
            if is_binary
            else log_loss(indices, shares, labels=range(len(labels)))
        )
    return {"error": found, "cpu_seconds": usage.cpu_seconds}


@click.command(help=__doc__)
@data_argument
@click.argument("names", nargs=-1, metavar="[TABLE]...")
@click.option("--preset", default="default", show_default=True)
@click.option("--teacher", metavar="MODULE:FACTORY", help="As for xf-train.")
@click.option("--distill", is_flag=True, help="As for xf-train.")
@click.option("--jobs", default=2, show_default=True, help="Tables at once, each on one thread.")
@work_option
def main(
    data: Path,
    names: list[str],
    preset: str,
    teacher: str | None,
    distill: bool,
    jobs: int,
    work: Path,
) -> None:
    data /= "tabarena"
    tables = json.loads((data / "manifest.json").read_text())["tables"]
    tables = [table for table in tables if table["name"] in names or not names]
    published = pd.read_csv(data / "published.csv").query("not imputed")
    errors = published.set_index(["dataset", "method"])["error"].to_dict()

    chosen = [preset, *(["--teacher", teacher] if teacher else []), *["--distill"] * distill]

    def result_of(table: dict[str, Any]) -> Result:
        folder = work / "tabarena" / " ".join(chosen) / table["name"]
        options = ["--threads", 1, "--preset", *chosen]
        return remembered(folder / "result.json", partial(measure, table, data, folder, options))

    ratios: dict[str, dict[str, float]] = {peer: {} for peer in _PEERS}
    heading("Table", "Rows x features", "Error", *_SHOWN, "CPU seconds")
    with ThreadPoolExecutor(jobs) as pool:
        for table, result in zip(tables, pool.map(result_of, tables), strict=True):
            name, ours = table["name"], result["error"]
            for peer in _PEERS:
                ratios[peer] |= {name: ours / errors[name, peer]} if (name, peer) in errors else {}
            shown = (f"{ratios[peer].get(name, float('nan')):.3f}" for peer in _SHOWN)
            shape = f"{table['rows']:,} x {table['columns']}"
            row([name, shape, f"{ours:.4g}", *shown, f"{result['cpu_seconds']:.0f}"])
    heading("Against", "Geometric mean", "Median", "Worst", "Ahead on")
    for peer, found in ratios.items():
        figures = (f"{summary(found.values()):.3f}" for summary in (geometric_mean, median, max))
        row([peer, *figures, f"{sum(ratio < 1 for ratio in found.values())} of {len(found)}"])


if __name__ == "__main__":
    main()
