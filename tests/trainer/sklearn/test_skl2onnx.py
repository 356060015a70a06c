import numpy as np
import onnxruntime
import pytest
import skl2onnx
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_diabetes, load_wine
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from tests import support
from xf_runtime import InputError
from xf_trainer import ExcelFormerClassifier, ExcelFormerRegressor


def run(model, feeds):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)


def by_column(frame):
    return {name: frame[[name]].to_numpy() for name in frame}


@pytest.mark.parametrize("labels", [[5, 7, 11], ["10", "9", "é"]])
def test_a_pipeline_that_ends_in_the_classifier(labels):
    x, y = load_wine(return_X_y=True)
    x, y = x.astype(np.float32), np.array(labels)[y]
    pipeline = make_pipeline(StandardScaler(), ExcelFormerClassifier(**support.QUICK)).fit(x, y)
    predicted, maps = run(skl2onnx.to_onnx(pipeline, x[:1]), {"X": x})
    np.testing.assert_array_equal(predicted, pipeline.predict(x))
    found = [[row[label] for label in pipeline.classes_] for row in maps]
    np.testing.assert_allclose(found, pipeline.predict_proba(x), atol=1e-4)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_regressor_with_gaps_and_a_numeric_category(dtype):
    x, y = load_diabetes(return_X_y=True, scaled=False)
    x = x.astype(dtype)
    x[::7, 1:3] = np.nan
    estimator = ExcelFormerRegressor(**support.QUICK, categorical=[1]).fit(x, y)
    x[1::7, 1], x[2::7, 1] = 1.5, 9
    (found,) = run(skl2onnx.to_onnx(estimator, x[:1]), {"X": x})
    np.testing.assert_allclose(found[:, 0], estimator.predict(x), atol=1e-4 * y.std())


@pytest.mark.parametrize("encoded", [True, False])
def test_a_dataframe_with_strings(encoded):
    frame = support.orders().to_pandas()
    x = frame[["price", "size"]].astype({"price": np.float32, "size": object})
    encoder = make_column_transformer(
        (StandardScaler(), ["price"]), (OneHotEncoder(sparse_output=False), ["size"])
    )
    pipeline = make_pipeline(*[encoder] * encoded, ExcelFormerClassifier(**support.QUICK))
    model = skl2onnx.to_onnx(pipeline.fit(x, frame["y"]), x[:1], options={"zipmap": False})
    np.testing.assert_allclose(run(model, by_column(x))[1], pipeline.predict_proba(x), atol=1e-4)


def test_an_old_opset_is_refused():
    x, y = load_diabetes(return_X_y=True)
    estimator = ExcelFormerRegressor(**support.QUICK | {"epochs": 1}).fit(x, y)
    with pytest.raises(InputError, match="target_opset 18"):
        skl2onnx.to_onnx(estimator, x[:1], target_opset=15)
