"""Seeded property tests of the readers and the encoder."""

import csv
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import from_dtype

from xf_runtime import ExcelFormerError, Predictor
from xf_runtime._encoding.encoder import Encoder
from xf_runtime._job import Job, run_job
from xf_runtime._schema import Column, Schema, Target
from xf_runtime._scorer import ScoringOptions
from xf_runtime._tables import memory
from xf_runtime._tables.batch import Batch, ReadOptions, Request, Source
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


NUMERIC_TYPES = ["float64", "float32", "int64", "uint64", "int32", "int8"]


@seeded
@given(st.data(), st.lists(st.sampled_from(NUMERIC_TYPES), min_size=1, max_size=5))
def test_numeric_columns_are_encoded_as_numpy_would_in_float64(data, types):
    columns, arrays, expected = [], {}, []
    for i, name in enumerate(types):
        cells = st.none() | from_dtype(np.dtype(name)).map(lambda cell: cell.item())
        values = data.draw(st.lists(cells, min_size=6, max_size=6))
        cut, origin = data.draw(st.integers(0, 6)), data.draw(st.sampled_from([0.0, 2.0**31]))
        columns.append(Column(f"x{i}", "number", origin))
        arrays[f"x{i}"] = pa.chunked_array([values[:cut], values[cut:]], pa.type_for_alias(name))
        expected.append(np.array(values, np.float64) - origin)
    encoder = Encoder(Schema(tuple(columns), Target("y", "regression")))
    rows, _ = encoder.encode(Batch(pa.table(dict(reversed(arrays.items())))[1:], Source("table")))
    largest = np.finfo(np.float32).max
    np.testing.assert_array_equal(
        rows.numbers, np.float32(np.clip(expected, -largest, largest)).T[1:]
    )


@settings(seeded, max_examples=200)
@given(st.data(), st.integers(1, 3))
def test_short_lists_become_the_columns_that_longer_ones_would(data, n_rows):
    kinds = [*KINDS[:4], st.just(float("nan")), st.just("\ud800"), KINDS[-1]]
    columns = {
        name: data.draw(
            st.lists(
                st.none() | data.draw(st.sampled_from(kinds)), min_size=n_rows, max_size=n_rows
            )
        )
        for name in "ab"
    }
    expected = pa.table({name: memory.to_column(cells) for name, cells in columns.items()})
    assert memory.to_table(columns, Request(["a", "b"])).to_pydict() == expected.to_pydict()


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
    run_job(job, ScoringOptions(backend="native"), int)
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
