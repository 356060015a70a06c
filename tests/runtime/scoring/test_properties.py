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

from tests import support
from xf_runtime import InputError, Predictor
from xf_runtime._cells.column import Column
from xf_runtime._schema.encoder import Encoder
from xf_runtime._schema.schema import Schema
from xf_runtime._scoring.job import ScoringJob, run_job
from xf_runtime._scoring.options import ScoringOptions
from xf_runtime._tables import memory
from xf_runtime._tables.batch import Batch, ReadOptions, Request, Source
from xf_runtime._tables.files import read_files
from xf_runtime._tasks.value import Value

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
def test_any_table_gives_finite_predictions_or_an_input_error(predictors, data, rows, how):
    table = {name: [row[name] for row in rows] for name in rows[0]}
    cells = st.none() | data.draw(st.sampled_from(KINDS))
    table[data.draw(st.sampled_from(list(table)))] = [data.draw(cells) for _ in rows]
    try:
        shares = predictors[how].predict_proba(table)
    except InputError:  # and not ModelError, which is what a NaN raises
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
    encoder = Encoder(Schema(tuple(columns), Value("y")))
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


SPELLINGS = ["{:.2f}", "{:,.2f}", " {:.1f} ", "{:e}", "{:.0f}", "({:.2f})"]
WRITTEN = st.builds(str.format, st.sampled_from(SPELLINGS), st.floats(0, 80) | st.floats(0, 1e7))


@seeded
@given(st.lists(st.tuples(VALID_ROW, WRITTEN, WRITTEN | st.just("NA")), min_size=2, max_size=8))
def test_nor_where_its_numbers_are_written_as_text(predictors, drawn):
    rows = [row | {"price": price, "age": age} for row, price, age in drawn]
    predict = predictors["error"].predict_proba
    alone = np.concatenate([predict(pa.Table.from_pylist([row])) for row in rows])
    np.testing.assert_array_equal(predict(pa.Table.from_pylist(rows)), alone)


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
    job = ScoringJob(
        model=models("binary"), inputs=list(folder.iterdir()), out=folder / "out.parquet"
    )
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


@pytest.fixture(scope="module")
def whole_files(tmp_path_factory):
    folder, table = tmp_path_factory.mktemp("whole"), support.orders(n_rows=40)
    pq.write_table(table, folder / "a.parquet")
    with pa.ipc.new_file(folder / "a.arrow", table.schema) as writer:
        writer.write_table(table)
    frame = table.to_pandas()
    frame.to_excel(folder / "a.xlsx", index=False)
    frame.to_csv(folder / "a.csv", index=False)
    frame.to_csv(folder / "a.csv.gz", index=False, compression={"method": "gzip", "mtime": 0})
    frame.to_json(folder / "a.jsonl", orient="records", lines=True, date_format="iso")
    return folder


@pytest.mark.parametrize("suffix", ["csv", "csv.gz", "parquet", "arrow", "jsonl", "xlsx"])
def test_a_damaged_file_gives_scores_or_an_input_error(predictors, whole_files, tmp_path, suffix):
    whole, path = (whole_files / f"a.{suffix}").read_bytes(), tmp_path / f"a.{suffix}"
    random, predictor, n_refused = np.random.default_rng(0), predictors["error"], 0

    def scores(content):
        path.write_bytes(content)
        batches = read_files([path], Request(predictor.columns), ReadOptions())
        return np.concatenate([predictor.predict_proba(batch.table) for batch in batches])

    expected = scores(whole)
    for i, place in enumerate(random.integers(len(whole), size=80)):
        flipped = whole[:place] + random.bytes(1) + whole[place + 1 :]
        try:
            found = scores(flipped if i % 4 else whole[:place])
        except InputError:
            n_refused += 1
            continue
        assert np.isfinite(found).all()
        if suffix == "csv.gz":  # whose checksum covers every cell
            np.testing.assert_array_equal(found, expected)
    assert n_refused >= 20
