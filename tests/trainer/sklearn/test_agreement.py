"""An estimator does what it was told, and its saved model does the same."""

import threading

import numpy as np
import pandas as pd
import pytest
from threadpoolctl import threadpool_info

from xf_runtime import Predictor
from xf_trainer import ExcelFormerClassifier, ExcelFormerRegressor
from xf_trainer._fitting.threads import on_one_thread

QUICK = {"epochs": 2, "threads": 1}
X = np.random.default_rng(0).normal(size=(120, 12))


def test_labels_keep_their_type_and_order(tmp_path):
    y = (np.arange(120) % 12).astype(str).astype(object)
    model = ExcelFormerClassifier("fast", **QUICK).fit(X, y)
    model.save(tmp_path / "model")
    saved = Predictor.load(tmp_path / "model")
    assert saved.classes == list(model.classes_) == sorted(set(y))
    np.testing.assert_allclose(saved.predict_proba(X), model.predict_proba(X), atol=1e-6)


def test_config_is_heeded_or_overruled_aloud():
    frame = pd.DataFrame({"x": X[:, 0], "w": abs(X[:, 1])})
    config = {"preset": "fast", "seed": 7, "weight": "w"}
    predictor = ExcelFormerRegressor(config=config, **QUICK).fit(frame, X[:, 0])._predictor
    facts = predictor._bundle.graph.card.training
    assert (facts["preset"], facts["seed"], predictor.columns) == ("fast", 7, ["x"])
    with pytest.warns(UserWarning, match="seed=7 in config gives way to 3"):
        ExcelFormerRegressor(random_state=3, config=config, **QUICK).fit(frame, X[:, 0])


def test_integer_labels_masks_and_records():
    frame = pd.DataFrame(X)
    model = ExcelFormerRegressor("fast", missing=[-9], **QUICK).fit(frame, X[:, 2])
    expected, text = model.predict(frame), frame.rename(columns=str)
    for other in (frame.iloc[:, ::-1], text[sorted(text)], frame.to_dict("records")):
        np.testing.assert_array_equal(model.predict(other), expected)
    np.testing.assert_array_equal(model._predictor.predict(frame.iloc[:, ::-1]), expected)
    with pytest.warns(UserWarning, match="taken in order"):
        model.predict(frame.add_prefix("column "))
    expected = model.predict(np.where(X > 1, np.nan, X))
    for other in (np.ma.masked_greater(X, 1), np.where(X > 1, -9, X)):
        np.testing.assert_array_equal(model.predict(other), expected)


def test_overlapping_fits_give_blas_its_threads_back():
    def blas_threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    entered, may_leave = threading.Event(), threading.Event()

    def second_fit():
        with on_one_thread():
            entered.set()
            may_leave.wait()

    if (before := blas_threads()) == {1}:
        pytest.skip("needs BLAS on several threads")
    with on_one_thread():
        (second := threading.Thread(target=second_fit)).start()
        entered.wait()
    during = blas_threads()
    may_leave.set()
    second.join()
    assert (during, blas_threads()) == ({1}, before)
