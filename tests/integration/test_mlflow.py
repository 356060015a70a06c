"""A real tracking store, and `mlflow models serve`."""

import json
import os
from pathlib import Path

import mlflow
import numpy as np
import pytest
import requests

import xf_runtime.mlflow
from tests import support
from tests.integration import servers
from xf_runtime import Predictor
from xf_runtime._format import Card
from xf_trainer import ExcelFormerRegressor


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri := f"sqlite:///{tmp_path}/runs.db")
    mlflow.set_tracking_uri(uri)
    yield
    mlflow.end_run()


def test_the_recipe(customers, recipe):
    recipe("MLflow", python=False)
    run, client = mlflow.last_active_run(), mlflow.MlflowClient()
    facts = Card.read(Path("models/churn")).training
    assert (run.info.status, run.data.params["d_model"]) == ("FINISHED", "32")
    assert run.data.metrics["auc"] == facts["metrics"]["auc"]
    assert len(client.get_metric_history(run.info.run_id, "validation_loss/network_1")) > 10
    expected = Predictor.load("models/churn").score(customers)
    assert (
        xf_runtime.mlflow.load_model(f"runs:/{run.info.run_id}/model")
        .score(customers)
        .equals(expected)
    )
    assert recipe("MLflow", commands=False)["predictor"].score(customers).equals(expected)
    assert "torch" not in Path("churn-mlflow/requirements.txt").read_text()
    assert not list(Path("churn-mlflow").rglob("*.p*kl*"))


def test_an_estimator_logs_to_the_active_run_and_leaves_it_open():
    frame = support.orders("regression").to_pandas()
    with mlflow.start_run() as run:
        model = ExcelFormerRegressor("fast", epochs=1, mlflow=True).fit(
            frame.drop(columns="y"), frame["y"]
        )
        logged = xf_runtime.mlflow.log_model(model)
        assert mlflow.active_run() is run
    assert mlflow.get_run(run.info.run_id).data.metrics["rmse"] == model.metrics_["rmse"]
    np.testing.assert_array_equal(
        mlflow.pyfunc.load_model(logged.model_uri).predict(frame)["prediction"],
        model.predict(frame),
    )


def test_a_server_gives_the_same_numbers(models):
    xf_runtime.mlflow.save_model(models("multiclass") / "model.onnx", "served")
    assert (
        mlflow.models.get_model_info("served").signature.inputs.input_names()
        == Predictor.load(models("multiclass")).columns
    )
    url = f"http://127.0.0.1:{(port := servers.free_port())}"
    command = [
        servers.BIN / "mlflow",
        "models",
        "serve",
        "-m",
        "served",
        "--env-manager",
        "local",
        "--host",
        "127.0.0.1",
        "--port",
        port,
    ]
    table = support.orders(n_rows=40)
    rows = json.loads(json.dumps(table.to_pylist(), default=str))
    with servers.running(
        command,
        lambda: servers.answers(f"{url}/ping"),
        env=os.environ | {"PATH": f"{servers.BIN}:{os.environ['PATH']}"},
    ):
        good, gaps, bad = (
            requests.post(f"{url}/invocations", json={"dataframe_records": own})
            for own in (rows, [dict.fromkeys(rows[0])], [rows[0] | {"price": "dear"}])
        )
    predictor = Predictor.load(models("multiclass"))
    assert good.json()["predictions"] == predictor.score(table).to_pylist()
    assert gaps.json()["predictions"] == predictor.score([dict.fromkeys(rows[0])]).to_pylist()
    assert (bad.status_code, "is not a number" in bad.text) == (400, True)
