"""A file that cannot be read rightly is refused, with its true cause."""

import datetime
import gzip
import os
import sqlite3
from contextlib import closing

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests import support
from tests.support import refusal
from xf_runtime import InputError
from xf_runtime._tables import json_lines
from xf_runtime._tables.batch import ReadOptions, Request
from xf_runtime._tables.files import read_files
from xf_runtime._tables.finding import find_files
from xf_trainer._reading.loading import file_reader, read_table
from xf_trainer._settings.settings import Settings

TABLE = support.orders(n_rows=40, seed=1)


def batches(path, **options):
    return read_files(find_files([path]), Request(["x", "y"]), ReadOptions(**options))


def read(path, content=None, **options):
    if content is not None:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return pa.concat_tables(batch.table for batch in batches(path, **options)).to_pydict()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('x,y\n"2\\"",1\n"3\\"",2\n', "line 2: .*backslash"),
        ('x,y\n1,2\n"say \\"hi\\" now",1\n', "line 3: .*backslash"),
        ("x,y\na\\,b,1\n", "backslash"),
        ("x,y\n1,2,\n3,4,\n", "trailing ','"),
        ("x\ty\na\t1\t2\nb\t3\t4\n", "row names"),
        ("x,y\n1,2\nOslo, Norway,3\n", "Put quotes around"),
        ("x    y\n1.5  2\n", "aligned with runs of spaces"),
        ("x y\n1.5 2\n", "between spaces"),
        ("1.5,2\n3,4\n", "no header"),
        ("@RELATION r\n@ATTRIBUTE x numeric\n@ATTRIBUTE y numeric\n@DATA\n1,2\n", "ARFF"),
        ("# note\n" * 101 + "x,y\n1,2\n", "line 102, past the limit of 100"),
        ("x,y\n1,2\n3\0,4\n", "line 3 holds a NUL"),
        ("x,y\n1,2\n".encode("utf-16-le"), "UTF-16"),
        ('{"x": 1, "y": 2}\n', "JSON"),
        (gzip.compress(b"x,y\n", mtime=0), "gzip"),
        ("x,y\n1,2\n\ufeffx,y\n3,4\n", "line 3 repeats the header"),
        (",x,y\n0,a,b\n1,X,Y\n", "line 3 repeats the header"),
        ("x,y\n1,2\ny,x\n3,4\n", "line 3 repeats the header"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_the_cause_is_named(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path / "table.csv", content)


def test_sqlite_is_named(tmp_path):
    with closing(sqlite3.connect(tmp_path / "table.db")) as database:
        database.execute("create table t (x, y)")
    with pytest.raises(InputError, match="SQLite"):
        read(tmp_path / "table.db")


@pytest.mark.parametrize(
    ("content", "x"),
    [
        ('y, x\n1, "Oslo, Norway" \n2,"a, ""b"" "\n', ["Oslo, Norway", 'a, "b" ']),
        ('x,y\n"C:\\",1\n"two\nlines",2\n', ["C:\\", "two\nlines"]),
        ("# note\n" * 100 + "x,y\n1,2\n", ["1"]),
        ("ORC\tx\ty\né\t1\t2\n", ["1"]),
    ],
    ids=["padded", "a backslash at a cell's end", "titles", "like ORC"],
)
def test_what_only_looks_like_another_dialect_is_read(tmp_path, content, x):
    assert read(tmp_path / "table.csv", content)["x"] == x


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "arrow", "parquet", "xlsx"])
def test_folders_are_columns_in_every_format(tmp_path, suffix):
    frame, path = pd.DataFrame({"y": ["a", "b"]}), tmp_path / "x=New%20York" / f"part.{suffix}"
    path.parent.mkdir()
    {
        "csv": lambda: frame.to_csv(path, index=False),
        "jsonl": lambda: frame.to_json(path, orient="records", lines=True),
        "arrow": lambda: frame.to_feather(path),
        "parquet": lambda: frame.to_parquet(path),
        "xlsx": lambda: frame.to_excel(path, index=False),
    }[suffix]()
    assert read(tmp_path) == {"y": ["a", "b"], "x": ["New York"] * 2}


