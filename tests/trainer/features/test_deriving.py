import numpy as np
import pyarrow as pa
import pytest
from sklearn.metrics import roc_auc_score

from tests import support
from xf_runtime import Predictor
from xf_runtime._features.derived import Derived
from xf_runtime._format.card import Card
from xf_trainer._features.deriving import Derive


def derived_in(table, **settings):
    found = support.prepared(support.read(table, **settings), Derive)
    return [number.name for number in found.dataset.schema.generated]


@pytest.mark.parametrize("n_classes", [0, 2, 5, 20])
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
    new = support.invoices(2, 200, seed=1)
    rows = {name: new[name].to_numpy().copy() for name in Predictor.load(model).columns}
    rows["billed"][:6] = 0, 1, np.inf, np.nan, -1e300, np.inf
    rows["paid"][:6] = 0, 0, np.inf, 1, 1e-30, 1e38
    support.assert_graphs_agree(model, rows)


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


def test_three_numbers_are_combined_from_left_to_right():
    number = Derived(("a", "b", "c"), "-/")
    assert number.name == "(a - b) / c"
    np.testing.assert_array_equal(
        number.values(np.float32([[7, 1], [1, 0], [4, 0]])), [1.5, np.nan]
    )


def test_a_ratio_of_three_numbers_is_found_and_is_the_same_in_every_graph(tmp_path):
    random = np.random.default_rng(0)
    length, depth, density = random.lognormal(0, (2, 0.7, 0.3), (3_000, 3)).T
    rows = {"length": length, "depth": depth, "mass": density * length * depth}
    trained = support.train(pa.table(rows | {"y": np.log(density)}), epochs=2)
    assert len(trained.graph.card.schema.generated[0].columns) == 3
    rows["depth"][:4] = 0, np.inf, np.nan, 1e-40
    support.assert_graphs_agree(support.save(trained, tmp_path), rows)


def rents(n_rows=3_000, seed=0):
    """A flat is let if it is cheap for its town. Three flats are in a town of their own."""
    random, usual = np.random.default_rng(seed), np.random.default_rng(9).uniform(500, 5_000, 60)
    towns, excess = random.integers(0, 60, n_rows), random.normal(0, 10, n_rows)
    names = np.char.add("town ", towns.astype(str)).astype(object)
    rent = usual[towns] + excess
    names[:3], rent[:3] = "hamlet", 77_777
    return pa.table({"town": names, "rent": rent, "y": excess + random.normal(0, 2, n_rows) < 0})


@pytest.fixture(scope="module")
def rent_model(tmp_path_factory):
    trained = support.train(rents(), categorical=["town"])
    return support.save(trained, tmp_path_factory.mktemp("rents"))


def test_a_number_is_set_against_its_categorys_mean(rent_model):
    new = rents(seed=1)[3:]
    assert roc_auc_score(new["y"], Predictor.load(rent_model).predict_proba(new)[:, 1]) > 0.95
    rows = {name: new[name].to_numpy()[:100].copy() for name in ("town", "rent")}
    rows["town"][0], rows["rent"][1:4] = "nowhere", (np.inf, np.nan, -1e300)
    support.assert_graphs_agree(rent_model, rows)


def test_the_means_are_those_of_pandas_but_give_no_rare_level_away(rent_model):
    schema, frame = Card.read(rent_model).schema, rents().to_pandas()
    (relative,) = (f for f in schema.generated if f.name == "rent - its mean by town")
    rent, town = (schema.columns[schema.names.index(name)] for name in relative.columns)
    found = dict(zip(town.levels, np.add(relative.means[2:], rent.origin), strict=True))

    def middle(rents):
        n_trimmed = -(-len(rents) // 10)
        return rents.sort_values()[n_trimmed:-n_trimmed].mean()

    expected = frame.groupby("town")["rent"].agg(middle).to_dict()
    assert found == pytest.approx(expected | {"hamlet": middle(frame["rent"])}, rel=1e-5)


def test_a_few_outliers_do_not_spoil_the_means():
    table, new = rents(), rents(seed=1)[3:]
    table = support.with_column(table, "rent", np.where(np.arange(3_000) % 50, table["rent"], 1e6))
    predictor = support.predictor_of(support.train(table, categorical=["town"]))
    assert roc_auc_score(new["y"], predictor.predict_proba(new)[:, 1]) > 0.95


def test_an_update_with_a_new_level_keeps_the_means(rent_model, tmp_path):
    table = rents(1_000, seed=1)
    names = np.where(np.arange(1_000) < 30, "new town", table["town"].to_numpy())
    updated = support.train(support.with_column(table, "town", names), init_model=rent_model)
    new = rents(seed=2)[3:]
    assert roc_auc_score(new["y"], support.predictor_of(updated).predict_proba(new)[:, 1]) > 0.93
    rows = {"town": np.array(["new town", "town 3"], object), "rent": np.array([900.0, 900.0])}
    support.assert_graphs_agree(support.save(updated, tmp_path), rows)


def test_a_relative_number_that_is_found_before_a_derived_one_scores_rightly(monkeypatch, tmp_path):
    propose = Derive.propose
    last = Derived(("rent", "rent"), "*")
    monkeypatch.setattr(Derive, "propose", lambda *arguments: iter([*propose(*arguments), last]))
    trained, new = support.train(rents(), categorical=["town"]), rents(seed=1)[3:]
    predictor = Predictor.load(support.save(trained, tmp_path))
    assert roc_auc_score(new["y"], predictor.predict_proba(new)[:, 1]) > 0.95


def test_a_date_is_not_set_against_its_mean():
    random = np.random.default_rng(0)
    day, shop = random.integers(0, 40, 4_000), random.integers(0, 30, 4_000)
    columns = {"shop": [f"s{i}" for i in shop], "y": np.sin(day / 4)}
    days = day + 100 * shop
    assert "day - its mean by shop" in derived_in(pa.table(columns | {"day": days + 0.5}))
    assert not derived_in(pa.table(columns | {"day": days.astype("datetime64[D]")}))
