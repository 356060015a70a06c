"""S3, on moto's server."""

import io
import json
import os
import select
import socket
import socketserver
import subprocess
import threading
from contextlib import contextmanager

import boto3
import pyarrow.parquet as pq
import pytest

from tests import support
from tests.integration import servers
from tests.support import invoke, refusal, succeed
from xf_runtime import Predictor


@pytest.fixture(scope="module")
def environment():
    with servers.s3() as found:
        yield found


@pytest.fixture
def bucket(environment, monkeypatch):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    made = boto3.resource("s3").create_bucket(Bucket="lake")
    yield made
    made.objects.all().delete()


def put(bucket, key, table):
    pq.write_table(table, content := io.BytesIO(), row_group_size=100)
    bucket.put_object(Key=key, Body=content.getvalue())


def get(bucket, key):
    return bucket.Object(key).get()["Body"].read()


def keys(bucket):
    return [own.key for own in bucket.objects.all() if not own.key.endswith("/")]


def test_the_recipe_and_all_that_a_model_in_a_store_can_do(bucket, customers, recipe, tmp_path):
    bucket.upload_file("customers.csv", "customers.csv")
    for i in range(2):
        put(bucket, f"today/part {i}.parquet", customers[300 * i :][:300])
    recipe("Object stores")
    model = "s3://lake/models/churn"
    assert pq.read_table(io.BytesIO(get(bucket, "scores.parquet"))).equals(
        Predictor.load(model).score(customers)
    )
    assert json.loads(get(bucket, "report.json"))["rows"] == 600

    succeed("xf-export", model, "--fused", "--gpu-arch", 89)
    assert "fused" in succeed("xf-inspect", model).stdout
    assert (
        "auc" in succeed("xf-evaluate", f"{model}/model.onnx", "--data", "s3://lake/today").stdout
    )
    again = ("xf-train", "customers.csv", "--target", "churned", "--from", model, "--out", model)
    assert "--overwrite" in refusal(*again)
    succeed(*again, "--overwrite")
    assert len([key for key in keys(bucket) if key.startswith("models/")]) == 4
    assert "not a model" in refusal(*again[:-1], "s3://lake/today")
    assert {path.name for path in tmp_path.iterdir()} == {"customers.csv", "today.parquet"}


def test_a_listing_of_several_pages_with_folders_as_columns(bucket, churn, customers):
    for i in range(1_003):
        bucket.put_object(
            Key=f"rows/city=Lima/{i:04}.csv"
            if i in (0, 1_002)
            else f"rows/city=Lima/{i:04}.csv.d/_x",
            Body=f"price\n{i}\n",
        )
    for given in ("s3://lake/rows", "s3://lake/rows/**/*.csv"):
        succeed("xf-score", churn, given, "--out", "scores.parquet")
        assert pq.read_table("scores.parquet").equals(
            Predictor.load(churn).score({"price": [0, 1_002], "city": ["Lima"] * 2})
        )


def test_a_failure_leaves_the_last_output_as_it_was(bucket, churn, customers):
    put(bucket, "rows/a.parquet", customers)
    put(bucket, "rows/b.parquet", support.with_column(customers, "price", ["dear"] * 600))
    bucket.put_object(Key="scores.csv", Body=b"yesterday")
    command = ("xf-score", churn, "--out", "s3://lake/scores.csv")
    assert "s3://lake/rows/b.parquet, row 1" in refusal(*command, "s3://lake/rows")
    assert invoke(*command, "s3://lake/rows/a.parquet", "--min-rows", 601).exit_code == 3
    assert "no such file" in refusal(*command, "s3://lake/nothing.csv")
    assert "is an input" in refusal(*command, "s3://lake/scores.csv")
    assert "there is no s3://pond" in refusal(
        "xf-score", churn, "today.parquet", "--out", "s3://pond/a.csv"
    )
    assert (get(bucket, "scores.csv"), len(keys(bucket))) == (b"yesterday", 3)


@contextmanager
def cutting(url, direction, n_cuts):
    """A relay that drops a connection once 200 kB have gone one way, so many times."""
    cuts = []

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2]))) as server:
                ends, n_bytes = {self.request: server, server: self.request}, 0
                while data := (end := select.select(ends, [], [])[0][0]).recv(2**14):
                    n_bytes += len(data) * ((end is server) == (direction == "down"))
                    if n_bytes > 200_000 and len(cuts) < n_cuts:
                        return cuts.append(n_bytes)
                    ends[end].sendall(data)
            return None

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as relay:
        relay.daemon_threads = True
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{relay.server_address[1]}", cuts
        relay.shutdown()


@pytest.mark.parametrize("n_cuts", [1, 1_000])
@pytest.mark.parametrize("direction", ["down", "up"])
def test_a_dropped_connection_gives_all_the_rows_or_none(
    bucket, churn, environment, direction, n_cuts
):
    bucket.put_object(Key="rows.csv", Body="price,city\n" + "12.5,Lima\n" * 50_000)
    with cutting(environment["AWS_ENDPOINT_URL"], direction, n_cuts) as (url, cuts):
        command = support.command_line(
            "xf-score", churn, "s3://lake/rows.csv", "--out", "s3://lake/out.csv"
        )
        ended = subprocess.run(
            command, env=os.environ | {"AWS_ENDPOINT_URL": url}, capture_output=True, text=True
        )
    assert cuts
    assert "hush" not in ended.stderr
    if n_cuts == 1:
        assert get(bucket, "out.csv").count(b"\n") == 50_001
    else:
        assert (ended.returncode, keys(bucket)) == (2, ["rows.csv"]), ended.stderr
        assert "cannot be" in ended.stderr
