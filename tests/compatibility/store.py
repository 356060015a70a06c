"""Stores tiny models of the current format: python -m tests.compatibility.store

Run it once for each new format version, with a model that needs that format. The folders of
released formats must never change.
"""

import json
from pathlib import Path

import pyarrow.csv

from tests import support
from xf_runtime import Predictor
from xf_runtime._format import Card
from xf_runtime._format.card import FORMAT_VERSION

TINY = {"d_model": 16, "d_hidden": 8, "n_layers": 1, "epochs": 6}


def main():
    root = Path(__file__).with_name(f"format-{FORMAT_VERSION}")
    root.mkdir()
    rows = support.invoices(n_rows=24, seed=5).drop_columns("y")
    rows = support.with_column(rows, "paid", [None, 0, *rows["paid"].to_pylist()[2:]])
    pyarrow.csv.write_csv(rows, root / "rows.csv")
    folder = support.save(support.train(support.invoices(3), **TINY), root / "invoices")
    assert Card.read(folder).format_version == FORMAT_VERSION
    expected = {folder.name: Predictor.load(folder).score(rows).to_pydict()}
    (root / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    main()
