import base64
import re
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
import pytest
from sklearn.metrics import log_loss

from tests import support
from xf_trainer._settings.deadline import Deadline

HOSTILE = "<script>$\\x$ 価格"


def pictures(page):
    found = re.findall(r'base64,([^"]+)"', page)
    return ["".join(ElementTree.fromstring(base64.b64decode(svg)).itertext()) for svg in found]


@pytest.mark.parametrize(
    ("task", "settings", "chart"),
    [
        ("binary", {}, "Precision and recall"),
        ("multiclass", {"members": 3}, "Confusion"),
        ("regression", {"loss": "gamma", "exposure": "years", "text": ["note"]}, "Residuals"),
        ("regression", {"quantiles": [0.1, 0.9]}, "Coverage"),
    ],
)
def test_the_report_is_whole_and_names_stay_text(task, settings, chart):
    table = support.with_extras(support.orders(task)).rename_columns({"price": HOSTILE})
    if task != "regression":
        table = support.with_column(
            table, "y", pa.array([f"<b>${y}_$" for y in table["y"].to_pylist()])
        )
    trained = support.train(table, **settings)
    page = trained.files()["report.html"].decode()
    assert "<script" not in page
    assert "<b>" not in page
    assert "&lt;script&gt;$\\x$ 価格" in page
    assert not re.search(r"https?:", page)
    assert re.search(r"within noise:|clearly \w+ than gradient boosting:", page)
    drawn = pictures(page)
    assert all(any(title in own for own in drawn) for title in (chart, "Learning", "Contributions"))
    assert sum(HOSTILE in own for own in drawn) == 4
    importances = trained.findings.importances
    assert set(sorted(importances, key=importances.get)[-2:]) == {HOSTILE, "city"}
    assert abs(importances["member"]) < 0.1 * importances[HOSTILE]


def test_the_baseline_is_near_the_best_possible_on_a_rare_and_noisy_class():
    random = np.random.default_rng(0)
    x = random.normal(size=(10, 8_000))
    chances = 1 / (1 + np.exp(3.6 - 0.6 * x[0] - 0.5 * x[1]))
    y = random.random(8_000) < chances
    table = pa.table({f"x{i}": own for i, own in enumerate(x)} | {"y": y})
    findings = support.train(table[:5_000], table[5_000:], epochs=0.1).findings
    outputs = findings.baseline.outputs(Deadline())
    assert log_loss(y[5_000:], outputs) < 1.035 * log_loss(y[5_000:], chances[5_000:])
