"""TabArena's tables, with the kinds of column and the errors that it declares."""

import json
import multiprocessing
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd
from sklearn.metrics import log_loss

from benchmarks import synthetic
from benchmarks.harness import Result
from benchmarks.tables import error
from xf_trainer import ExcelFormerClassifier, ExcelFormerRegressor

KEPT_ASIDE = (
    "diabetes",
    "maternal_health_risk",
    "website_phishing",
    "Another-Dataset-on-used-Fiat-500",
    "seismic-bumps",
    "Bank_Customer_Churn",
    "HR_Analytics_Job_Change_of_Data_Scientists",
    "bank-marketing",
    "Food_Delivery_Time",
)
"""The tables that take no part in choosing the portfolio and the generated features."""
LEAKY = "polish_companies_bankruptcy"
"""A table in which the exact agreement of two columns gives the class away."""

jobs_option = click.option(
    "--jobs", default=2, show_default=True, help="Fits at once, a thread each."
)


@dataclass(frozen=True)
class ArenaTable:
    folder: Path
    facts: dict[str, Any]

    @property
    def name(self) -> str:
        return self.facts["name"]

    @property
    def is_regression(self) -> bool:
        return self.facts["task"] == "regression"

    def read(self) -> tuple[pd.DataFrame, pd.Series, np.ndarray]:
        """Return the features, the target, and whether each row is a test row."""
        x = pd.read_parquet(self.folder / self.facts["file"])
        is_test, y = x.pop("fold") == 0, x.pop(self.facts["target"])
        if not self.is_regression:
            y = pd.Series(pd.factorize(y, sort=True)[0])
        return x, y, is_test.to_numpy()

    def estimator(self, **parameters: Any) -> Any:
        kind = ExcelFormerRegressor if self.is_regression else ExcelFormerClassifier
        return kind(**{"categorical": self.facts["categorical"], "threads": 1} | parameters)

    def measure(
        self, model: Any, x: pd.DataFrame, y: pd.Series, is_held: np.ndarray, **fitting: Any
    ) -> Result:
        """Fit `model` on the rows that are not held out, and return its error on the others."""
        start = time.process_time()
        model.fit(x[~is_held], y[~is_held], **fitting)
        seconds = time.process_time() - start
        outputs = getattr(model, "predict_proba", model.predict)(x[is_held])
        if self.facts["task"] == "multiclass":
            found = log_loss(y[is_held], outputs, labels=model.classes_)
        else:
            found = error(y[is_held], outputs)
        return {"error": found, "cpu_seconds": seconds}


def arena_tables(data: Path, names: Sequence[str]) -> list[ArenaTable]:
    """Return the named tables, or all of them if none is named."""
    folder = data / "tabarena"
    listed = json.loads((folder / "manifest.json").read_text())["tables"]
    return [ArenaTable(folder, facts) for facts in listed if facts["name"] in names or not names]


def workers(jobs: int) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"), synthetic.warm_up)
