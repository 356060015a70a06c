"""Finding, reading and writing objects, on an emulator of each store."""

import datetime
import json
import re

import deltalake
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from azure.storage.blob import generate_container_sas

from tests import support
from tests.stores.emulators import AZURE_KEY
from tests.support import invoke, refusal, succeed
from xf_runtime import Predictor
from xf_runtime._tables.finding import find_files


def only(*schemes):
    return pytest.mark.parametrize("store", schemes, indirect=True)


def test_the_recipe_and_all_that_a_model_in_a_store_can_do(store, customers, recipe, tmp_path):
    store.put("customers.csv", (tmp_path / "customers.csv").read_bytes())
    for i in range(2):
        store.put_table(f"today/part {i}.parquet", customers[300 * i :][:300])
    recipe("Object stores", {"s3://lake": store.root})
    model = f"{store.root}/models/churn"
    assert store.table("scores.parquet").equals(Predictor.load(model).score(customers))
    assert json.loads(store.get("report.json"))["rows"] == 600

    succeed("xf-export", model, "--precision", "fp16")
    assert "fp16" in succeed("xf-inspect", model).stdout
    today = f"{store.root}/today"
    assert "auc" in succeed("xf-evaluate", f"{model}/model.onnx", "--data", today).stdout
    again = ("xf-train", "customers.csv", "--target", "churned", "--from", model, "--out", model)
    assert "--overwrite" in refusal(*again)
    succeed(*again, "--overwrite")
    assert len(kept := [key for key in store.keys() if key.startswith("models/")]) == 4
    assert not any(re.search(rb"hush|aHVzaC1o", store.get(key)) for key in [*kept, "report.json"])
    assert "not a model" in refusal(*again[:-1], today)
    assert {path.name for path in tmp_path.iterdir()} == {"customers.csv", "today.parquet"}
    assert all(re.search(r" /(?:.*/)?lake\b", request) for request in store.proxy.requests)


def test_globs_match_what_they_match_on_a_disk(store, tmp_path):
    names = [
        *(f"rows/day=202{y}-0{d}/part-{i}.csv" for y in "56" for d in "12345" for i in "01"),
        "rows/day=2026-01/_SUCCESS",
        "rows/day=2026-01/city=New%20York é/x [1].csv",
        "rows-old/a.csv",
        "spark.csv/part-0.csv",
        "top.csv",
    ]
    for name in names:
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text("a\n1\n")
    store.put_folder("lot", tmp_path)
    for pattern in (
        *("rows", "rows/", "rows/day=2026-*", "rows/day=2026-0[12]", "rows/*/part-0.csv", "*.csv"),
        *("**/part-1.csv", "rows/**", "r*/**/*.csv", "*/*/*/*", names[-4], "rows/day=2025-0?/*"),
    ):
        found = [
            str(path).partition("/lot/")[2] for path in find_files([f"{store.root}/lot/{pattern}"])
        ]
        expected = find_files([f"{tmp_path}/{pattern}"])
        assert found == [str(path.relative_to(tmp_path)) for path in expected], pattern


def test_a_hundred_partitions_take_a_handful_of_calls(store, churn, customers):
    for day in range(100):
        store.put_table(f"rows/day={day:03}/part.parquet", customers[6 * day :][:6])
    for given in ("rows", "rows/day=0*", "rows/*/*.parquet"):
        store.proxy.requests.clear()
        assert len(find_files([f"{store.root}/{given}"])) == 100
        assert len(store.proxy.requests) <= 15, store.proxy.requests
    store.proxy.requests.clear()
    succeed("xf-score", churn, f"{store.root}/rows", "--out", "scores.parquet", "--keep", "day")
    assert len(store.proxy.requests) <= 15 + 3 * 100
    assert all(re.search(r" /(?:.*/)?lake\b", request) for request in store.proxy.requests)


