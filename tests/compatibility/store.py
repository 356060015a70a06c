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
from xf_runtime._format.card import Card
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


def main():
    root = Path(__file__).with_name(f"format-{FORMAT_VERSION}")
    root.mkdir()
    rows = table_of(24, seed=1).drop_columns("y")
    pyarrow.csv.write_csv(rows, root / "rows.csv")
    folder = support.save(support.train(table_of(6_000, seed=0), **TINY), root / "listings")
    assert Card.read(folder).stored["format_version"] == FORMAT_VERSION
    expected = {folder.name: Predictor.load(folder).score(rows).to_pydict()}
    (root / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    main()