@pytest.mark.parametrize(
    "log", ["_delta_log/0.json", ".hoodie/0.commit", "metadata/v1.metadata.json"]
)
@pytest.mark.parametrize(
    "name", ["", "table", "table/*/*.parquet", "table/data", "table/data/0.parquet"]
)
def test_the_files_of_a_table_with_a_log_are_never_read_bare(tmp_path, log, name):
    for path in (tmp_path / "table" / log, tmp_path / "table" / "data" / "0.parquet"):
        path.parent.mkdir(parents=True)
        pq.write_table(TABLE, path)
    if (name, log) == ("table", "_delta_log/0.json"):
        assert find_files([tmp_path / name]) == [tmp_path / name / "_delta_log"]
        return
    with pytest.raises(InputError, match="deleted rows"):
        find_files([tmp_path / name])


def test_a_url_is_not_a_local_folder(models, orders_csv, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, url = models("binary"), "ftp://bucket/x.csv"
    for arguments in (
        ("xf-score", model, orders_csv, "--out", url),
        ("xf-score", model, orders_csv, "--out", "scores.csv", "--report", url),
        ("xf-score", model, url, "--out", "scores.csv"),
        ("xf-export", model, "--out", url),
        ("xf-train", orders_csv, "--target", "y", "--out", url),
    ):
        assert f"{url} is a URL" in refusal(*arguments)
    assert list(tmp_path.iterdir()) == [orders_csv]


LONG = pa.table({"x": range(160_000), "y": range(160_000)})


@pytest.mark.parametrize("is_cut", [True, False])
def test_a_file_that_changes_while_it_is_read(tmp_path, is_cut):
    pq.write_table(LONG, path := tmp_path / "table.parquet", row_group_size=20_000)
    next(reading := batches(path))
    os.truncate(path, 1_000) if is_cut else pq.write_table(LONG[:60_000], path)
    with pytest.raises(InputError, match="changed while it was read"):
        list(reading)


def test_an_arrow_stream_cut_between_batches(tmp_path):
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, LONG.schema) as writer:
        writer.write_table(LONG[:5])
    whole = sink.getvalue().to_pybytes()
    assert len(read(tmp_path / "table.arrows", whole)["x"]) == 5
    with pytest.raises(InputError, match="truncated"):
        read(tmp_path / "table.arrows", whole[:-8])


def test_int96_reaches_the_year_9999(tmp_path):
    end, path = datetime.datetime(9999, 12, 31), tmp_path / "spark.parquet"
    table = pa.table({"x": [end], "y": [1]})
    pq.write_table(table, path, use_deprecated_int96_timestamps=True, store_schema=False)
    assert read(path)["x"] == [end]
    table = pa.table({"x": pa.array([10**18 + 1], pa.timestamp("ns")), "y": [1]})
    pq.write_table(table, path, use_deprecated_int96_timestamps=True, store_schema=False)
    assert next(batches(path)).table == table


def test_a_header_that_was_repeated_before_conversion(tmp_path):
    pq.write_table(pa.table({name: ["a", name] for name in "xyz"}), path := tmp_path / "table.pq")
    with pytest.raises(InputError, match="row 2 repeats the header"):
        list(read_files([path], Request(["y"], with_others=True), ReadOptions()))


@pytest.mark.parametrize("index", [None, "shop"])
def test_pandas_index_is_no_feature(tmp_path, index):
    frame = TABLE.to_pandas().set_index(pd.Index([1, 2] * 20, name=index))
    frame.to_parquet(path := tmp_path / "table.parquet")
    *_, verdict = read_table(file_reader([path], ReadOptions()), None, ["y"], Settings()).verdicts
    assert (verdict.name, verdict.kind) == (index or "__index_level_0__", "left out")


def test_long_json_lines_come_in_short_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(json_lines, "_MOST_CHARACTERS", 1_000)
    (path := tmp_path / "table.jsonl").write_text(f'{{"x": 1, "y": 2, "z": {[0] * 200}}}\n' * 5)
    assert [len(batch.table) for batch in batches(path)] == [2, 2, 1]
