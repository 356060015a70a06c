"""PostgreSQL. SQLite, which needs no server, is with the other tables' tests."""

import datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from adbc_driver_postgresql import dbapi

from tests import support
from tests.integration import servers
from tests.support import invoke, refusal, succeed
from xf_runtime import Predictor


@pytest.fixture(scope="module")
def uri():
    with servers.postgresql() as found:
        yield found


@pytest.fixture
def sql(uri):
    with dbapi.connect(uri, autocommit=True) as connection, connection.cursor() as cursor:

        def run(statement, table=None):
            if table is not None:
                return cursor.adbc_ingest(statement, table)
            return cursor.execute(statement).fetchall()

        yield run
        run("DROP SCHEMA public CASCADE")
        run("CREATE SCHEMA public")


def test_the_recipe(uri, sql, customers, recipe):
    for name in ("customers", "today"):
        sql(name, customers)
    recipe("Databases", {"postgresql://etl@db/shop": uri})
    expected = Predictor.load("models/churn").score(customers, ["customer_id"])
    assert sql("SELECT * FROM scores ORDER BY 1") == list(
        zip(*expected.to_pydict().values(), strict=True)
    )


def test_decimals_timestamps_uuids_and_nulls(uri, sql, models):
    sql(
        "CREATE TABLE orders (id uuid, big numeric, price numeric(9, 3), city varchar(9), "
        "age smallint, size text, placed timestamptz, member boolean)"
    )
    key = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
    sql(
        f"INSERT INTO orders VALUES ('{key}', 12345678901234567890.5, 12.345, 'Köln', 30, '007', "
        "'2023-01-01 23:30-02', true), (NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL)"
    )
    sql("CREATE SCHEMA sales")
    sql("CREATE TABLE sales.scores (prediction float8, id uuid, big numeric, placed timestamptz)")
    placed = datetime.datetime(2023, 1, 2, 1, 30, tzinfo=datetime.UTC)
    row = {
        "price": 12.345,
        "city": "Köln",
        "age": 30,
        "size": "007",
        "placed": placed,
        "member": True,
    }
    first, second = Predictor.load(models("regression")).predict([row, {}])
    command = ("xf-score", models("regression"), uri, "--query", "TABLE orders;", "--out", uri)
    for table in ("sales.scores", "fresh"):
        succeed(*command, "--table", table, "--keep", "id", "--keep", "big", "--keep", "placed")
        found = sql(f"SELECT prediction, id::text, big::text, placed FROM {table} ORDER BY id")
        assert found == [(first, key, "12345678901234567890.5", placed), (second, None, None, None)]


def test_a_table_is_replaced_in_one_step_or_not_at_all(uri, sql, models):
    sql("orders", support.orders().drop_columns("y"))
    name, shown = 'My "scores"; DROP TABLE orders; --', '"My ""scores""; DROP TABLE orders; --"'
    command = ("xf-score", models("binary"), uri, "--out", uri, "--keep", "id", "--table")
    succeed(*command, name, "--query", "TABLE orders")
    sql(f"CREATE VIEW seen AS SELECT count(*) FROM {shown}")
    sql(f"CREATE UNIQUE INDEX ON {shown} (id)")
    assert "duplicate key" in refusal(
        *command, name, "--query", "TABLE orders UNION ALL TABLE orders"
    )
    assert "division by zero" in refusal(
        *command, name, "--query", "SELECT *, 1 / (id::int - 500) FROM orders"
    )
    assert invoke(*command, name, "--query", "TABLE orders LIMIT 0", "--min-rows", 1).exit_code == 3
    assert "left alone" in refusal(*command, "orders", "--query", "TABLE orders")
    assert "read-only" in refusal(*command, name, "--query", "DELETE FROM orders RETURNING *")
    assert sql("TABLE seen") == sql("SELECT count(*) FROM orders") == [(600,)]
    succeed(
        *command,
        name,
        "--query",
        f"SELECT orders.* FROM orders JOIN {shown} USING (id) WHERE id < '000007'",
    )
    succeed(*command, name, "--query", "SELECT * FROM orders WHERE id = '000100'", "--append")
    assert sql("TABLE seen") == [(8,)]


@pytest.mark.parametrize(
    "password", ["hush-wrong", "hush%zz", "hush-hush@127.0.0.1:1/x?password=hush2&x="]
)
def test_a_password_is_never_printed(uri, models, password):
    error = refusal(
        "xf-score",
        models("binary"),
        uri.replace("hush-hush", password),
        "--query",
        "SELECT 1",
        "--out",
        "-",
    )
    assert "postgresql://etl@" in error
    assert "hush" not in error


@pytest.mark.parametrize(
    "cell",
    [
        "'10.0.0.1'::inet",
        "interval '1 day'",
        "1::money",
        "'infinity'::date",
        "'-infinity'::timestamp",
    ],
)
def test_what_would_come_out_wrong_is_refused_if_it_is_wanted(uri, churn, cell):
    query = f"SELECT 1.5 AS price, 'Oslo' AS city, {cell} AS k, ARRAY[1.5] AS unused -- one row"
    command = ("xf-score", churn, uri, "--query", query, "--out", "-")
    assert succeed(*command).stdout.count("\n") == 2
    assert "in --query" in refusal(*command, "--keep", "k")


def test_a_large_unsigned_id_does_not_wrap(uri, sql, churn):
    pq.write_table(
        pa.table({"price": [1], "city": ["Oslo"], "k": pa.array([2**64 - 1], pa.uint64())}),
        "a.parquet",
    )
    succeed("xf-score", churn, "a.parquet", "--keep", "k", "--out", uri, "--table", "scores")
    assert sql("SELECT k::text FROM scores") == [(str(2**64 - 1),)]
