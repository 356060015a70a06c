import json
import shutil
from itertools import permutations

import numpy as np
import pyarrow.parquet as pq
import pytest

from tests import support
from tests.compatibility.store import table_of
from tests.support import refusal, succeed
from xf_export import export_model
from xf_runtime import InputError, ModelError, Predictor
from xf_runtime._base.arrays import Encoded
from xf_runtime._cells.column import Column
from xf_runtime._format.engine_file import EngineFile
from xf_runtime._format.graph_file import GraphFile
from xf_runtime._schema.encoder import Encoder
from xf_runtime._schema.schema import Schema
from xf_runtime._scoring.shapley import Shapley
from xf_runtime._tables.batch import Batch, Source
from xf_runtime._tasks.value import Value

RELEASED = support.ROOT / "tests" / "compatibility" / "format-1" / "binary"


def rows(n_rows=12):
    return support.with_extras(support.dirty_orders(n_rows))


def matrix(table):
    return np.array(table.columns).T


@pytest.mark.parametrize("kind", [*support.TASKS, *support.ONE_TARGET_JOBS])
def test_they_add_up_to_the_output_whatever_the_batch_or_backend(models, kind):
    predictor, table = Predictor.load(models(kind)), rows()
    explained = predictor.explain(table)
    assert predictor.report()["rows"] == predictor.report()["seconds"] == 0
    assert explained.column_names == ["base", *predictor.columns]
    expected = predictor.predict(table)
    if predictor.classes:
        shares = predictor.predict_proba(table).astype(float)
        own = shares[:, 1] if len(predictor.classes) == 2 else shares.max(axis=1)
        expected = np.log(own / np.where(shares == own[:, None], 0, shares).sum(axis=1))
    np.testing.assert_allclose(matrix(explained).sum(axis=1), expected, rtol=0, atol=1e-6)
    rough = matrix(predictor.explain(table, effort=0.1))
    np.testing.assert_allclose(
        [rough[:, 0], rough.sum(axis=1)], [explained["base"], expected], atol=1e-6
    )
    assert predictor.explain(table[5:6]).equals(explained[5:6])
    assert predictor.explain(table[:0]).shape == (0, explained.num_columns)
    on_cpu = Predictor.load(models(kind), "cpu").explain(table[:2])
    np.testing.assert_allclose(matrix(on_cpu), matrix(explained[:2]), atol=1e-3)


def toy(n_columns, function, seed=0, n_reasons=0):
    columns = tuple(Column(f"x{i}", "number") for i in range(n_columns))
    cells = np.random.default_rng(seed).normal(size=(7, n_columns)).astype(np.float32)
    every = Encoded(cells, np.zeros((7, 0), np.int32))

    def explain(effort=1):
        def run(own):
            return function(own.numbers.astype(float))[:, None]

        shapley = Shapley(Schema(columns, Value("y")), every[:4], run, effort, n_reasons=n_reasons)
        return shapley(every[4:], run(every[4:]), np.zeros(3, int))[:, 1:]

    return explain, cells[4:], cells[:4]


@pytest.mark.parametrize("n_columns", [1, 2, 5])
def test_few_columns_get_the_mean_gain_over_every_order(n_columns):
    def function(x):
        return np.tanh(x.prod(axis=1)) + x.max(axis=1)

    explain, explained, background = toy(n_columns, function)
    expected, orders = np.zeros((3, n_columns)), list(permutations(range(n_columns)))
    for row, own in zip(explained, expected, strict=True):
        for order in orders:
            mixed = background.astype(float)
            for i in order:
                own[i] -= function(mixed).mean() / len(orders)
                mixed[:, i] = row[i]
                own[i] += function(mixed).mean() / len(orders)
    np.testing.assert_allclose(explain(), expected, atol=1e-12)


def test_sampling_is_exact_for_pairs_and_converges_for_more():
    explain, x, background = toy(20, lambda x: 2 * x[:, 3] + x[:, 0] * x[:, 19])
    expected = np.zeros((3, 20))
    expected[:, 3] = 2 * (x[:, 3] - background[:, 3].mean())
    for i, j in ((0, 19), (19, 0)):
        gains = (x[:, None, i] - background[:, i]) * (x[:, None, j] + background[:, j]) / 2
        expected[:, i] = gains.mean(axis=1)
    np.testing.assert_allclose(explain(), expected, atol=1e-6)

    explain, x, background = toy(3, lambda x: np.square(x).sum(axis=1))
    np.testing.assert_allclose(explain(0.25), x**2 - (background**2).mean(axis=0), atol=1e-6)

    explain, *_ = toy(11, lambda x: np.tanh(x.sum(axis=1)))
    rough, fine = (np.linalg.norm(explain(effort) - explain(10_000)) for effort in (1, 25))
    assert 0 < fine < rough / 2.5


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """Too many columns for exact values, three members, and every kind of generated feature."""
    table, random = table_of(6_000, seed=0), np.random.default_rng(0)
    for name in ("u", "v"):
        table = table.append_column(name, [random.normal(size=len(table))])
    trained = support.train(table, members=3, epochs=3, trend=["u"], increasing=["v"])
    generated = trained.graph.card.schema.generated
    assert {(g.kind, len(g.columns)) for g in generated} >= {("derived", 3), ("relative", 2)}
    return support.save(trained, tmp_path_factory.mktemp("wide")), table[:30]


