"""Fixtures for running the recipes of docs/deploying.md."""

import os
import re
import shlex

import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from tests import support
from xf_trainer._settings import presets

os.environ |= {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true", "NO_PROXY": "127.0.0.1"}


@pytest.fixture
def customers(tmp_path, monkeypatch):
    """The table of the manual's recipes, saved in the working folder, where training is brief."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(presets, "_MOST_EPOCHS", dict.fromkeys(presets._MOST_EPOCHS, 2))
    table = support.orders().select(["id", "price", "city", "y"])
    table = table.rename_columns({"id": "customer_id", "y": "churned"})
    pyarrow.csv.write_csv(table, "customers.csv")
    pq.write_table(table, "today.parquet")
    return table


@pytest.fixture
def churn(customers, tmp_path):
    (tmp_path / "models").mkdir()
    return support.save(
        support.train(customers.rename_columns({"churned": "y"})), tmp_path / "models" / "churn"
    )


@pytest.fixture
def recipe():
    """Runs a section of docs/deploying.md, and gives the names that its Python made."""

    def run(title, replacements=(), commands=True, python=True, **names):
        page = (support.ROOT / "docs" / "deploying.md").read_text()
        text = page.split(f"## {title}\n")[1].split("\n## ")[0]
        for old, new in dict(replacements).items():
            text = text.replace(old, new)
        for line in re.findall(r"^    (xf-.*)", text, re.M) if commands else ():
            support.succeed(*shlex.split(line))
        for code in re.findall(r"```python\n(.*?)```", text, re.S) if python else ():
            exec(code, names)
        return names

    return run
