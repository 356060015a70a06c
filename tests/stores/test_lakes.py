"""Delta tables, DuckDB and Polars."""

import json
import struct
import uuid
import zlib
from pathlib import Path

import deltalake
import duckdb
import numpy as np
import polars
import pyarrow as pa
import pyarrow.parquet as pq

from tests.support import refusal, succeed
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


def deletion_vector(rows):
    """The file that marks some of the first 65,536 rows as deleted, as Delta's protocol has it."""
    roaring = struct.pack(f"<IIHHI{len(rows)}H", 12346, 1, 0, len(rows) - 1, 16, *rows)
    data = struct.pack("<IQI", 1681511377, 1, 0) + roaring
    return b"\1" + struct.pack(">I", len(data)) + data + struct.pack(">I", zlib.crc32(data))


def test_deletion_vectors_are_followed(churn):
    random, log, commit, live = np.random.default_rng(0), Path("events/_delta_log"), [], []
    for i, keys in enumerate(np.arange(18_000).reshape(9, -1)):
        deltalake.write_deltalake(
            "events",
            pa.table({"k": keys, "price": random.random(len(keys)), "city": ["Lima"] * len(keys)}),
            mode="append",
            configuration={"delta.enableDeletionVectors": "true"},
            writer_properties=deltalake.WriterProperties(max_row_group_size=100),
        )
        actions = map(json.loads, (log / f"{i:020}.json").read_text().splitlines())
        (added,) = (action["add"] for action in actions if "add" in action)
        vector = deletion_vector(deleted := np.unique(random.integers(0, len(keys), 500)))
        Path(f"events/deletion_vector_{uuid.UUID(int=i)}.bin").write_bytes(vector)
        marked = {"storageType": "u", "pathOrInlineDv": f"{i:020}", "offset": 1}
        marked |= {"sizeInBytes": len(vector) - 9, "cardinality": len(deleted)}
        commit.append({"remove": {"path": added["path"], "dataChange": True}})
        commit.append({"add": added | {"deletionVector": marked}})
        live += np.delete(keys, deleted).tolist()
    (log / f"{9:020}.json").write_text("\n".join(map(json.dumps, commit)))
    # Before 1.6.6, the library marks the wrong rows wherever it splits a file between threads.
    engine = deltalake.QueryBuilder().register("rows", deltalake.DeltaTable("events"))
    assert sorted(pa.table(engine.execute("SELECT k FROM rows").read_all())[0].to_pylist()) == live
    succeed("xf-score", churn, "events", "--keep", "k", "--out", "scores.parquet")
    assert sorted(pq.read_table("scores.parquet")["k"].to_pylist()) == live


def test_a_library_that_gives_wrong_rows_is_refused(churn, customers, monkeypatch):
    deltalake.write_deltalake("events", customers)
    monkeypatch.setattr("importlib.metadata.version", lambda name: "1.6.3")
    assert "deltalake 1.6.6 or later" in refusal("xf-score", churn, "events", "--out", "-")


def test_streams(churn, customers, recipe, capsys):
    names = recipe("DuckDB, Polars and other streams")
    predictor = names["predictor"]
    assert names["scores"].equals(predictor.score(customers, ["customer_id"]))
    assert sum(map(int, capsys.readouterr().out.split())) == 600
    lazy = polars.scan_parquet("today.parquet").with_columns(unused=polars.col("city").cast(int))
    np.testing.assert_array_equal(predictor.predict(lazy), predictor.predict(customers))
    many = duckdb.sql("SELECT i::double AS price, 'Oslo' AS city FROM range(1_100_000) t(i)")
    assert len(next(predictor.score_batches(many))) < 1_100_000
