"""A pickle holds only public names, so that it opens in every later release."""

import io
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone

from xf_runtime import Predictor

PICKLES = sorted(Path(__file__).parent.glob("pickles-*/*.pickle"))
PUBLIC = {
    ("xf_runtime", "Predictor"),
    ("xf_trainer", "ExcelFormerClassifier"),
    ("xf_trainer", "ExcelFormerRegressor"),
}


class OnlyPublicNames(pickle.Unpickler):
    def find_class(self, module, name):
        assert (module, name) in PUBLIC or module.startswith("numpy")
        return super().find_class(module, name)


@pytest.mark.parametrize("path", PICKLES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_stored_pickle_predicts_and_pickles_again(path, tmp_path):
    expected = json.loads(path.with_name("expected.json").read_text())
    stored = pickle.loads(path.read_bytes())
    things = [stored, OnlyPublicNames(io.BytesIO(pickle.dumps(stored))).load()]
    if path.stem != "predictor":
        assert clone(stored).get_params() == stored.get_params()
        stored.save(tmp_path / "model")
        assert (tmp_path / "model" / "report.html").exists()
        things.append(Predictor.load(tmp_path / "model"))
    for thing in things:
        predict = thing.predict if path.stem == "regressor" else thing.predict_proba
        np.testing.assert_allclose(predict(expected["rows"]), expected[path.stem], 1e-5, 1e-5)


def test_there_is_one_of_each():
    assert {path.stem for path in PICKLES} == {"classifier", "regressor", "predictor"}
