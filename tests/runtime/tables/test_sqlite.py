"""Databases, as far as SQLite shows them, and how places are named."""

import datetime
import pickle
import resource
import sqlite3
import subprocess
import sys
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests import support
from tests.support import invoke, refusal, succeed
from xf_runtime import InputError, Predictor
from xf_runtime._base.limits import Timeouts
from xf_runtime._base.places import place_of
from xf_runtime._tables.batch import ReadOptions, Request
from xf_runtime._tables.databases import sqlite
from xf_runtime._tables.files import read_files
from xf_runtime._tables.finding import find_files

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
    nothing = (*command, "--query", "SELECT * FROM orders LIMIT 0")
    assert invoke(*nothing).exit_code == 3
    assert len(sql('SELECT * FROM "a ""b"".c; DROP TABLE orders"')) == 200
    succeed(*nothing, "--min-rows", 0)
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
        ((uri, "--query", "DELETE FROM orders RETURNING *", *to_scores), "read-only"),
        ((uri, "--query", "SELECT * FROM orders; SELECT 1", *to_scores), "several statements"),
        ((uri, "--query", "SELECT *, 1 AS price FROM orders", *to_scores), "duplicated"),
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
        ((f"{uri}?timeout=3", *every, *to_scores), "no parameters"),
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
    monkeypatch.setattr(sqlite, "rows_per_batch", lambda n: 2)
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


RESULTS = "prediction, probability_no, probability_yes"


@pytest.fixture
def keeping(models, shop, tmp_path):
    """The arguments that score rows with these cells as `k`, into the table `scores`."""

    def arguments(cells):
        rows = TABLE.take([0] * len(cells)).append_column("k", [cells])
        pq.write_table(rows, path := tmp_path / "rows.parquet")
        to_scores = ("--out", shop[0], "--table", "scores")
        return "xf-score", models("binary"), path, "--keep", "k", *to_scores

    return arguments


def read(uri, query, *names):
    batches = read_files(find_files([uri]), Request(names), ReadOptions(query=query))
    return pa.concat_tables(batch.table for batch in batches)


def test_a_new_file_appears_only_with_the_results(models, orders_csv, tmp_path):
    file = tmp_path / "new.db"
    job = ("xf-score", models("binary"), orders_csv, "--out", f"sqlite:///{file}", "--table", "t")
    assert invoke(*job, "--min-rows", 10**6).exit_code == 3
    assert not file.exists()
    succeed(*job)
    assert len(read(f"sqlite:///{file}", "SELECT * FROM t", "prediction")) > 0


def test_a_query_runs_once(shop):
    """A second run would draw other types, and the reader would round them."""
    query = "SELECT iif(random() % 2, 1, 0.5) AS k"
    for _ in range(30):
        column = read(shop[0], query, "k")["k"]
        assert (column.type, column[0].as_py()) in ((pa.int64(), 1), (pa.float64(), 0.5))


@pytest.mark.parametrize("ending", ["; -- it's done", ";;\n/* ; */", " /* open", " -- a; b"])
def test_a_query_ends_as_sqlite_allows(shop, ending):
    assert read(shop[0], f"-- first\nSELECT ';' AS [a;b]{ending}", "a;b")[0].to_pylist() == [";"]


def test_no_cell_is_rounded_or_converted_as_it_is_read(shop):
    query = (
        "SELECT CAST(9007199254740993 AS INT) AS id, CAST(1 AS INT) AS code "
        "UNION ALL SELECT 0.5, 'x007'"
    )
    found = read(shop[0], query, "id", "code").to_pydict()
    assert found == {"id": ["9007199254740993", "0.5"], "code": ["1", "x007"]}


@pytest.mark.parametrize("cell", ["age", "age + 0"])
def test_an_empty_first_run_does_not_make_a_column_text(models, shop, cell):
    uri, sql = shop
    for limit in (0, 0, 9):
        query = f"SELECT *, {cell} AS k FROM orders WHERE age LIMIT {limit}"
        to_scores = ("--out", uri, "--table", "scores", "--keep", "k")
        succeed("xf-score", models("binary"), uri, "--query", query, *to_scores)
    assert sql("SELECT k FROM scores") == sql("SELECT age FROM orders WHERE age LIMIT 9")


MOMENT = datetime.datetime(2024, 3, 31, 1, 30, tzinfo=datetime.UTC)


