"""Stores tiny models of the current format: python -m tests.compatibility.store

Run it once for each new format version. The folders of released formats must never change.
"""

import json
from pathlib import Path

import numpy as np
import pyarrow.csv

from tests import support
from xf_export import export_model
from xf_runtime import Predictor
from xf_runtime._format.card import FORMAT_VERSION

TINY = {"d_model": 16, "d_hidden": 8, "n_layers": 1, "epochs": 6, "missing": ["age=-5", "8"]}
MODELS = {
    "binary": ("binary", TINY),
    "multiclass-bagged": ("multiclass", TINY | {"preset": "best", "folds": 2}),
    "regression-paper": (
        "regression",
        TINY | {"preset": "paper", "n_heads": 2, "learning_rate": 0.01},
    ),
}


def with_shops(table):
    """Whole numbers that are codes, and so become a cross: each shop has one class."""
    classes = table["y"].combine_chunks().dictionary_encode().indices.to_numpy()
    shops = 3 * np.random.default_rng(0).integers(0, 60, len(table)) + classes % 3
    return table.append_column("shop", [shops])


def main():
    root = Path(__file__).with_name(f"format-{FORMAT_VERSION}")
    root.mkdir()
    rows = with_shops(support.dirty_orders(24)).drop_columns("y")
    pyarrow.csv.write_csv(rows, root / "rows.csv")
    expected = {}
    for name, (task, settings) in MODELS.items():
        table = with_shops(support.orders(task))
        if task == "regression":  # so that it has an origin
            table = support.with_column(table, "y", table["y"].to_numpy() + 1e6)
        folder = support.save(support.train(table, **settings), root / name)
        expected[name] = Predictor.load(folder).score(rows).to_pydict()
    pyarrow.csv.write_csv(with_shops(support.orders()), data := root / "data.csv")
    export_model(root / "binary", precision="int8", data=data)
    export_model(root / "binary", precision="fp16")
    data.unlink()
    (root / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    main()
