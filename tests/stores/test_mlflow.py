"""A real tracking store, and `mlflow models serve`."""

import json
import os
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
import requests
from packaging.version import Version

import xf_runtime.mlflow
from tests import servers, support
from tests.examples import public_objects, run_example
from xf_runtime import Predictor
from xf_runtime._format.card import Card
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
    assert (run.info.status, run.data.params["d_model"]) == (
        "FINISHED",
        str(facts["recipe"]["d_model"]),
    )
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


def test_a_metric_is_logged_whatever_its_name():
    x = np.random.default_rng(0).normal(size=(300, 3))
    frame = pd.DataFrame(x, columns=["a", "b", "c"])
    several = ExcelFormerRegressor("fast", epochs=1, mlflow=True)
    several.fit(frame, pd.DataFrame({"price (€)": x[:, 0], "../a/b": x[:, 1]}))
    logged = mlflow.last_active_run().data.metrics
    assert logged["rmse/price ___"] == several.metrics_["rmse/price (€)"]
    assert logged["rmse/___a_b"] == several.metrics_["rmse/../a/b"]

    ranker = ExcelFormerRegressor("fast", epochs=1, mlflow=True, rank_within="query")
    ranker.fit(frame.assign(query=np.arange(300) // 10), (x[:, 0] > 0).astype(int))
    assert mlflow.last_active_run().data.metrics["ndcg_at_10"] == ranker.metrics_["ndcg@10"]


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
        header = "price,city,age,size,placed,member\n"
        codes, mixed = (
            requests.post(f"{url}/invocations", header + rows, headers={"Content-Type": "text/csv"})
            for rows in ("1,Oslo,30,007,,\n", "1,Oslo,30,007,,\n1,Oslo,30,XL,,\n")
        )
    if Version(mlflow.__version__) >= Version("3.19"):  # 3.16 takes no CSV for columns of any type
        assert (codes.status_code, "could be" in codes.text, mixed.status_code) == (400, True, 200)
    predictor = Predictor.load(models("multiclass"))
    assert good.json()["predictions"] == predictor.score(table).to_pylist()
    assert gaps.json()["predictions"] == predictor.score([dict.fromkeys(rows[0])]).to_pylist()
    assert (bad.status_code, "is not a number" in bad.text) == (400, True)


def test_each_later_fit_in_a_run_gets_a_run_within_it():
    frame = support.orders("regression").to_pandas()
    with mlflow.start_run() as run:
        mlflow.log_param("target", "sales")
        models = [
            ExcelFormerRegressor("fast", epochs=epochs, mlflow=True).fit(
                frame[["price"]], frame["y"]
            )
            for epochs in (1, 2)
        ]
    (child,) = mlflow.search_runs(
        filter_string=f"tags.mlflow.parentRunId = '{run.info.run_id}'", output_format="list"
    )
    first = mlflow.get_run(run.info.run_id).data
    assert [first.metrics["rmse"], child.data.metrics["rmse"]] == [
        m.metrics_["rmse"] for m in models
    ]
    assert (first.params["target"], first.params["excelformer.target"]) == ("sales", "y")


@pytest.mark.parametrize("convert", [lambda rows: rows.to_pandas(), lambda rows: rows])
def test_an_input_example(models, convert):
    rows = support.orders().drop_columns("y")[:5]
    logged = xf_runtime.mlflow.log_model(models("binary"), input_example=convert(rows))
    loaded = mlflow.pyfunc.load_model(logged.model_uri)
    expected = Predictor.load(models("binary")).predict(rows).tolist()
    assert loaded.predict(loaded.input_example)["prediction"].tolist() == expected


def test_a_column_of_codes_in_any_type(tmp_path):
    codes = np.random.default_rng(0).choice(["02134", "10001", "00501"], 600)
    table = support.with_column(support.orders(), "size", codes)
    folder = support.save(support.train(table, categorical=["size"]), tmp_path / "model")
    xf_runtime.mlflow.save_model(folder, "saved")
    loaded, frame = mlflow.pyfunc.load_model("saved"), table.to_pandas()
    for given, meant in (
        (frame["size"].astype("category"), frame["size"]),
        (frame["size"].astype(int), frame["size"]),
        (np.nan, None),
    ):
        np.testing.assert_array_equal(
            loaded.predict(frame.assign(size=given))["probability_yes"],
            Predictor.load(folder).predict_proba(frame.assign(size=meant))[:, 1],
        )


def test_a_server_that_is_down_costs_no_training_and_keeps_its_password(orders_csv, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    mlflow.set_tracking_uri(f"http://me:hush-hush@127.0.0.1:{servers.free_port()}")
    ended = support.invoke("xf-train", orders_csv, "--target", "y", "--out", "model", "--mlflow")
    assert (ended.exit_code, ended.stderr.count("\n")) == (1, 1), ended.stderr
    assert "hush" not in ended.stderr


def test_the_docstrings_examples_run(model):
    model.rename("model")
    for function in public_objects(xf_runtime.mlflow).values():
        run_example(function)
