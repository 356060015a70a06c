"""PostgreSQL. SQLite, which needs no server, is with the other tables' tests."""

import datetime
import itertools
import threading
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from adbc_driver_postgresql import dbapi
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import servers, support
from tests.stores.proxies import tcp_proxy
from tests.support import invoke, refusal, succeed
from xf_runtime import Predictor
from xf_runtime._tables.batch import ReadOptions, Request
from xf_runtime._tables.files import read_files
from xf_runtime._tables.finding import find_files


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
        run("DROP SCHEMA IF EXISTS sales CASCADE")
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
    first, second = Predictor.load(models("regression"), time_zone="UTC").predict([row, {}])
    command = ("xf-score", models("regression"), uri, "--query", "TABLE orders;", "--out", uri)
    command += ("--time-zone", "UTC")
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
    "password",
    ["hush-wrong", "hush%zz", "hush@127.0.0.1", "hush-hush@127.0.0.1:1/x?password=hush2&x="],
)
def test_a_password_is_never_printed(uri, models, password):
    error = invoke(
        "xf-score",
        models("binary"),
        uri.replace("hush-hush", password),
        "--query",
        "SELECT 1",
        "--out",
        "-",
    ).stderr
    assert "postgresql://etl@" in error
    assert "hush" not in error


@pytest.mark.parametrize(
    "cell",
    [
        "'10.0.0.1'::inet",
        "interval '1 month'",
        "1::money",
        "ARRAY[1::money]",
        "ARRAY[[1, 2], [3, 4]]",
        "4000000000::oid",
        "'24:00'::time",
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


RESULTS = "prediction text, probability_no real, probability_yes real"
ONE_ROW = "SELECT 1 AS k, 12.5 AS price, 'Oslo' AS city"


@pytest.fixture
def score(uri, churn):
    """The arguments that score a query, or a Parquet file of kept cells, into `scores`."""

    def arguments(rows=ONE_ROW, table="scores", out=uri):
        given = (uri, "--query", rows)
        if not isinstance(rows, str):
            n_rows = len(rows)
            columns = {"k": rows, "price": [1.0] * n_rows, "city": ["Oslo"] * n_rows}
            pq.write_table(pa.table(columns), "rows.parquet")
            given = ("rows.parquet",)
        return "xf-score", churn, *given, "--keep", "k", "--out", out, "--table", table

    return arguments


@pytest.fixture
def no_scoring(monkeypatch):
    monkeypatch.setattr(Predictor, "_stream", lambda *_: pytest.fail("scoring began"))


@pytest.mark.parametrize(
    ("reason", "statements"),
    [
        ("is a view", ["ALTER TABLE scores RENAME TO base", "CREATE VIEW scores AS TABLE base"]),
        (
            "referred to by child",
            ["CREATE TABLE child (k int REFERENCES scores ON DELETE CASCADE)"],
        ),
        ("inherited by child", ["CREATE TABLE child () INHERITS (scores)"]),
        (
            "trigger sweep",
            [
                "CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN old; END'",
                "CREATE TRIGGER sweep AFTER DELETE ON scores FOR EACH ROW EXECUTE FUNCTION f()",
            ],
        ),
    ],
)
def test_only_a_plain_table_is_emptied(sql, score, reason, statements):
    sql(f"CREATE TABLE scores (k int PRIMARY KEY, {RESULTS})")
    sql("INSERT INTO scores (k) VALUES (7)")
    for statement in statements:
        sql(statement)
    assert reason in refusal(*score())
    succeed(*score(), "--append")
    assert sql("SELECT k FROM scores ORDER BY k") == [(1,), (7,)]


def test_a_partitioned_table_is_plain(sql, score):
    sql(f"CREATE TABLE scores (k int, {RESULTS}) PARTITION BY RANGE (k)")
    sql("CREATE TABLE part PARTITION OF scores DEFAULT")
    for _ in range(2):
        succeed(*score())
    assert sql("SELECT k FROM part") == [(1,)]


def test_no_rows_replace_none(sql, score):
    nothing = score(f"{ONE_ROW} WHERE false")
    for _ in range(2):
        succeed(*nothing)
    succeed(*score())
    assert invoke(*nothing).exit_code == 3
    succeed(*nothing, "--append")
    assert sql("SELECT k FROM scores") == [(1,)]
    succeed(*nothing, "--min-rows", 0)
    assert sql("TABLE scores") == []


def test_a_column_of_no_type_and_no_rows_makes_no_table_of_text(sql, score):
    succeed(*score(pa.nulls(0)))
    succeed(*score(pa.array([5])))
    assert sql("SELECT k FROM scores") == [(5,)]


MOMENT = datetime.datetime(2024, 3, 31, 1, 30, 0, 123456, datetime.UTC)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (pa.array([Decimal("19.99")], pa.decimal128(10, 2)), "19.99::numeric"),
        (pa.array([Decimal("-1900.0050")], pa.decimal128(38, 4)), "-1900.005"),
        (pa.array([Decimal("1e40")], pa.decimal256(50, 3)), "1e40"),
        (pa.array([Decimal("0.07")], pa.decimal128(9, 2)), "0.07"),
        (pa.array([2**63 - 1]), "9223372036854775807"),
        (pa.array([255], pa.uint8()), "255::bigint"),
        (pa.array([MOMENT], pa.timestamp("ns", "Asia/Tokyo")), f"'{MOMENT}'::timestamptz"),
        (pa.array([-1], pa.timestamp("ms")), "'1969-12-31 23:59:59.999'::timestamp"),
        (pa.array([-90_061_500], pa.duration("ms")), "interval '-25:01:01.5'"),
        (pa.array([3_661_000], pa.time32("ms")), "time '01:01:01'"),
        (pa.array([[1, 2]]), "ARRAY[1, 2]::bigint[]"),
        (pa.array(["é"]).dictionary_encode(), "'é'::text"),
        (pa.array([b"\0\xff"], pa.binary(2)), "'\\x00ff'::bytea"),
    ],
    ids=lambda value: str(getattr(value, "type", "")),
)
def test_a_kept_value_arrives_as_it_left(sql, score, cells, expected):
    for _ in ("made", "replaced"):
        succeed(*score(pa.concat_arrays([cells, pa.nulls(1, cells.type)])))
        found = sql(f"SELECT k = {expected}, pg_typeof(k) = pg_typeof({expected}) FROM scores")
        assert found == [(True, True), (None, True)]


