"""Our Shapley values against the shap package's exact explainer, and in its plots."""

import matplotlib
import numpy as np
import pyarrow as pa
import pytest
import shap

from tests import support
from xf_trainer import ExcelFormerClassifier


@pytest.mark.parametrize(("n_columns", "tolerance"), [(6, 1e-6), (11, 0.05)])
def test_they_are_shaps(n_columns, tolerance):
    x = np.random.default_rng(0).normal(size=(2_000, n_columns)).astype(np.float32)
    y = x[:, 0] * x[:, 1] + np.tanh(x[:, 2:].sum(axis=1)) > 0
    trained = support.train(pa.table({f"x{i}": own for i, own in enumerate(x.T)} | {"y": y}))
    predictor = support.predictor_of(trained)

    def log_odds(rows):
        return np.diff(np.log(predictor.predict_proba(rows).astype(float)))[:, 0]

    assert trained.graph.card.schema.generated  # which must follow their columns
    background = trained.graph.background().numbers[:, :n_columns]
    expected = shap.ExactExplainer(log_odds, background)(x[:10])
    base, *found = predictor.explain(x[:10]).columns
    np.testing.assert_allclose(base, expected.base_values, atol=1e-6)
    assert np.linalg.norm(np.array(found).T - expected.values) <= tolerance * np.linalg.norm(
        expected.values
    )


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # shap's, as it sorts gaps
def test_shaps_plots_take_an_explanation_of_raw_cells():
    matplotlib.use("agg")
    frame = support.orders().drop_columns("id").to_pandas()
    y = frame.pop("y")
    model = ExcelFormerClassifier("fast", epochs=3).fit(frame, y)
    explanation = model.shap(frame[:60])
    log_odds = np.diff(np.log(model.predict_proba(frame[:60])))[:, 0]
    totals = explanation.base_values + explanation.values.sum(axis=1)
    np.testing.assert_allclose(totals, log_odds, atol=1e-5)
    assert explanation[:, "city"].data.tolist() == frame["city"][:60].fillna("missing").tolist()
    shap.plots.waterfall(explanation[0], show=False)
    shap.plots.beeswarm(explanation, show=False)
    for name in explanation.feature_names:
        assert shap.plots.scatter(explanation[:, name], show=False).get_xlabel() == name
