"""A classic session with two executors, and a session of Spark Connect."""

import shutil
import socket
import sys
from contextlib import ExitStack, nullcontext
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pyspark
import pytest
from pyspark.sql import SparkSession

import xf_runtime.spark
from tests import servers, support
from tests.examples import public_objects, run_example
from xf_runtime import BackendError, InputError, Predictor
from xf_runtime.spark import _Job, _ordinal, report, score

TABLE = (
    support.dirty_orders(400).drop_columns("y").rename_columns({"id": "order.id", "city": "CITY"})
)


@pytest.fixture(scope="module", params=["classic", "connect"])
def spark(request, tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("spark"), servers.free_port()
    settings = {
        "spark.master": "local-cluster[2,1,1024]" if request.param == "classic" else "local[2,2]",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.sql.warehouse.dir": str(folder),
        "spark.sql.execution.arrow.maxRecordsPerBatch": "64",
        "spark.connect.grpc.binding.address": "127.0.0.1",
        "spark.connect.grpc.binding.port": str(port),
    }
    with pytest.MonkeyPatch.context() as patch, ExitStack() as stack:
        for name in ("SPARK_LOCAL_IP", "SPARK_LOCAL_HOSTNAME"):
            patch.setenv(name, "127.0.0.1")
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        patch.setenv("SPARK_HOME", home := pyspark.__path__[0])
        builder = SparkSession.Builder()
        if request.param == "connect":
            command = [
                f"{home}/bin/spark-submit",
                "--class",
                "org.apache.spark.sql.connect.service.SparkConnectServer",
            ]
            command += [word for pair in settings.items() for word in ("--conf", "=".join(pair))]
            is_up = lambda: not socket.create_connection(("127.0.0.1", port)).close()  # noqa: E731
            stack.enter_context(servers.running(command, is_up, cwd=folder))
        builder = (
            builder.remote(f"sc://127.0.0.1:{port}")
            if request.param == "connect"
            else builder.config(map=settings)
        )
        stack.callback((session := builder.getOrCreate()).stop)
        yield session


def test_the_recipe(spark, churn, recipe, tmp_path):
    places = {f'"{name}"': f'"{tmp_path / name}"' for name in ("today.parquet", "scores")}
    assert (
        recipe("Spark", places, spark=spark)["found"]["rows"] == len(pq.read_table("scores")) == 600
    )


@pytest.mark.parametrize("task", ["multiclass", "regression"])
def test_it_equals_one_machine_even_with_an_empty_partition(spark, copy_of, task):
    model, asked = (
        copy_of(task),
        {"keep": ["order.id", "placed", "price"], "explain": True, "reasons": 1},
    )
    expected = Predictor.load(model).score(TABLE, **asked)
    rows = spark.createDataFrame(TABLE).repartition(5, "member")
    scored = score(rows, model, **asked)
    shutil.rmtree(model)  # executors never read the path
    assert scored.toArrow().sort_by("order.id").to_pydict() == expected.to_pydict()


def test_the_report_counts_a_retried_task_once(spark, models, tmp_path):
    def fail_at_first(batches):
        yield from batches
        if not pyspark.TaskContext.get().attemptNumber():
            (tmp_path / "failed").touch()
            raise OSError("a lost disk")

    rows = spark.createDataFrame(TABLE.drop_columns("order.id")).repartition(3)
    found = report(rows.mapInArrow(fail_at_first, rows.schema), models("binary"), max_unseen=0.01)
    (predictor := Predictor.load(models("binary"))).predict(TABLE)
    assert (tmp_path / "failed").exists()
    for key in ("rows", "columns", "prediction_drift"):
        assert found[key] == predictor.report()[key]
    assert [text.split('"')[1] for text in found["violations"]] == ["city", "size"]


def test_a_missing_column_fails_on_the_driver(spark, models):
    with pytest.raises(InputError, match='missing column "price"'):
        score(spark.createDataFrame(TABLE.drop_columns("price")), models("binary"))


@pytest.mark.parametrize(
    ("visible", "address", "index"),
    [
        ("", "3", 3),
        ("2,3", "3", 1),
        ("GPU-a,GPU-b", "GPU-b", 1),
        ("GPU-a,GPU-b", "1", 1),
        ("2,3", "1", None),
    ],
)
def test_a_task_finds_its_gpu_among_those_it_may_see(visible, address, index, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    with pytest.raises(BackendError) if index is None else nullcontext():
        assert _ordinal(address) == index


def test_a_worker_loads_a_model_once_and_does_not_pass_over_its_gpu(model, monkeypatch):
    resources = {}
    monkeypatch.setattr(
        pyspark.TaskContext,
        "get",
        lambda: SimpleNamespace(cpus=lambda: 1, resources=resources.copy),
    )
    support.succeed("xf-export", model, "--fused", "--gpu-arch", 90)
    first, second = (_Job.of(None, model, time_zone="UTC").predictor() for _ in range(2))
    assert (first is second, first.report()["threads"]) == (True, 1)
    resources["gpu"] = SimpleNamespace(addresses=["0"])
    with pytest.raises(BackendError, match="GPU"):
        _Job.of(None, model, time_zone="UTC").predictor()


def test_times_with_no_zone_are_in_the_sessions(spark, tmp_path):
    hours = np.arange(0, 4_000, 7)
    times = np.datetime64("2024-01-01", "s") + hours * 3_600 + 1_800
    table = pa.table({"at": times, "y": hours % 24 * 1.5})
    model = support.save(support.train(table, epochs=30), tmp_path)
    rows = table.drop_columns("y")[:100]
    spark.conf.set("spark.sql.session.timeZone", "Asia/Tokyo")
    try:
        text = spark.createDataFrame(rows.cast(pa.schema({"at": pa.string()})))
        found = score(text.selectExpr("CAST(at AS TIMESTAMP) AS at").coalesce(1), model).toArrow()
    finally:
        spark.conf.unset("spark.sql.session.timeZone")
    assert found["prediction"].to_pylist() == Predictor.load(model).predict(rows).tolist()


def test_the_docstrings_examples_run(spark, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model.rename("model")
    for function in public_objects(xf_runtime.spark).values():
        run_example(function, dataframe=spark.createDataFrame(support.orders()))
