"""Stores tiny models of the current format: python -m tests.compatibility.store

Run it once for each new format version, with a model that needs that format. The folders of
released formats must never change.
"""

import json
from pathlib import Path

import pyarrow.csv

from tests import support
from xf_runtime import Predictor
from xf_runtime._format.card import Card
from xf_runtime._format.migrations import FORMAT_VERSION

TINY = {"d_model": 8, "epochs": 6}
MODELS = {
    "claims": ("claims", {"d_hidden": 8, "n_leading": 2}),
    "decisions": ("decisions", {"d_hidden": 8, "n_leading": 2, "positive": "no"}),
}


def main():
    root = Path(__file__).with_name(f"format-{FORMAT_VERSION}")
    root.mkdir()
    rows = support.with_extras(support.dirty_orders(24)).drop_columns("y")
    pyarrow.csv.write_csv(rows, root / "rows.csv")
    expected = {}
    for name, (kind, settings) in MODELS.items():
        folder = support.save(support.trained_for(kind, **TINY, **settings), root / name)
        assert Card.read(folder).stored["format_version"] == FORMAT_VERSION
        expected[name] = Predictor.load(folder).score(rows).to_pydict()
    (root / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    main()
