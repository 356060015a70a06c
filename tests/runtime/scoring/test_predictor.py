import datetime
import multiprocessing
import os
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

from tests import support
from xf_runtime import ExcelFormerError, InputError, Predictor
from xf_runtime._base.threads import cgroup_quotas, thread_count
from xf_runtime._tables import batch, memory

TABLE = support.orders(n_rows=300, seed=1).drop_columns("y")


@pytest.fixture
def predictor(models):
    return Predictor.load(models("multiclass"), threads=2)


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_arrow,
        pa.Table.to_pandas,
        pa.Table.to_pydict,
        lambda table: table.to_pandas().convert_dtypes(),
        lambda table: table.to_pandas().astype("category"),
        lambda table: table.to_pandas().to_numpy(),
        lambda table: table.drop_columns("id").to_pandas().to_numpy(),
        lambda table: table.to_batches()[0],
    ],
)
def test_any_kind_of_table(predictor, convert):
    np.testing.assert_array_equal(
        predictor.predict_proba(convert(TABLE)), predictor.predict_proba(TABLE)
    )


def test_the_methods_agree(predictor):
    shares, scored = predictor.predict_proba(TABLE), predictor.score(TABLE, keep=["id"])
    assert scored.column_names == [
        "id",
        "prediction",
        *(f"probability_{c}" for c in ("high", "low", "mid")),
    ]
    assert predictor.predict(TABLE).tolist() == [predictor.classes[i] for i in shares.argmax(1)]
    assert scored["prediction"].to_pylist() == predictor.predict(TABLE).tolist()
    np.testing.assert_allclose(shares.sum(1), 1, atol=1e-6)
    streamed = predictor.score_batches(TABLE.to_batches(70), keep=["id"])
    assert pa.concat_tables(streamed).equals(scored)
    assert predictor.predict_proba(TABLE[:0]).shape == (0, 3)


def test_many_batches_keep_their_order(predictor, monkeypatch):
    table = pa.concat_tables([TABLE] * 7)
    expected = predictor.predict_proba(table)
    monkeypatch.setattr(batch, "CELLS_PER_BATCH", 1)
    np.testing.assert_allclose(predictor.predict_proba(table), expected, atol=1e-6)


def test_misuse(predictor, models):
    with pytest.raises(InputError, match="takes 6, in this order: price, city"):
        predictor.predict(np.zeros((2, 3)))
    with pytest.raises(InputError, match="2-D array"):
        predictor.predict("orders.csv")
    with pytest.raises(InputError, match="no probabilities"):
        Predictor.load(models("regression")).predict_proba(TABLE)
    with pytest.raises(InputError, match="backend must be one of"):
        Predictor.load(models("regression"), backend="gpu")
    with predictor:
        pass
    with pytest.raises(ExcelFormerError, match="closed"):
        predictor.predict(TABLE)


def test_threads_share_one_predictor(predictor):
    parts = [TABLE[i : i + 100] for i in range(0, 200, 5)]
    expected = [predictor.predict_proba(part) for part in parts]
    with ThreadPoolExecutor(8) as pool:
        np.testing.assert_array_equal(list(pool.map(predictor.predict_proba, parts)), expected)
    assert predictor.report()["rows"] == 2 * 40 * 100


def test_the_pickle_carries_the_model(model):
    predictor = Predictor.load(model / "model.onnx")
    content = pickle.dumps(predictor)
    shutil.rmtree(model)
    np.testing.assert_array_equal(
        pickle.loads(content).predict_proba(TABLE), predictor.predict_proba(TABLE)
    )


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning", "ignore:.*fork:RuntimeWarning")
@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.parametrize("backend", ["native", "cpu"])
def test_workers(models, method, backend):
    predictor = Predictor.load(models("binary"), backend=backend, threads=2)
    expected, context = predictor.predict_proba(TABLE), multiprocessing.get_context(method)
    if method == "spawn":
        with context.Pool(1) as pool:
            found = pool.apply_async(predictor.predict_proba, [TABLE]).get(60)
    else:  # the child uses the parent's own session, not a pickled copy
        results = context.Queue()
        child = context.Process(
            target=lambda: results.put(predictor.predict_proba(TABLE)), daemon=True
        )
        child.start()
        found = results.get(timeout=60)
        child.join()
    np.testing.assert_array_equal(found, expected)


def test_threads_respect_affinity(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {3})
    assert thread_count(None) == 1


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/pod/job", {"pod/cpu.max": "150000 100000", "pod/job/cpu.max": "max 100000"}, [2]),
        (
            "3:cpu,cpuacct:/",
            {"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000"},
            [4],
        ),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, []),
    ],
)
def test_a_containers_quota(tmp_path, membership, files, expected):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(cgroup_quotas(tmp_path, tmp_path / "membership")) == expected


def test_a_time_after_a_date_keeps_its_hour():
    cells = [datetime.date(2024, 1, 1), datetime.datetime(2024, 1, 2, 15)]
    assert memory.to_column(cells).to_pylist() == ["2024-01-01", "2024-01-02 15:00:00"]


def test_records_and_one_rows_values(models):
    predictor, table = Predictor.load(models("regression")), support.orders(n_rows=30)
    expected, records = predictor.predict(table), table.to_pylist()
    sparse = [{key: value for key, value in row.items() if value is not None} for row in records]
    for rows in (records, sparse):
        np.testing.assert_array_equal(predictor.predict(rows), expected)
    assert predictor.predict(records[3]).tolist() == [expected[3]]
    assert predictor.predict([]).shape == (0,)
    with pytest.raises(InputError, match='two ways, "id" and "ID"'):
        predictor.predict([records[0], {key.upper(): cell for key, cell in records[1].items()}])


def test_a_python_caller_is_told_of_keywords_that_work(models):
    row = support.orders(n_rows=1).to_pylist()[0]
    expected = Predictor.load(models("regression")).predict(row | {"price": 2.5})
    with pytest.raises(InputError, match=r'`decimal`.*on_bad_value="missing"'):
        Predictor.load(models("regression")).predict(row | {"price": "2,5"})
    with pytest.raises(InputError, match='"--drop it" is not'):
        Predictor.load(models("regression")).predict(row | {"price": "--drop it"})
    assert (
        Predictor.load(models("regression"), decimal=",").predict(row | {"price": "2,5"})
        == expected
    )