@only("s3")
def test_a_listing_of_several_pages_with_folders_as_columns(store, churn):
    for i in range(1_003):
        suffix = "csv" if i in (0, 1_002) else "csv.d/_x"
        store.put(f"rows/city=Lima/{i:04}.{suffix}", f"price\n{i}\n")
    expected = Predictor.load(churn).score({"price": [0, 1_002], "city": ["Lima"] * 2})
    for given in ("s3://lake/rows", "s3://lake/rows/**/*.csv"):
        succeed("xf-score", churn, given, "--out", "s3://lake/scores.parquet")
        assert store.table("scores.parquet").equals(expected)


@pytest.mark.parametrize(
    ("kind", "log"),
    [
        ("Delta", "_delta_log/0.json"),
        ("Hudi", ".hoodie/x"),
        ("Iceberg", "metadata/1.metadata.json"),
    ],
)
def test_the_files_of_a_table_with_a_log_are_refused(store, churn, customers, kind, log):
    store.put_table("all/t/data/a.parquet", customers)
    store.put(f"all/t/{log}", b"{}")
    for given in ("all", "all/t/data", "all/t/data/a.parquet", "*/*/*/*.parquet"):
        assert kind in refusal("xf-score", churn, f"{store.root}/{given}", "--out", "-")


def test_a_large_file(store, churn):
    price = np.random.default_rng(0).uniform(1, 90, 200_000)
    unused = pa.array(np.random.default_rng(1).random((5, len(price))).T.tolist())
    rows = pa.table({"price": price, "unused": unused, "city": ["Lima"] * len(price)})
    store.put_table("rows.parquet", rows)
    succeed("xf-score", churn, f"{store.root}/rows.parquet", "--out", f"{store.root}/out.parquet")
    assert store.table("out.parquet").equals(Predictor.load(churn).score(rows))


def test_every_format_and_codec(store, churn, customers, tmp_path):
    rows, expected = customers.to_pandas(), Predictor.load(churn).score(customers)
    (folder := tmp_path / "rows").mkdir()
    for name in ("a.csv", "a.csv.gz", "a.csv.zip", "a.csv.xz"):
        rows.to_csv(folder / name, index=False)
    rows.to_json(folder / "a.jsonl", orient="records", lines=True)
    rows.to_excel(folder / "a.xlsx", index=False)
    rows.to_feather(folder / "a.arrow")
    rows.to_parquet(folder / "000000_0")
    store.put_folder("rows", folder)
    for path in folder.iterdir():
        succeed("xf-score", churn, f"{store.root}/rows/{path.name}", "--out", "out.parquet")
        assert pq.read_table("out.parquet").equals(expected), path.name


def test_a_delta_table(store, churn, customers, tmp_path, impatient):
    if store.root.startswith("gs"):
        pytest.skip("deltalake lists by Google's XML interface, which the emulator lacks")
    deltalake.write_deltalake("events", customers, partition_by=["city"])
    deltalake.DeltaTable("events").delete("customer_id >= '000400'")
    store.put_folder("my events", tmp_path / "events")
    command = ("xf-score", churn, f"{store.root}/my events", "--out", "out.parquet")
    succeed(*command, "--keep", "customer_id")
    expected = Predictor.load(churn).score(customers[:400], ["customer_id"])
    assert pq.read_table("out.parquet").sort_by("customer_id").to_pydict() == expected.to_pydict()
    store.proxy.fault = lambda request: 503 if "city=" in request else None
    assert ((ended := invoke(*command)).exit_code, ended.stderr.count("\n")) == (1, 1), ended.stderr


def test_a_mistake_leaves_the_last_output_as_it_was(store, churn, customers):
    store.put_table("rows/a.parquet", customers)
    store.put_table("rows/b.parquet", support.with_column(customers, "price", ["dear"] * 600))
    store.put("scores.csv", b"yesterday")
    command, root = ("xf-score", churn, "--out", f"{store.root}/scores.csv"), store.root
    assert f"{root}/rows/b.parquet, row 1" in refusal(*command, f"{root}/rows")
    assert invoke(*command, f"{root}/rows/a.parquet", "--min-rows", 601).exit_code == 3
    assert "no such file" in refusal(*command, f"{root}/nothing.csv")
    assert "is an input" in refusal(*command, f"{root}/scores.csv")
    pond = root.replace("lake", "pond")
    assert f"there is no {pond}" in refusal(*command[:3], f"{pond}/a.csv", "today.parquet")
    assert pond in refusal(*command, f"{pond}/*.csv")
    assert (store.get("scores.csv"), len(store.keys())) == (b"yesterday", 3)


