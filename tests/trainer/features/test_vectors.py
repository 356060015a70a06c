import json
import pickle

import numpy as np
import onnxruntime
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import r2_score

from tests import support
from xf_export._engines.triton_config import interface
from xf_runtime import InputError, Predictor
from xf_runtime._cells import Column
from xf_runtime._features import Repairs, VectorEncoder, judge, with_projection
from xf_runtime.triton import _as_table
from xf_trainer import ExcelFormerRegressor

LENGTH = 60


def documents(n_rows=800, seed=0):
    """No one number of the embedding says much, and its main components say nothing."""
    random, fixed = np.random.default_rng(seed), np.random.default_rng(99)
    vectors = random.normal(size=(n_rows, LENGTH)).astype(np.float32)
    direction, x = fixed.normal(size=LENGTH) / LENGTH**0.5, random.normal(size=n_rows)
    y = vectors @ direction + x / 2 + random.normal(0, 0.1, n_rows)
    return {"x": x, "embedding": vectors, "y": y}


def table_of(columns):
    return pa.table(columns | {"embedding": columns["embedding"].tolist()})


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    table = table_of(documents())
    cells = [None if i % 20 == 0 else v for i, v in enumerate(table["embedding"].to_pylist())]
    trained = support.train(support.with_column(table, "embedding", cells), epochs=15)
    return support.save(trained, tmp_path_factory.mktemp("vectors"))


@given(st.integers(0, 10**6), st.integers(2, 900), st.integers(1, 40), st.integers(0, 300))
def test_the_parts_are_the_projection_whatever_the_batch(seed, length, n_parts, n_rows):
    random = np.random.default_rng(seed)
    directions, vectors = (random.normal(size=(n, length)).astype("f") for n in (n_parts, n_rows))
    centre = random.normal(size=length).astype("f")
    column = with_projection(Column("v", "vector", length=length), directions, centre)
    found = np.array(VectorEncoder(column).features(vectors))
    expected = directions @ (vectors.astype(float) - centre).T
    np.testing.assert_allclose(found, expected, atol=1e-9)
    alone = np.array(VectorEncoder(column).features(vectors[-1:]))
    assert (alone.astype("f") == found[:, -1:].astype("f")).all()


@pytest.mark.parametrize(
    "cell",
    [
        "[1, -0.5, 2e-1]",
        " [ 1.  -0.5\n  0.2] ",
        "{1,-.5,+0.2}",
        "(1.0, -0.5, 2E-1)",
        "[np.float32(1.0), np.float32(-0.5), np.float32(0.2)]",
    ],
)
def test_each_way_of_writing_a_list_is_read(cell):
    encoder = VectorEncoder(Column("v", "vector", length=3))
    batch = support.batch(v=[cell, "", "NA", "[]", "[nan, nan, NaN]", None])
    found = encoder.vectors(batch, Repairs(), strict=True)
    assert found[0].tolist() == np.float32([1, -0.5, 0.2]).tolist()
    assert np.isnan(found[1:]).all()


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        ([[i, i + 0.5] for i in range(90)], "vector"),
        ([f"({i / 7}, {i / 3})" for i in range(90)], "vector"),
        (["[0, 10]", "[10, 20]", "[20, 30]"] * 30, "category"),
        ([list(range(i % 5)) for i in range(90)], "left out"),
        ([["a", "b"]] * 90, "left out"),
        ([[1, 2, 3]] * 90, "left out"),
    ],
)
def test_only_lists_of_numbers_of_one_length_are_vectors(cells, kind):
    assert judge("v", [support.batch(v=cells)], None, strict=True).kind == kind


def test_it_learns_from_the_vector_as_one_column(model):
    predictor, new = Predictor.load(model), documents(seed=1)
    assert r2_score(new["y"], predictor.predict(new)) > 0.9
    predictor.predict({"x": np.zeros(40), "embedding": [None] * 40})  # as many gaps as it learned
    assert predictor.report()["columns"]["embedding"]["drift"] < 0.1
    explained = predictor.explain(table_of(new)[:50]).to_pandas()
    assert list(explained) == ["base", "x", "embedding"]
    assert explained["embedding"].std() > explained["x"].std()
    predictor.reset_report()
    predictor.predict(new | {"embedding": new["embedding"] + 1})
    assert predictor.report()["columns"]["embedding"]["drift"] > 1