@pytest.mark.parametrize(
    "cell",
    [
        "12345678901234567890.123456789",
        "'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'::uuid",
        "interval '-3 days 04:05:06.7'",
        "time '23:59:59.999999'",
        "0.1::float8",
    ],
)
def test_a_value_keeps_its_type_from_query_to_table(sql, score, cell):
    succeed(*score(ONE_ROW.replace("1 AS k", f"{cell} AS k")))
    assert sql(f"SELECT k = {cell}, pg_typeof(k) = pg_typeof({cell}) FROM scores") == [(True, True)]


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        (["007"], "int"),
        (["abc"], "int"),
        (["abcd"], "varchar(3)"),
        (["19.999"], "numeric(9, 2)"),
        (["01/02/2024"], "date"),
        (["2024-01-02 03:04"], "date"),
        (["2024-01-02 03:04+05:45"], "timestamp"),
        ([2**53 + 1], "float8"),
        ([2**40], "int"),
        ([0.5], "bigint"),
        ([0.1], "real"),
        ([MOMENT], "timestamp"),
        ([MOMENT.replace(tzinfo=None)], "timestamptz"),
        (["2024-01-02 03:04"], "timestamptz"),
        (["2024-01-02T03:04Z"], "timestamp"),
        (["2024-01-02 03:04:05.123456789"], "timestamp"),
        (["12:00+05"], "time"),
        ([2], "boolean"),
        ([1, None], "int NOT NULL"),
        ([MOMENT], "timestamptz(0)"),
        (pa.array([1], pa.timestamp("ns")), "timestamp"),
        ([{"a": 1}], "text"),
        ([[1, None]], "bigint[]"),
    ],
    ids=str,
)
def test_what_a_column_would_change_is_refused_before_scoring(sql, score, no_scoring, cells, kind):
    sql(f"CREATE TABLE scores (k {kind}, {RESULTS})")
    assert 'column "k"' in refusal(*score(pa.array(cells)))


