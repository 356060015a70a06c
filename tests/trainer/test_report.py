import base64
import re
from xml.etree import ElementTree

import pyarrow as pa
import pytest

from tests import support

HOSTILE = "<script>alert(1)</script> $\\x$ 価格"


def pictures(page):
    found = re.findall(r'base64,([^"]+)"', page)
    return ["".join(ElementTree.fromstring(base64.b64decode(svg)).itertext()) for svg in found]


@pytest.mark.parametrize(
    ("task", "chart"),
    [("binary", "Calibration"), ("multiclass", "Confusion"), ("regression", "Residuals")],
)
def test_the_report_is_whole_and_names_stay_text(task, chart):
    table = support.orders(task).rename_columns({"price": HOSTILE})
    if task != "regression":
        table = support.with_column(
            table, "y", pa.array([f"<b>${y}_$" for y in table["y"].to_pylist()])
        )
    trained = support.train(table)
    page = trained.files()["report.html"].decode()
    assert "<script" not in page
    assert "<b>" not in page
    assert "&lt;script&gt;alert(1)&lt;/script&gt; $\\x$ 価格" in page
    assert not re.search(r"https?:", page)
    assert '<th scope="row">Gradient boosting' in page
    fit, importance = pictures(page)
    assert "Learning curves" in fit
    assert chart in fit
    assert HOSTILE[:30] in importance
    importances = trained.findings.importances
    assert set(sorted(importances, key=importances.get)[-2:]) == {HOSTILE, "city"}
    assert abs(importances["member"]) < 0.1 * importances[HOSTILE]
