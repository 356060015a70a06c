"""Stores tiny models of the current format: python -m tests.compatibility.store

Run it once for each new format version, with a model that needs that format. The folders of
released formats must never change.
"""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from tests import support
from xf_runtime import Predictor
from xf_runtime._format.migrations import FORMAT_VERSION

TINY = {"d_model": 8, "d_hidden": 8, "n_leading": 2, "epochs": 6}


def table_of(n_rows, seed):
    """A table that needs each kind of generated feature."""
    table, random = support.listings(n_rows, seed), np.random.default_rng(seed + 10)
    length, depth, density = random.lognormal(0, (2, 0.7, 0.3), (n_rows, 3)).T
    street, excess = np.unique(table["street"], return_inverse=True)[1], random.normal(size=n_rows)
    y = table["y"].to_numpy() + 5 * np.log(density) + excess
    numbers = {"length": length, "depth": depth, "mass": density * length * depth}
    numbers["rent"] = 500 + 90 * street + excess
    return pa.table(table.to_pydict() | numbers | {"y": y})


def wider_table_of(n_rows, seed):
    """A table with a column for each role that a task or a linear path can give one."""
    random = np.random.default_rng(seed)
    x, noise, older = random.normal(size=(3, n_rows))
    week = random.integers(0, 100 * (1 + seed), n_rows)  # the rows to score go beyond training's
    vectors = random.normal(size=(n_rows, 26)).round(2)
    y = x + older + week / 50 + vectors[:, 0] + noise / 4
    columns = {"x": x, "older": older, "week": week, "query": np.arange(n_rows) // 8}
    targets = {"y": y, "grade": np.digitize(y, [0, 1, 2]), "is_high": (y > 1).astype(int)}
    return pa.table(columns | {"vector": list(map(str, vectors.tolist()))} | targets)


def kinds_of_model():
    table = wider_table_of(400, seed=0)
    for name, columns, targets, settings in (
        ("offset", ["older"], ["is_high"], {"offset": "older"}),
        ("trend", ["week"], ["y"], {"trend": ["week"]}),
        ("ranking", ["query"], ["grade"], {"rank_within": "query"}),
        ("several", ["older"], ["y", "grade", "is_high"], {"loss": ["grade=poisson"]}),
        ("vector", ["vector"], ["y"], {}),
    ):
        chosen = table.select(["x", *columns, *targets])
        yield name, support.train(chosen, targets=targets, **TINY, **settings)


def store(name, rows, make_models):
    root = Path(__file__).with_name(f"{name}-{FORMAT_VERSION}")
    if root.exists():
        return
    root.mkdir()
    pyarrow.csv.write_csv(rows, root / "rows.csv")
    folders = [support.save(trained, root / kind) for kind, trained in make_models()]
    expected = {folder.name: Predictor.load(folder).score(rows).to_pydict() for folder in folders}
    (root / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    store(
        "format",
        table_of(24, seed=1).drop_columns("y"),
        lambda: [("listings", support.train(table_of(6_000, seed=0), **TINY))],
    )
    store("kinds", wider_table_of(24, seed=1), kinds_of_model)