@pytest.mark.parametrize(
    ("cells", "kind", "expected"),
    [
        (pa.array([Decimal("12345678901234567890.50")]), "TEXT", "12345678901234567890.50"),
        (pa.array([Decimal("19.99")]), "NUMERIC", 19.99),
        (pa.array([2**63 - 1], pa.uint64()), "INT", 2**63 - 1),
        (pa.array([str(2**63 - 1)]), "INT", 2**63 - 1),
        (pa.array([MOMENT], pa.timestamp("ms", "Asia/Tokyo")), "", "2024-03-31T10:30:00.000+09:00"),
        (pa.array([0], pa.timestamp("ms", "Africa/Monrovia")), "", "1970-01-01T00:00:00.000+00:00"),
        (pa.array([Decimal("0.00000001")]), "TEXT", "0.00000001"),
        (pa.array([Decimal(0)], pa.decimal128(18, 8)), "NUMERIC", 0),
        (pa.array([1], pa.timestamp("ns")), "DATETIME", "1970-01-01T00:00:00.000000001"),
        (pa.array([-90_061_500], pa.duration("ms")), "", "-25:01:01.5"),
        (pa.array([0.5]), "INT", 0.5),
        (pa.array([True]), "BOOLEAN", 1),
    ],
    ids=lambda value: str(getattr(value, "type", "")),
)
def test_a_kept_value_arrives_as_it_left(shop, keeping, cells, kind, expected):
    shop[1](f"CREATE TABLE Scores (K {kind}, {RESULTS})")
    succeed(*keeping(cells))
    assert shop[1]("SELECT k FROM scores") == [(expected,)]


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        (["007"], "INT"),
        (["-007"], "NUMERIC"),
        (["1.10"], "STRING"),
        (["007"], "ANY"),
        ([1, None], "INTEGER PRIMARY KEY"),
        ([2**53 + 1], "REAL"),
        ([Decimal("12345678901234567890.5")], "DECIMAL"),
        (pa.array([2**63], pa.uint64()), ""),
        ([[1]], ""),
    ],
    ids=str,
)
def test_what_would_change_is_refused_before_scoring(shop, keeping, monkeypatch, cells, kind):
    shop[1](f"CREATE TABLE scores (k {kind}, {RESULTS})")
    monkeypatch.setattr(Predictor, "_stream", lambda *_: pytest.fail("scoring began"))
    assert 'column "k"' in (message := refusal(*keeping(pa.array(cells))))
    assert "Traceback" not in message


@pytest.mark.parametrize(
    ("reason", "statement"),
    [
        ("referred to by child", "CREATE TABLE child (k REFERENCES SCORES ON DELETE CASCADE)"),
        ("trigger t", "CREATE TRIGGER t AFTER DELETE ON scores BEGIN DELETE FROM orders; END"),
    ],
)
def test_only_a_plain_table_is_emptied(shop, keeping, reason, statement):
    succeed(*(command := keeping(pa.array([1]))))
    shop[1](statement)
    assert reason in refusal(*command)
    assert shop[1]("SELECT count(*) FROM orders") == [(200,)]


def test_a_lock_is_waited_for_until_the_limit(keeping, tmp_path, monkeypatch):
    """The lock is another process's, since two builds of SQLite in one do not see each other's."""
    hold = (
        "import sqlite3, sys, time; db = sqlite3.connect(sys.argv[1]); "
        "db.execute('BEGIN EXCLUSIVE'); print(flush=True); time.sleep(1.5)"
    )
    command, holder = keeping(pa.array([1])), [sys.executable, "-c", hold, tmp_path / "my shop?.db"]
    with subprocess.Popen(holder, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        with monkeypatch.context() as patch:
            patch.setattr(Timeouts, "lock", 0.05)
            ended = invoke(*command)
        assert (ended.exit_code, ended.stderr.count("\n")) == (1, 1), ended.stderr
        succeed(*command)


def test_a_kill_or_a_full_disk_leaves_the_last_rows(shop, keeping):
    succeed(*keeping(pa.array([7])))
    command = keeping(pa.array(range(20_000)))
    script = """
import os, sys, adbc_driver_manager.dbapi as api, xf_runtime._cli.score as score
execute, fatal = api.Cursor.execute, sys.argv.pop(1)
api.Cursor.execute = lambda self, sql, *rest: (
    os._exit(9) if sql.startswith(fatal) and "WHERE false" not in sql else execute(self, sql, *rest)
)
score.main()
"""
    for statement in ("DELETE", "INSERT", "COMMIT"):
        assert subprocess.call([sys.executable, "-c", script, statement, *command[1:]]) == 9
        assert shop[1]("SELECT k FROM scores") == [(7,)]
    for size in (100_000, 600_000):  # for the results that wait, and for the database
        ended = subprocess.run(
            support.command_line(*command),
            capture_output=True,
            preexec_fn=lambda size=size: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size)),
        )
        assert ended.returncode == 1
        assert ended.stderr.splitlines()[-1].startswith(b"Error: "), ended.stderr
        assert shop[1]("SELECT k FROM scores") == [(7,)]


def test_a_conflict_clause_does_not_drop_results(shop, keeping):
    shop[1](f"CREATE TABLE scores (k UNIQUE ON CONFLICT IGNORE, {RESULTS})")
    assert "2 rows for 3 results" in refusal(*keeping(pa.array([1, 1, 2])))
    assert shop[1]("SELECT * FROM scores") == []


@pytest.mark.parametrize("name", ["main.scores", '"scores"'])
def test_a_table_may_be_named_as_in_sql_and_may_log_its_inserts(shop, keeping, name):
    shop[1](f"CREATE TABLE scores (k, {RESULTS})")
    shop[1]("CREATE TABLE log (deleted_at)")
    logging = "INSERT INTO log (deleted_at) VALUES (0)"
    shop[1](f"CREATE TRIGGER t AFTER INSERT ON scores BEGIN {logging}; END")
    succeed(*keeping(pa.array([7]))[:-1], name)
    assert shop[1]("SELECT k FROM scores") == [(7,)]


def test_a_store_path_cannot_climb_to_another_bucket():
    with pytest.raises(InputError, match="does not follow"):
        place_of("s3://lake/a/../../other/b.csv")