@pytest.mark.parametrize(
    ("cell", "kind"),
    [
        ("7", "int"),
        ("19.9", "numeric(9, 2)"),
        ("2024-01-02T03:04Z", "timestamptz"),
        (7, "text"),
        (1, "boolean"),
        ("2024-01-02 03:04 PM", "timestamp"),
    ],
)
def test_another_spelling_is_the_same_value(sql, score, churn, cell, kind):
    results = "prediction char(3), probability_no float8, probability_yes numeric"
    sql(f"CREATE TABLE scores (k {kind}, {results})")
    succeed(*score(pa.array([cell])))
    expected = Predictor.load(churn).predict_proba({"price": 1, "city": "Oslo"})[0].tolist()
    found = sql(f"SELECT k = '{cell}', probability_no, probability_yes::real FROM scores")
    assert found == [(True, *expected)]


def test_a_late_value_that_would_change_leaves_the_table_whole(sql, score):
    succeed(*score())
    assert '"0.5"' in refusal(*score(pa.array([1.0] * 70_000 + [0.5])))
    assert sql("SELECT k FROM scores") == [(1,)]


@pytest.mark.parametrize("kind", ["int", "numeric(5, 4)", "boolean"])
def test_probabilities_are_not_rounded(sql, score, no_scoring, kind):
    sql(f"CREATE TABLE scores (k int, {RESULTS.removesuffix('real')} {kind})")
    assert "probability_yes" in refusal(*score())


@pytest.mark.parametrize(
    ("rights", "options", "is_enough"),
    [
        ("", [], False),
        ("INSERT", [], False),
        ("DELETE", [], False),
        ("INSERT", ["--append"], True),
        ("INSERT, DELETE", [], True),
    ],
)
def test_the_least_rights(uri, sql, score, request, rights, options, is_enough):
    sql("DROP ROLE IF EXISTS job")
    sql("CREATE ROLE job LOGIN PASSWORD 'hush-hush'")
    sql("GRANT USAGE ON SCHEMA public TO job")
    if rights:
        sql(f"CREATE TABLE scores (k int, {RESULTS})")
        sql(f"GRANT {rights} ON scores TO job")
    command = (*score(out=uri.replace("etl:", "job:")), *options)
    if is_enough:
        succeed(*command)
        assert sql("SELECT k FROM scores") == [(1,)]
    else:
        request.getfixturevalue("no_scoring")
        assert "permission denied" in refusal(*command)


def test_names_follow_the_databases_rules(sql, score):
    sql("CREATE SCHEMA sales")
    sql(f"CREATE TABLE Sales.Scores (K int, {RESULTS})")
    ((database,),) = sql("SELECT current_database()::text")
    names = ["Sales.Scores", '"sales"."scores"', "sales.scores", f"{database}.sales.scores"]
    for n_rows, name in enumerate(names, 1):
        succeed(*score(table=name), "--append")
        assert sql("SELECT count(*) FROM sales.scores") == [(n_rows,)]
    for name, made in (("Fresh", '"Fresh"'), ('sales."a.b"', 'sales."a.b"'), ("x.y", '"x.y"')):
        succeed(*score(table=name))
        assert sql(f"SELECT k FROM {made}") == [(1,)]
    assert "cut the name" in refusal(*score(table="s" * 64))


CELLS = ["';'", "'it''s; --'", r"E'\';'", r"'\'", "$$;$$", "$a$ $$; $a$", "'/*;'"]
GAPS = [" ", "-- a; 'b\n", "/* ; /* ' ; */ ; */", "\r\n"]


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.sampled_from(CELLS),
    st.lists(st.sampled_from(GAPS), min_size=3, max_size=3),
    st.sampled_from(["", ";", ";;", "; -- it's done", "; /* ; */ ;"]),
)
def test_a_query_is_read_as_the_database_reads_it(uri, cell, gaps, ending):
    query = f'{gaps[0]}SELECT 1 AS "a;", 2 AS b$x$, {gaps[1]}{cell} AS k{gaps[2]}{ending}'
    (batch,) = read_files(find_files([uri]), Request(["k"]), ReadOptions(query=query))
    with dbapi.connect(uri) as connection, connection.cursor() as cursor:
        assert [(batch.table["k"][0].as_py(),)] == cursor.execute(f"SELECT {cell}").fetchall()


