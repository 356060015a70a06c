"""Databases, as far as SQLite shows them, and how places are named."""

import pickle
import sqlite3
from contextlib import closing
from pathlib import Path

import pyarrow as pa
import pytest

from tests import support
from tests.support import invoke, refusal, succeed
from xf_runtime import InputError, Predictor
from xf_runtime._base import place_of
from xf_runtime._tables import ReadOptions, Request, database, find_files, read_files

TABLE = support.dirty_orders(200).drop_columns("y")


@pytest.fixture
def shop(tmp_path):
    with closing(sqlite3.connect(tmp_path / "my shop?.db", isolation_level=None)) as connection:
        TABLE.to_pandas().to_sql("orders", connection, index=False)
        yield f"sqlite:///{tmp_path}/my shop?.db", lambda sql: connection.execute(sql).fetchall()


def test_a_query_is_scored_into_the_same_file_under_any_name(models, shop):
    (uri, sql), name = shop, 'a "b".c; DROP TABLE orders'
    command = ("xf-score", models("binary"), uri, "--out", uri, "--table", name, "--keep", "id")
    expected = Predictor.load(models("binary")).score(TABLE, ["id"]).to_pydict().values()
    for options, n_copies in (([], 1), (["--append"], 2), ([], 1)):
        succeed(*command, "--query", "SELECT * FROM orders", *options)
        assert (
            sql('SELECT * FROM "a ""b"".c; DROP TABLE orders"')
            == list(zip(*expected, strict=True)) * n_copies
        )
    succeed(*command, "--query", "SELECT * FROM orders LIMIT 0")
    assert sql('SELECT * FROM "a ""b"".c; DROP TABLE orders"') == []


def test_what_goes_wrong_changes_nothing(models, shop, orders_csv):
    (uri, sql), model, every = shop, models("binary"), ("--query", "SELECT * FROM orders")
    to_scores = ("--out", uri, "--table", "scores")
    for arguments, message in (
        ((uri, *to_scores), "--query"),
        ((orders_csv, *every, *to_scores), "--query"),
        ((uri, *every, "--out", uri), "--table"),
        ((uri, *every, "--out", uri, "--table", "orders"), "left alone"),
        ((uri, "--query", "SELECT * FROM absent", *to_scores), "no such table"),
        ((uri, "--query", "DELETE FROM orders RETURNING *", *to_scores), "readonly"),
        ((uri, *every, "--out", "-", "--report", uri.removeprefix("sqlite:///")), "is an input"),
        ((orders_csv, *to_scores, "--report", uri.removeprefix("sqlite:///")), "both name"),
        (
            (
                uri,
                "--query",
                "SELECT *, 1 AS Prediction FROM orders",
                *to_scores,
                "--keep",
                "Prediction",
            ),
            "Rename one",
        ),
        ((f"{uri}.typo", *every, *to_scores), "there is no"),
    ):
        assert message in refusal("xf-score", model, *arguments)
    assert invoke("xf-score", model, uri, *every, *to_scores, "--min-rows", 201).exit_code == 3
    assert sql("SELECT name, (SELECT count(*) FROM orders) FROM sqlite_master") == [("orders", 200)]


@pytest.mark.parametrize(
    "url",
    [
        "s3://key:hush/hush@bucket/a.csv",
        "abfs://box@account/a.csv?sig=hush",
        "mysql://me:hush@host/db",
        "postgresql+psycopg://me:hush@host/db",
        "mysql://host:1/db?user=me&password=top@hush",
        "host=db password=hush",
        "https://host/a.csv?token=hush",
    ],
)
def test_a_url_that_is_refused_keeps_its_secret(url):
    with pytest.raises(InputError) as caught:
        place_of(url)
    assert "hush" not in str(caught.value)


def test_a_path_in_a_store_stays_one():
    path = place_of("s3://lake/a b/c.csv.gz")
    assert str(path.parent / "d=1" / path.name) == "s3://lake/a b/d=1/c.csv.gz"
    assert place_of(Path("s3://lake/a b/c.csv.gz")) == pickle.loads(pickle.dumps(path)) == path
    assert place_of("c:d.csv") == Path("c:d.csv")
    with pytest.raises(InputError, match="must be a local path"):
        path.mkdir()


def test_a_columns_type_is_that_of_all_its_rows(shop, monkeypatch):
    (uri, sql), query = shop, "SELECT * FROM odd ORDER BY n DESC -- the latest first"
    monkeypatch.setattr(database, "rows_per_batch", lambda n: 2)
    sql("CREATE TABLE odd (n, late, mixed, amount, nothing_)")
    sql(
        "INSERT INTO odd VALUES (3, NULL, 1234567.891, 1, NULL), "
        "(2, NULL, 7, 2, NULL), (1, 'Oslo', '', 2.5, NULL)"
    )
    batches = read_files(
        find_files([uri]),
        Request(["late", "mixed", "amount", "nothing_"]),
        ReadOptions(query=query),
    )
    assert pa.concat_tables(own.table for own in batches).to_pydict() == {
        "late": [None, None, "Oslo"],
        "mixed": ["1234567.891", "7", ""],
        "amount": [1, 2, 2.5],
        "nothing_": [None] * 3,
    }


def test_a_misplaced_uri_keeps_its_secret(models):
    error = refusal("xf-inspect", models("binary"), "postgresql://me:hush@127.0.0.1/db")
    assert "(postgresql://me@127.0.0.1/db)" in error