def test_every_reader_gives_the_same_scores(model, tmp_path):
    columns = documents(30, seed=1)
    table, predictor = table_of(columns), Predictor.load(model)
    expected = predictor.predict(columns).tolist()
    frame = table.to_pandas()
    tensor = pa.FixedShapeTensorArray.from_numpy_ndarray(columns["embedding"])
    served = _as_table({"x": columns["x"][:, None], "embedding": columns["embedding"]})
    assert interface(predictor._schema)["input"][1]["dims"] == LENGTH
    for form in (table, frame, pl.DataFrame(columns), table.to_pylist(), served):
        assert predictor.predict(form).tolist() == expected
    assert predictor.predict(columns | {"embedding": tensor}).tolist() == expected
    assert predictor.predict(table.to_pylist()[3]).tolist() == expected[3:4]
    pq.write_table(table, tmp_path / "rows.parquet")
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, table.to_pylist())))
    frame.to_csv(tmp_path / "rows.csv", index=False)
    for path in list(tmp_path.iterdir()):
        support.succeed("xf-score", model, path, "--out", tmp_path / "out.parquet")
        found = pq.read_table(tmp_path / "out.parquet")["prediction"]
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_the_raw_graph_takes_the_vector_and_a_gap(model, tmp_path):
    columns = documents(30, seed=1)
    columns["embedding"][4] = np.nan
    support.succeed("xf-export", model, "--raw-inputs", "--out", tmp_path / "m")
    feeds = {"x": columns["x"][:, None], "embedding": columns["embedding"].astype(float)}
    (found,) = onnxruntime.InferenceSession(tmp_path / "m" / "model.raw.onnx").run(None, feeds)
    np.testing.assert_allclose(found[:, 0], Predictor.load(model).predict(columns), atol=1e-4)


@pytest.mark.parametrize(
    ("cell", "problem"),
    [([1.0, 2.0], "has 2 numbers"), ([None] + [1.0] * 59, "has a gap"), ("a", "is not a list")],
)
def test_a_bad_cell_is_named_by_its_row_or_taken_as_a_gap(model, cell, problem):
    rows = table_of(documents(40)).to_pylist()
    gap = Predictor.load(model).predict([rows[2] | {"embedding": None}])
    rows[2]["embedding"] = cell
    message = f'row 3, column "embedding": the cell {problem}'
    with pytest.raises(InputError, match=message):
        Predictor.load(model).predict(rows)
    with pytest.raises(InputError, match=message):
        support.read(rows)
    lenient = Predictor.load(model, on_bad_value="missing")
    assert lenient.predict(rows)[2] == gap[0]
    assert lenient.report()["columns"]["embedding"]["unparsable"] == 1


def test_noise_is_not_learned_and_the_printed_figure_says_so():
    columns = documents(300)
    columns["embedding"] = np.random.default_rng(5).normal(size=(300, 400))
    trained = support.train(table_of(columns).drop_columns("x"))
    assert -0.15 < trained.graph.card.training["metrics"]["r2"] < 0.1


@pytest.mark.filterwarnings("ignore:Some columns of X")
def test_an_estimator_with_other_options_and_an_update(tmp_path):
    old, later, new = (documents(400, seed) | {"day": np.arange(400) // 9} for seed in range(3))
    y_old, y_later, y_new = (columns.pop("y") for columns in (old, later, new))
    options = {"split_time": "day", "missing": [-999], "max_features": 12}
    first = ExcelFormerRegressor(**support.QUICK, **options).fit(old, y_old)
    first.save(tmp_path / "model")
    assert "vector" in (tmp_path / "model" / "report.html").read_text()
    second = ExcelFormerRegressor(**support.QUICK, init_model=pickle.loads(pickle.dumps(first)))
    assert second.fit(later, y_later).score(new, y_new) > 0.75


def test_chance_gives_a_vector_no_more_drift_than_a_number(model):
    def drifts(seed, shift=0):
        predictor, columns = Predictor.load(model), documents(100, seed)
        columns["embedding"][:5] = np.nan
        predictor.predict(columns | {"embedding": columns["embedding"] + shift})
        return [predictor.report()["columns"][name]["drift"] for name in ("embedding", "x")]

    of_vector, of_number = np.mean([drifts(seed) for seed in range(1, 9)], axis=0)
    assert of_vector < 1.5 * of_number
    assert drifts(1, shift=0.5)[0] > 0.5


def test_a_split_by_time_gives_rows_like_the_training_ones_no_drift():
    table = table_of(documents(3_000)).append_column("day", [np.arange(3_000)])
    predictor = support.predictor_of(support.train(table, split_time="day", drop=["day"]))
    predictor.predict(documents(3_000, seed=1))
    report = predictor.report()
    assert report["columns"]["embedding"]["drift"] < 0.1


def test_vectors_that_numpy_cut_short_are_named_as_such():
    cells = [str(row) for row in np.random.default_rng(0).normal(size=(30, 1_536))]
    assert "NumPy cut short" in judge("e", [support.batch(e=cells)], None, strict=True).note


@pytest.mark.parametrize("n_classes", [60, 100])
def test_the_features_tell_many_classes_apart_nearly_as_the_vector_does(n_classes):
    random = np.random.default_rng(0)
    y = np.arange(4_000) % n_classes
    vectors = random.normal(0, 0.35, (n_classes, 100))[y] + random.normal(size=(len(y), 100))
    dataset = support.load(table_of({"embedding": vectors, "y": y}), task="multiclass").dataset
    of_features, of_vectors = (
        LinearDiscriminantAnalysis().fit(x[:3_000], y[:3_000]).score(x[3_000:], y[3_000:])
        for x in (dataset.rows.numbers, vectors)
    )
    assert of_features > 0.75 * of_vectors
