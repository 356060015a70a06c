import numpy as np
import onnxruntime
import pyarrow as pa
import pytest
from sklearn.metrics import roc_auc_score

from tests import support
from xf_export import export_model
from xf_runtime import Predictor
from xf_runtime._features.derived import Derived
from xf_trainer._features.deriving import Derive


def derived_in(table, **settings):
    found = support.prepared(support.read(table, **settings), Derive)
    return [number.name for number in found.dataset.schema.generated]


@pytest.mark.parametrize("n_classes", [0, 2, 5])
def test_a_ratio_and_a_wait_between_dates_are_found_first(n_classes):
    assert set(derived_in(support.invoices(n_classes))[:2]) == {"billed / paid", "sent - settled"}


@pytest.mark.parametrize("seed", range(4))
def test_nothing_is_derived_where_the_columns_add_up(seed):
    random = np.random.default_rng(seed)
    x = random.normal(size=(12, 2_000))
    y = np.sin(2 * x[0]) + (x[1] > 0) + random.normal(size=2_000)
    assert derived_in(pa.table({f"x{i}": own for i, own in enumerate(x)} | {"y": y})) == []


@pytest.mark.parametrize("split", [{"split_time": "sent"}, {"split_group": "lines"}])
def test_they_are_found_under_every_kind_of_split(split):
    assert "billed / paid" in derived_in(support.invoices(), **split)


def test_columns_that_are_never_filled_together_derive_nothing():
    x, is_even = np.random.default_rng(0).normal(size=(3, 400)), np.arange(400) % 2 == 0
    table = {"a": pa.array(x[0], mask=is_even), "b": pa.array(x[1], mask=~is_even), "y": x[2]}
    assert derived_in(pa.table(table)) == []


def test_a_monotone_column_gets_no_other_way_in():
    names = derived_in(support.invoices(), increasing=["paid"])
    assert names
    assert not any("paid" in name for name in names)


def test_what_is_not_finite_is_a_gap_whatever_the_sign_of_zero():
    inputs = np.float32([[6, 1, 1, 0, np.nan, 3e38], [4, 0, -0.0, 0, 1, 1e-9]])
    np.testing.assert_array_equal(Derived(("a", "b"), "/").values(inputs), [1.5] + [np.nan] * 5)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return support.save(support.train(support.invoices(2)), tmp_path_factory.mktemp("invoices"))


def test_they_pay(model):
    new, without = support.invoices(2, seed=1), support.train(support.invoices(2), crosses=False)
    ours, plain = (
        1 - roc_auc_score(new["y"], predictor.predict_proba(new)[:, 1])
        for predictor in (Predictor.load(model), support.predictor_of(without))
    )
    assert ours < 0.3 * plain


def test_they_are_the_same_in_every_graph(model):
    export_model(model, raw_inputs=True)
    new = support.invoices(2, 200, seed=1)
    rows = {name: new[name].to_numpy().copy() for name in Predictor.load(model).columns}
    rows["billed"][:6] = 0, 1, np.inf, np.nan, -1e300, np.inf
    rows["paid"][:6] = 0, 0, np.inf, 1, 1e-30, 1e38
    expected = Predictor.load(model, backend="native").predict_proba(rows)
    found = Predictor.load(model, backend="cpu").predict_proba(rows)
    np.testing.assert_allclose(found, expected, atol=1e-4)
    feeds = {
        name: (a.astype("datetime64[s]") if a.dtype.kind == "M" else a)[:, None]
        for name, a in rows.items()
    }
    feeds = {name: a if a.dtype == object else a.astype(float) for name, a in feeds.items()}
    (raw,) = onnxruntime.InferenceSession(model / "model.raw.onnx").run(None, feeds)
    np.testing.assert_allclose(raw, expected, atol=1e-4)


def test_explanations_and_reports_know_only_the_users_columns(model):
    predictor, new = Predictor.load(model), support.invoices(2, 40, seed=1)
    parts, second = predictor.explain(new), predictor.predict_proba(new)[:, 1]
    assert parts.column_names[1:] == list(predictor.report()["columns"]) == new.column_names[:-1]
    total = sum(column.to_numpy() for column in parts.columns)
    np.testing.assert_allclose(1 / (1 + np.exp(-total)), second, atol=1e-4)
    assert predictor.report()["columns"]["region"]["unseen"] == 0
    sizes = {name: abs(parts[name].to_numpy()).mean() for name in predictor.columns}
    assert min(sizes["billed"], sizes["paid"]) > 3 * max(sizes["lines"], sizes["region"])


def test_an_update_keeps_them(model):
    new = support.invoices(2, seed=2)
    updated = support.train(support.invoices(2, seed=1), init_model=model)
    assert updated.graph.card.schema.generated[0].name in ("billed / paid", "sent - settled")
    assert roc_auc_score(new["y"], support.predictor_of(updated).predict_proba(new)[:, 1]) > 0.95