@only("s3", "gs")
def test_rights_on_the_objects_are_enough(store, churn, customers):
    store.put_table("rows/day=1/a.parquet", customers)
    store.proxy.fault = lambda r: (
        403 if re.fullmatch(r"HEAD /lake/?|GET .*/b/lake(\?.*)?", r) else None
    )
    succeed("xf-score", churn, f"{store.root}/rows/day=*", "--out", f"{store.root}/out.parquet")
    assert len(store.table("out.parquet")) == 600


def test_a_denial_is_one_line_and_status_2(store, churn):
    store.proxy.fault = lambda request: 403
    error = refusal("xf-score", churn, f"{store.root}/rows", "--out", "-")
    assert (error.count("\n"), f"{store.root}/rows cannot be read" in error) == (1, True)


@only("abfs")
@pytest.mark.parametrize(
    "root",
    [
        *(
            "abfs://lake",
            "az://lake",
            "abfs://lake@shop",
            "wasbs://lake@shop.blob.core.windows.net",
        ),
        "abfs://shop.dfs.core.windows.net/lake",
    ],
)
def test_azures_addresses(store, churn, customers, root):
    store.put_table("rows/a.parquet", customers)
    succeed("xf-score", churn, f"{root}/rows", "--out", f"{root}/out.parquet")
    assert len(store.table("out.parquet")) == 600


@only("abfs")
@pytest.mark.parametrize("way", ["key", "other key", "token", "token in a connection string"])
def test_azures_credentials(store, churn, customers, monkeypatch, impatient, way):
    store.put_table("rows/a.parquet", customers)
    expiry = datetime.datetime.now(datetime.UTC) + datetime.timedelta(hours=1)
    token = generate_container_sas("shop", "lake", AZURE_KEY, permission="rwl", expiry=expiry)
    endpoint = f"{store.proxy.url}/shop"
    monkeypatch.delenv("AZURE_STORAGE_CONNECTION_STRING")
    monkeypatch.setenv("AZURE_STORAGE_ENDPOINT", endpoint)
    monkeypatch.setenv(
        *{
            "key": ("AZURE_STORAGE_KEY", AZURE_KEY),
            "other key": ("AZURE_STORAGE_ACCOUNT_KEY", AZURE_KEY),
            "token": ("AZURE_STORAGE_SAS_TOKEN", f"?{token}"),
            "token in a connection string": (
                "AZURE_STORAGE_CONNECTION_STRING",
                f"BlobEndpoint={endpoint};SharedAccessSignature={token}",
            ),
        }[way]
    )
    command = ("xf-score", churn, f"{store.root}/rows", "--out", f"{store.root}/out.parquet")
    succeed(*command)
    assert len(store.table("out.parquet")) == 600
    for status in (403, 500):
        store.proxy.fault = lambda request, status=status: status
        error = invoke(*command).stderr
        assert "cannot be read" in error
        assert token.rpartition("sig=")[2][:6] not in error
        assert AZURE_KEY not in error


def test_another_spelling_of_an_input_is_not_written_over(store, churn, customers):
    store.put_table("rows.parquet", customers)
    other = {"s3": "s3a", "gs": "gcs"}.get(store.root[:2], "az") + "://lake/rows.parquet"
    assert "is an input" in refusal("xf-score", churn, other, "--out", f"{store.root}/rows.parquet")
    assert store.table("rows.parquet").column_names == customers.column_names


@only("s3")
def test_a_report_that_is_denied_says_that_the_output_was_written(store, churn):
    store.proxy.fault = lambda request: 403 if re.match("P.*report", request) else None
    outputs = ("--out", "s3://lake/scores.csv", "--report", "s3://lake/report.json")
    assert "The output was written" in refusal("xf-score", churn, "customers.csv", *outputs)
    assert store.keys() == ["scores.csv"]