def test_several_statements_are_refused(score):
    assert "multiple commands" in refusal(*score(f"{ONE_ROW}; SELECT 2"))


def test_a_lock_is_waited_for_until_the_limit(uri, sql, score, request):
    succeed(*score())
    with dbapi.connect(uri) as connection, connection.cursor() as cursor:
        cursor.execute("LOCK TABLE scores")
        (timer := threading.Timer(1, connection.commit)).start()
        succeed(*score())
        timer.join()
        cursor.execute("LOCK TABLE scores")
        request.getfixturevalue("impatient")
        ended = invoke(*score())
    assert (ended.exit_code, ended.stderr.count("\n")) == (1, 1), ended.stderr


def test_a_dropped_connection_at_any_step_leaves_the_last_rows(uri, sql, score):
    succeed(*score(pa.array([7])))
    port = uri.rpartition(":")[2].partition("/")[0]
    with tcp_proxy(int(port)) as proxy:
        command = score(pa.array([8, 9]), out=uri.replace(f":{port}", f":{proxy.port}"))
        for n in range(0, 999, 3):
            steps = itertools.count()
            proxy.should_drop = lambda _, is_client, s=steps, n=n: is_client and next(s) >= n
            if (ended := invoke(*command)).exit_code == 0:
                break
            assert (ended.exit_code, ended.stderr.count("\n")) == (1, 1), ended.stderr
            assert sql("SELECT k FROM scores") == [(7,)]
    assert n > 50
    assert sql("SELECT k FROM scores") == [(8,), (9,)]


def test_a_query_that_is_cut_short_is_no_result(uri, churn, tmp_path):
    port, sizes = uri.rpartition(":")[2].partition("/")[0], [0]
    query = "SELECT 1.5::float8 AS price, 'Oslo' AS city FROM generate_series(1, 500000)"

    def should_drop(data, is_client):
        sizes[0] += len(data)
        return sizes[0] > 9_000_000

    with tcp_proxy(int(port)) as proxy:
        proxy.should_drop = should_drop
        through = uri.replace(f":{port}", f":{proxy.port}")
        ended = invoke("xf-score", churn, through, "--query", query, "--out", "out.csv")
    assert (ended.exit_code, (tmp_path / "out.csv").exists()) == (1, False), ended.stderr


def test_rows_that_a_policy_would_keep_are_not_added_to(uri, sql, score):
    sql("DROP ROLE IF EXISTS job")
    for statement in (
        "CREATE ROLE job LOGIN PASSWORD 'hush-hush'",
        "GRANT USAGE ON SCHEMA public TO job",
        f"CREATE TABLE scores (k int, {RESULTS})",
        "INSERT INTO scores (k) VALUES (7)",
        "GRANT ALL ON scores TO job",
        "ALTER TABLE scores ENABLE ROW LEVEL SECURITY",
        "CREATE POLICY adding ON scores FOR INSERT WITH CHECK (true)",
        "CREATE POLICY reading ON scores FOR SELECT USING (true)",
    ):
        sql(statement)
    assert "2 rows for 1 results" in refusal(*score(out=uri.replace("etl:", "job:")))
    assert sql("SELECT k FROM scores") == [(7,)]


def test_a_domain_is_its_base_type_and_a_generated_column_fills_itself(sql, score):
    sql("CREATE DOMAIN amount AS numeric(5, 2)")
    sql(f"CREATE TABLE scores (k amount, {RESULTS}, g numeric GENERATED ALWAYS AS (2 * k) STORED)")
    assert "1.239" in refusal(*score(pa.array(["1.239"])))
    succeed(*score(pa.array(["1.25"])))
    assert sql("SELECT g::text FROM scores") == [("2.50",)]


def test_a_refusal_does_not_quote_our_statements(score):
    assert "excelformer" not in refusal(*score(f"{ONE_ROW} FROM pg_class FOR SHARE"))
