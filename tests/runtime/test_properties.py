"""Seeded property tests of the readers and the encoder."""

import csv
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from xf_runtime import ExcelFormerError, Predictor
from xf_runtime._job import Job, run_job
from xf_runtime._scorer import ScoringOptions
from xf_runtime._tables.batch import ReadOptions, Request
from xf_runtime._tables.files import read_files

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)

TEXT = st.text(max_size=8) | st.text('0123456789.,-+e/: "\n', max_size=12)
KINDS = [TEXT, st.floats(), st.integers(), st.booleans(), st.dates(), st.datetimes(), st.binary()]
KINDS += [st.decimals(), st.timedeltas(), st.times(), st.lists(st.integers(), max_size=2)]
KINDS += [st.one_of(KINDS)]
VALID_ROW = st.fixed_dictionaries(
    {
        "price": st.none() | st.floats(),
        "city": st.sampled_from([None, "Oslo", "köln", " Lima", "NA", 'a,"b"\n']),
        "age": st.none() | st.integers(-(10**12), 10**12),
        "size": st.sampled_from([None, "7", "007", "7.0", "XL"]),
        "placed": st.none() | st.dates(),
        "member": st.booleans(),
    }
)


@pytest.fixture(scope="module")
def predictors(models):
    return {how: Predictor.load(models("binary"), on_bad_value=how) for how in ("error", "missing")}


@settings(seeded, max_examples=300)
@given(
    st.data(), st.lists(VALID_ROW, min_size=1, max_size=4), st.sampled_from(["error", "missing"])
)
def test_any_table_gives_finite_predictions_or_our_own_error(predictors, data, rows, how):
    table = {name: [row[name] for row in rows] for name in rows[0]}
    cells = st.none() | data.draw(st.sampled_from(KINDS))
    table[data.draw(st.sampled_from(list(table)))] = [data.draw(cells) for _ in rows]
    try:
        shares = predictors[how].predict_proba(table)
    except ExcelFormerError:
        return
    np.testing.assert_allclose(shares.sum(axis=1), np.ones(len(rows)), atol=1e-5)


@seeded
@given(st.lists(VALID_ROW, min_size=2, max_size=12))
def test_a_rows_score_does_not_depend_on_its_neighbours(predictors, rows):
    predict = predictors["error"].predict_proba
    alone = np.concatenate([predict(pa.Table.from_pylist([row])) for row in rows])
    np.testing.assert_allclose(predict(pa.Table.from_pylist(rows)), alone, atol=1e-6)


def write_csv(path, rows, delimiter):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter).writerows(rows)


@settings(seeded, max_examples=25)
@given(st.lists(VALID_ROW, min_size=1, max_size=6))
def test_nor_on_the_files_format(models, predictors, tmp_path_factory, rows):
    folder, table = tmp_path_factory.mktemp("formats"), pa.Table.from_pylist(rows)
    pq.write_table(table, folder / "a.parquet")
    write_csv(
        folder / "a.csv", [list(rows[0]), *([row[name] for name in rows[0]] for row in rows)], ","
    )
    (folder / "a.jsonl").write_text("\n".join(json.dumps(row, default=str) for row in rows))
    job = Job(model=models("binary"), inputs=list(folder.iterdir()), out=folder / "out.parquet")
    run_job(job, ScoringOptions(backend="cpu"), int)
    expected = np.tile(predictors["error"].predict_proba(table)[:, 1], 3)
    np.testing.assert_allclose(pq.read_table(job.out)["probability_yes"], expected, atol=1e-6)


@seeded
@given(st.lists(st.tuples(TEXT, TEXT), max_size=6), st.sampled_from(",;\t|"))
def test_the_reader_returns_what_pythons_csv_module_wrote(tmp_path_factory, rows, delimiter):
    path = tmp_path_factory.mktemp("cells") / "a.csv"
    write_csv(path, [("n", "a", "b"), *((i, *row) for i, row in enumerate(rows))], delimiter)
    if "\0" in path.read_text():
        return
    tables = [batch.table for batch in read_files([path], Request(["a", "b"]), ReadOptions())]
    found = [(row["a"] or "", row["b"] or "") for row in pa.concat_tables(tables).to_pylist()]
    assert found == rows


@seeded
@given(
    st.binary(max_size=60), st.sampled_from(["csv", "csv.gz", "parquet", "arrow", "jsonl", "xlsx"])
)
def test_any_bytes_give_rows_or_our_own_error(tmp_path_factory, content, suffix):
    path = tmp_path_factory.mktemp("bytes") / f"a.{suffix}"
    path.write_bytes(b"a,b\n" * (suffix == "csv") + content)
    try:
        batches = list(read_files([path], Request(["a", "b"]), ReadOptions()))
    except ExcelFormerError:
        return
    assert batches[0].table.column_names == ["a", "b"]
