import os
import shutil
import sys

import pytest

from tests import support
from xf_runtime import InputError, Predictor
from xf_runtime._format.bundle import Bundle
from xf_runtime.spark import score

pytestmark = pytest.mark.skipif(
    not (shutil.which("java") or os.environ.get("JAVA_HOME")), reason="Spark needs Java 17"
)
TABLE = (
    support.dirty_orders(400).drop_columns("y").rename_columns({"id": "order.id", "city": "CITY"})
)


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    from pyspark.sql import SparkSession

    folder = tmp_path_factory.mktemp("spark")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("SPARK_LOCAL_HOSTNAME", "127.0.0.1")
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        settings = {
            "spark.master": "local-cluster[2,1,1024]",
            "spark.driver.host": "127.0.0.1",
            "spark.driver.bindAddress": "127.0.0.1",
            "spark.ui.enabled": "false",
            "spark.sql.warehouse.dir": str(folder),
            "spark.sql.execution.arrow.maxRecordsPerBatch": "64",
        }
        session = SparkSession.builder.config(map=settings).getOrCreate()
        yield session
        session.stop()


@pytest.mark.parametrize("task", ["multiclass", "regression"])
def test_it_equals_one_machine_even_with_an_empty_partition(spark, copy_of, task):
    model = copy_of(task)
    expected = Predictor.load(model).score(TABLE, keep=["order.id", "placed"])
    rows = spark.createDataFrame(TABLE)
    rows = rows.repartition(3).union(
        spark.createDataFrame(spark.sparkContext.parallelize([], 1), rows.schema)
    )
    scored = score(rows, model, keep=["order.id", "placed"])
    shutil.rmtree(model)  # executors never read the path
    assert scored.toArrow().sort_by("order.id").to_pydict() == expected.to_pydict()


def test_a_worker_loads_the_model_once_on_the_tasks_cores(spark, models):
    shared = spark.sparkContext.broadcast(Bundle.read(models("binary"), "cpu", None))
    row = TABLE[:1].to_pydict()

    def task(_):
        from xf_runtime._scoring.options import ScoringOptions
        from xf_runtime.spark import _predictor

        predictor = _predictor("a model", shared, ScoringOptions())
        predictor.predict(row)
        return predictor.report()

    reports = spark.sparkContext.parallelize(range(8), 8).map(task).collect()
    assert {report["threads"] for report in reports} == {1}
    assert max(report["rows"] for report in reports) > 1  # a later task met an earlier one's


def test_a_missing_column_fails_on_the_driver(spark, models):
    with pytest.raises(InputError, match='missing column "price"'):
        score(spark.createDataFrame(TABLE.drop_columns("price")), models("binary"))