def test_the_kernels_walks_agree_with_plain_scoring_within_the_error(wide):
    native, plain = (Predictor.load(wide[0], backend) for backend in ("native", "cpu"))
    assert len(native.columns) > 8
    table = wide[1]
    exact = matrix(plain.explain(table[:3], effort=200))
    np.testing.assert_allclose(matrix(native.explain(table[:3], effort=200)), exact, atol=1e-3)
    for effort, tolerance in ((4, 0.06), (0.5, 0.25)):
        found = matrix(native.explain(table, effort=effort))
        np.testing.assert_allclose(found.sum(axis=1), native.predict(table), atol=1e-6)
        assert np.linalg.norm(found[:3] - exact) < tolerance * np.linalg.norm(exact[:, 1:])


def test_sampled_reasons_do_not_depend_on_the_batch_or_the_threads(wide):
    one, two = (Predictor.load(wide[0], threads=n) for n in (1, 2))
    scores = two.score(wide[1], explain=True, reasons=3)
    for row in (0, 7, 29):
        assert one.score(wide[1][row : row + 1], explain=True, reasons=3) == scores[row : row + 1]


def test_close_reasons_get_more_work_and_clear_ones_do_not():
    n_runs = []

    def function(x):
        n_runs.append(len(x))
        return np.tanh(x.sum(axis=1) / 2) + lead * (x[:, None, 0] == explained[:, 0]).any(axis=1)

    def cost_and_firsts(n_reasons, effort=1):
        n_runs.clear()
        firsts = [toy(10, function, s, n_reasons)[0](effort).argmax(axis=1) for s in range(30)]
        return sum(n_runs), np.ravel(firsts)

    lead, explained = 0, np.vstack([toy(10, function, seed)[1] for seed in range(30)])
    (cost, plain), (_, careful), (_, exact) = map(cost_and_firsts, (0, 1, 0), (1, 1, 100))
    assert (careful != exact).sum() <= (plain != exact).sum() / 2 > 1
    lead = 50
    assert cost_and_firsts(1)[0] == cost


def test_the_background_is_no_real_row_but_stands_for_them_all(models):
    table, predictor = support.orders("regression"), Predictor.load(models("regression"))
    real = Encoder(predictor._schema).encode(Batch(table, Source("t")))[0].numbers
    background = GraphFile.read(models("regression")).background().numbers
    assert not np.isclose(real[:, None], background, 0, 0, equal_nan=True).all(axis=2).any()
    explained, spread = matrix(predictor.explain(table[:300])), table["y"].to_numpy().std()
    assert abs(explained[:, 1:].mean(axis=0)).max() < 0.15 * spread
    assert explained[:, 1 + predictor.columns.index("price")].std() > 0.4 * spread


def test_another_class_may_be_asked_for(models):
    two, three = (Predictor.load(models(task)) for task in ("binary", "multiclass"))
    np.testing.assert_allclose(
        matrix(two.explain(rows(), "no")), -matrix(two.explain(rows())), atol=1e-9
    )
    share = three.predict_proba(rows())[:, three.classes.index("mid")]
    np.testing.assert_allclose(
        1 / (1 + np.exp(-matrix(three.explain(rows(), "mid")).sum(axis=1))), share, 1e-5
    )
    with pytest.raises(InputError, match='"top"'):
        three.explain(rows(), label="top")


def test_the_command_adds_contributions_and_reasons_and_counts_each_row_once(models, tmp_path):
    pq.write_table(table := rows(40), tmp_path / "rows.parquet")
    out = ("--out", tmp_path / "scores.parquet", "--report", tmp_path / "report.json")
    succeed(
        "xf-score", models("binary"), tmp_path / "rows.parquet", *out, "--explain", "--reasons", 7
    )
    scores, predictor = pq.read_table(tmp_path / "scores.parquet"), Predictor.load(models("binary"))
    assert scores.equals(predictor.score(table, explain=True, reasons=7))
    assert scores.column_names[2:5] == ["probability_yes", "base", "contribution_price"]
    assert (
        json.loads((tmp_path / "report.json").read_text())["rows"]
        == predictor.report()["rows"]
        == 40
    )
    for row in scores.to_pylist():
        gains = {name: row[f"contribution_{name}"] for name in predictor.columns}
        raised = sorted((name for name in gains if gains[name] > 0), key=gains.get, reverse=True)
        assert [row[f"reason_{i + 1}"] for i in range(7)] == (raised + [None] * 7)[:7]
    predictor.reset_report()
    assert predictor.report()["rows"] == predictor.report()["columns"]["age"]["missing"] == 0


def test_names_never_collide(models, orders_csv):
    table = support.orders().rename_columns({"price": "base"})
    predictor = support.predictor_of(support.train(table, epochs=1))
    assert predictor.explain(table[:1]).column_names[:2] == ["base_", "base"]
    with pytest.raises(InputError, match="cannot be kept"):
        predictor.score(table, ["base"], explain=True)
    assert "--explain" in refusal(
        "xf-score", models("binary"), orders_csv, "--out", "-", "--effort", 2
    )


def test_a_released_model_is_given_a_background_and_keeps_it_and_its_engine(tmp_path, orders_csv):
    model = shutil.copytree(RELEASED, tmp_path / "model")
    card = (model / "model.json").read_bytes()
    export_model(model, fused=True, gpu_arch=89)
    with pytest.raises(ModelError, match="xf-export DIR --data FILE"):
        Predictor.load(model, "cpu").explain(rows())
    succeed("xf-export", model, "--data", orders_csv)
    explained = Predictor.load(model / "model.onnx").explain(rows())
    assert matrix(explained).std(axis=0).max() > 0
    assert Predictor.load(model / "model.int8.onnx").explain(rows(1)).shape == (
        1,
        explained.num_columns,
    )
    succeed("xf-export", model)
    assert Predictor.load(model / "model.onnx").explain(rows()).equals(explained)
    assert EngineFile.read(model, "fused").record.gpu_arch == 89
    assert (model / "model.json").read_bytes() == card
