"""Delta tables, DuckDB and Polars."""

import deltalake
import duckdb
import numpy as np
import polars
import pyarrow.parquet as pq

from tests.support import refusal
from xf_runtime import Predictor


def test_a_delta_table_gives_its_present_rows(churn, customers, recipe):
    deltalake.write_deltalake(
        "lake/events", customers.append_column('a "b', [range(600)]), partition_by=["city"]
    )
    deltalake.DeltaTable("lake/events").delete("customer_id >= '000400'")
    recipe("Delta tables")
    expected = Predictor.load(churn).score(customers[:400], ["customer_id"])
    assert (
        pq.read_table("scores.parquet").sort_by("customer_id").to_pydict() == expected.to_pydict()
    )
    assert "Name that folder" in refusal("xf-score", churn, "lake/events/*/*.parquet", "--out", "-")


def test_streams(churn, customers, recipe, capsys):
    names = recipe("DuckDB, Polars and other streams")
    predictor = names["predictor"]
    assert names["scores"].equals(predictor.score(customers, ["customer_id"]))
    assert sum(map(int, capsys.readouterr().out.split())) == 600
    lazy = polars.scan_parquet("today.parquet").with_columns(unused=polars.col("city").cast(int))
    np.testing.assert_array_equal(predictor.predict(lazy), predictor.predict(customers))
    many = duckdb.sql("SELECT i::double AS price, 'Oslo' AS city FROM range(1_100_000) t(i)")
    assert len(next(predictor.score_batches(many))) < 1_100_000
