"""The benchmark's data folder, and errors measured by scikit-learn, not by our own code.

The folder holds `manifest.json`, `paper/NAME/{train,valid,test}.parquet` and `raw/*.csv`.
docs/accuracy.md describes the manifest.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import accuracy_score, roc_auc_score, root_mean_squared_error

from benchmarks.harness import Result, remembered, run


@dataclass(frozen=True)
class Table:
    name: str
    folder: Path
    facts: dict[str, Any]

    @property
    def target(self) -> str:
        return self.facts["target"]

    def path(self, split: str) -> Path:
        return self.folder / f"{split}.parquet"

    def read(self, split: str) -> tuple[pd.DataFrame, pd.Series]:
        frame = pd.read_parquet(self.path(split))
        return frame, frame.pop(self.target)

    def as_error(self, score: float) -> float:
        return score if self.facts["metric"] == "rmse" else 1 - score

    def gbdt_error(self, split: str, name: str | None = None) -> float:
        return self.as_error(self.facts["gbdt"][name or self.facts["best_gbdt"]][split])

    def measure(self, work: Path, split: str, *options: object) -> Result:
        """Train with the real command, score `split` with the other, and compare."""
        model = work / self.name

        def train() -> Result:
            usage = run(
                "xf-train", self.path("train"), "--valid", self.path("valid"),
                "--target", self.target, "--out", model, "--overwrite", "--resume", *options,
            )  # fmt: skip
            return {"seconds": usage.seconds, "cpu_seconds": usage.cpu_seconds}

        trained = remembered(work / f"{self.name}.json", train)
        return trained | {"error": scored_error(model, self.path(split), self.read(split)[1])}


def manifest(data: Path) -> dict[str, Any]:
    return json.loads((data / "manifest.json").read_text())


def tables(data: Path, names: Sequence[str]) -> list[Table]:
    """The named tables, where "core" and "all" stand for several."""
    known = manifest(data)["paper"]
    groups = {"all": list(known), "core": [name for name, v in known.items() if v["core"]]}
    chosen = [name for given in names for name in groups.get(given, [given])]
    return [Table(name, data / "paper" / name, known[name]) for name in dict.fromkeys(chosen)]


def error(truth: pd.Series, outputs: np.ndarray) -> float:
    """RMSE for values [rows]; for probabilities of the sorted classes, 1 - AUC or 1 - accuracy."""
    if outputs.ndim == 1:
        return float(root_mean_squared_error(truth, outputs))
    indices = np.unique(truth, return_inverse=True)[1]
    if outputs.shape[1] == 2:
        return 1 - float(roc_auc_score(indices, outputs[:, 1]))
    return 1 - float(accuracy_score(indices, outputs.argmax(axis=1)))


def scored_error(model: Path, table: Path, truth: pd.Series) -> float:
    out = model.with_name(f"{model.name}.scores.parquet")
    run("xf-score", model, table, "--out", out)
    scores = pd.read_parquet(out)
    values = scores.pop("prediction")
    return error(truth, (scores if scores.shape[1] else values).to_numpy())
