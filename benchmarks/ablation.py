"""What each part earns: `fast` with one thing changed, on validation rows."""

from pathlib import Path
from statistics import geometric_mean

import click

from benchmarks.harness import data_argument, heading, row, work_option
from benchmarks.tables import tables

CHANGES = {
    "nothing": "",
    "another seed": "seed = 1",
    "no mask": "mask = false",
    "random feature order": 'order = "random"',
    "no attenuation": "attenuation = 1.0",
    "no mixup": 'mix = "none"',
    "no looked-up embedding": "lookup = 0",
    "the paper's head": 'head = "paper"',
    "quantile scaling": 'scaling = "quantile"',
    "AdamW in place of Muon": "muon_rate = 0",
    "no weight averaging": "averaging = 0",
    "mixup at full strength": "adaptive = false",
    "no feature dropout": "feature_dropout = 0",
}


@click.command(help=__doc__)
@data_argument
@click.argument("names", nargs=-1, required=True, metavar="TABLE...")
@work_option
def main(data: Path, names: list[str], work: Path) -> None:
    chosen, unchanged = tables(data, names), {}
    heading("Change", *(table.name for table in chosen), "Geometric mean")
    for change, setting in CHANGES.items():
        folder = work / "ablation" / (setting.partition(" ")[0] or "nothing")
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "config.toml").write_text(setting)
        options = ("--preset", "fast", "--threads", 1, "--config", folder / "config.toml")
        errors = {table.name: table.measure(folder, "valid", *options)["error"] for table in chosen}
        unchanged = unchanged or errors
        ratios = [errors[name] / unchanged[name] for name in errors]
        row([change, *(f"{ratio:.3f}" for ratio in (*ratios, geometric_mean(ratios)))])


if __name__ == "__main__":
    main()
