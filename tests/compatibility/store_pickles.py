"""Stores pickles of today's layout: python -m tests.compatibility.store_pickles NUMBER

Run it whenever what a pickle holds changes. The folders of released ones must never change.
"""

import json
import pickle
import sys
import tempfile
from pathlib import Path

from tests import support
from tests.compatibility.store import TINY
from xf_runtime import Predictor
from xf_trainer import ExcelFormerClassifier, ExcelFormerRegressor


def main(number):
    root = Path(__file__).with_name(f"pickles-{number}")
    root.mkdir()
    things = {}
    for name, kind, task in (
        ("classifier", ExcelFormerClassifier, "multiclass"),
        ("regressor", ExcelFormerRegressor, "regression"),
    ):
        table = support.orders(task).select(["price", "city", "y"])
        things[name] = kind("fast", config=TINY).fit(table.drop_columns("y"), table["y"])
    with tempfile.TemporaryDirectory() as folder:
        things["classifier"].save(Path(folder, "model"))
        things["predictor"] = Predictor.load(Path(folder, "model"), on_bad_value="missing")
    rows = {"price": [5.0, 20.0, None, 90.0], "city": ["Oslo", "Lima", "Lima", "Atlantis"]}
    expected = {"rows": rows}
    for name, thing in things.items():
        (root / f"{name}.pickle").write_bytes(pickle.dumps(thing))
        expected[name] = getattr(thing, "predict_proba", thing.predict)(rows).tolist()
    (root / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    main(sys.argv[1])
