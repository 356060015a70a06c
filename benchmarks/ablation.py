"""What each part earns: `fast` with one thing changed, on validation rows, over three seeds."""

import re
import tomllib
from pathlib import Path

import click
import numpy as np

from benchmarks.harness import Result, data_argument, heading, remembered, row, work_option
from benchmarks.tables import Table, error, tables
from xf_trainer import ExcelFormerClassifier, ExcelFormerRegressor

CHANGES = {
    "nothing": "",
    "no leading tokens": "n_leading = 0",
    "every token leading": "n_leading = 1000",
    "no block": "n_blocks = 0",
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
    chosen, unchanged = tables(data, names), None
    heading("Change", *(table.name for table in chosen), "Geometric mean", "Lowest seed", "Highest")
    for change, setting in CHANGES.items():
        logs = np.log(
            [[_error(table, setting, seed, work) for table in chosen] for seed in range(3)]
        )
        unchanged = logs if unchanged is None else unchanged
        changes, by_seed = logs - unchanged, (logs - unchanged).mean(axis=1)
        ratios = np.exp([*changes.mean(axis=0), by_seed.mean(), by_seed.min(), by_seed.max()])
        row([change, *(f"{ratio:.3f}" for ratio in ratios)])


def _error(table: Table, setting: str, seed: int, work: Path) -> float:
    def measure() -> Result:
        (x, y), (held, truth) = table.read("train"), table.read("valid")
        is_value = table.facts["metric"] == "rmse"
        model = (ExcelFormerRegressor if is_value else ExcelFormerClassifier)(
            "fast", random_state=seed, threads=1, config=tomllib.loads(setting)
        ).fit(x, y, X_val=held, y_val=truth)
        return {"error": error(truth, (model.predict if is_value else model.predict_proba)(held))}

    name = f"{table.name} {'-'.join(re.findall(r'[a-z_0-9]+', setting))} {seed}.json"
    return remembered(work / "ablation" / name, measure)["error"]


if __name__ == "__main__":
    main()
