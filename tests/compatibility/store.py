"""Stores tiny models of the current format: python -m tests.compatibility.store

Run it once for each new format version. The folders of released formats must never change.
"""

import json
from pathlib import Path

import numpy as np
import pyarrow.csv

from tests import support
from xf_runtime import Predictor
from xf_runtime._format import Card
from xf_runtime._format.card import FORMAT_VERSION

TINY = {"d_model": 16, "d_hidden": 8, "n_layers": 1, "epochs": 6, "missing": ["age=-5", "8"]}


def with_shops(table):
    """Whole numbers that are codes, and so become a cross: each shop has one class."""
    classes = table["y"].combine_chunks().dictionary_encode().indices.to_numpy()
    shops = 3 * np.random.default_rng(0).integers(0, 60, len(table)) + classes % 3
    return table.append_column("shop", [shops])


def main():
    root = Path(__file__).with_name(f"format-{FORMAT_VERSION}")
    root.mkdir()
    rows = support.with_extras(support.dirty_orders(24)).drop_columns("y")
    pyarrow.csv.write_csv(rows, root / "rows.csv")
    expected = {}
    for name in support.JOBS:
        folder = support.save(support.trained_for(name, **TINY), root / name)
        assert Card.read(folder).format_version == FORMAT_VERSION
        expected[name] = Predictor.load(folder).score(rows).to_pydict()
    (root / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    main()
