import json
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import ndcg_score

from tests import support
from xf_runtime import InputError, Predictor
from xf_runtime._monitoring import Bootstrap, Evaluation
from xf_runtime._tasks import Ranking
from xf_trainer import ExcelFormerRegressor
from xf_trainer._dataset import Splitter
from xf_trainer._losses.loss import Loss, fit_loss
from xf_trainer._settings import presets

TASK = Ranking("y", query="query", scale=1.3)


def searches(n_rows=1_500, seed=0, n_queries=100):
    """A query's rows are scattered. Some queries are easier, which says nothing of the order."""
    random = np.random.default_rng(seed)
    query = random.integers(0, n_queries, n_rows)
    match, age, noise = random.normal(size=(3, n_rows))
    y = match - abs(age) + random.normal(2, 0.7, n_queries)[query] + noise / 3
    names = [f"search {seed}-{i}" for i in query]
    columns = {"query": names, "match": match, "age": age, "day": query + random.random(n_rows) * 9}
    return pa.table(columns | {"y": y.round().clip(0, 4).astype(int)})


def reference_ndcg(queries, y, scores, k=10):
    """scikit-learn's takes no query of one row, whose NDCG is 1 if it is relevant."""
    found = [
        ndcg_score([2.0 ** y[rows] - 1], [scores[rows]], k=k) if rows.sum() > 1 else 1
        for rows in (queries == query for query in np.unique(queries))
        if y[rows].any()
    ]
    return np.mean(found) if found else None


def ndcg_of(predictor, table, k=10):
    columns = (table[name].to_numpy() for name in ("query", "y"))
    return reference_ndcg(*columns, predictor.predict(table), k)


@given(st.lists(st.tuples(*[st.integers(0, 3)] * 3), min_size=2, max_size=30), st.integers(1, 5))
def test_ndcg_is_scikit_learns_with_ties_and_in_any_batches(rows, k):
    queries, y, scores = np.array(rows, np.float64).T
    evaluation = Evaluation(TASK.measuring(f"ndcg@{k}"))
    for part in np.array_split(np.arange(len(y)), 2):
        evaluation.add(np.column_stack([y, queries])[part], scores[part, None])
        found = evaluation.metrics()[f"ndcg@{k}"]
    assert found == pytest.approx(reference_ndcg(queries, y, scores, k))


def test_intervals_resample_whole_queries():
    """Each of 40 queries is ranked perfectly or backwards, so its 50 rows are one observation."""
    queries, y = np.arange(2_000) // 50, (np.arange(2_000) % 50 == 0) * 1.0
    bootstrap = Bootstrap(TASK, np.column_stack([y, queries]), np.ones(2_000))
    found = bootstrap.judge(TASK, (y * (-1.0) ** queries)[:, None]).estimate("ndcg@10")
    assert found.value == pytest.approx(0.5)
    assert found.high - found.low == pytest.approx(2 * 1.96 * 0.5 / 40**0.5, rel=0.15)


def test_the_loss_is_a_divergence_whose_gradient_is_autograds():
    random = np.random.default_rng(0)
    y = random.integers(0, 5, (200, 2)).astype(np.float64)
    loss, logits = fit_loss(TASK, y, np.ones(200)), random.normal(size=(200, 1)).astype(np.float32)
    targets = np.vstack([loss.targets(y[:150]), loss.soft_targets(y[150:, :1])])
    expected = Loss.gradients(loss, logits, targets)
    np.testing.assert_allclose(loss.gradients(logits, targets), expected, 1e-4, 1e-5)
    exact = torch.from_numpy(targets)
    assert loss.losses(exact[:, :1], exact).abs().max() < 1e-5
    shifted = exact[:, :1] + exact[:, 1:]  # by another amount in each query: no order changes
    squares = exact[:150, 1] ** 2
    np.testing.assert_allclose(loss.losses(shifted, exact)[:150], squares / 4, atol=1e-4)


def test_an_epoch_has_every_row_once_in_lists_of_one_query():
    queries = np.append(np.arange(600) % 60, np.full(400, 99))
    targets = torch.from_numpy(np.column_stack([queries, queries]))
    loss = fit_loss(TASK, targets.numpy(), np.ones(1_000))
    order = loss.shuffled(np.arange(1_000), targets, np.random.default_rng(0))
    assert sorted(order) == list(range(1_000))
    assert 60 <= np.count_nonzero(np.diff(queries[order])) <= 60 + 400 // 32


@pytest.mark.parametrize("split", [{}, {"split_time": "day"}, {"split_group": "query"}])
def test_no_split_cuts_a_query(split):
    table = searches()
    splitter = Splitter(support.read(table, rank_within="query", **split).dataset, 0)
    training, _ = outer = splitter.hold_out()
    for sides in (outer, *splitter.inner_splits(training)):
        assert not np.intersect1d(*(table["query"].to_numpy()[side] for side in sides)).size


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    trained = support.train(searches(), searches(seed=1), rank_within="query", epochs=20)
    return support.save(trained, tmp_path_factory.mktemp("ranker"))


def test_it_ranks_and_prints_the_saved_models_ndcg(model):
    predictor, valid = Predictor.load(model), searches(seed=1)
    assert predictor.columns == ["match", "age", "day"]
    printed = predictor._bundle.graph.card.training["metrics"]["ndcg@10"]
    assert printed == pytest.approx(ndcg_of(predictor, valid), rel=1e-4)
    assert ndcg_of(predictor, searches(seed=2)) > 0.95
    support.assert_graphs_agree(model, {n: valid[n].to_numpy()[:50] for n in predictor.columns})


def test_the_commands_measure_any_model_at_any_cutoff(model, tmp_path):
    table, rows, found = searches(seed=2), tmp_path / "rows.csv", tmp_path / "found.json"
    pyarrow.csv.write_csv(table, rows)
    plain = support.save(
        support.train(searches(), drop=["query"], task="regression"), tmp_path / "m"
    )
    options = "--rank-within", "query", "--metric", "ndcg@3", "--against", "match"
    support.succeed("xf-evaluate", plain, model, "--data", rows, *options, "--json", found)
    values = [m["metrics"]["ndcg@3"]["value"] for m in json.loads(found.read_text())["models"]]
    expected = [ndcg_of(Predictor.load(folder), table, 3) for folder in (plain, model)]
    expected.append(reference_ndcg(*(table[n].to_numpy() for n in ("query", "y", "match")), 3))
    assert values == pytest.approx(expected, rel=1e-4)
    scoring = "--out", tmp_path / "out.csv", "--evaluate", "--report", found
    support.succeed("xf-score", model, rows, *scoring)
    printed = json.loads(found.read_text())["metrics"]["ndcg@10"]
    assert printed == pytest.approx(ndcg_of(Predictor.load(model), table), rel=1e-4)


@pytest.mark.parametrize(
    "settings",
    [
        {"preset": "best", "members": 2, "metric": "ndcg@5", "weight": "day"},
        {"distill": True, "increasing": ["match"], "split_time": "day"},
        {"tree_share": 0.5, "trend": ["match"], "d_hidden": 24, "tune": "mix", "trials": 2},
    ],
    ids=["best", "student", "in torch"],
)
def test_it_goes_with_other_options_and_an_update(settings, tmp_path, monkeypatch):
    monkeypatch.setitem(presets._MOST_EPOCHS, "student", 20)
    first = support.train(searches(), rank_within="query", **settings)
    updated = support.train(searches(seed=1), init_model=support.save(first, tmp_path))
    for trained in (first, updated):
        assert ndcg_of(support.predictor_of(trained), searches(seed=2)) > 0.93


def test_queries_of_one_row_of_nothing_relevant_and_of_very_many_rows(tmp_path):
    nothing = support.with_column(searches(200, 3, 20), "y", np.zeros(200, int))
    parts = searches(10_000, 0, 1), searches(300, 1, 3_000), searches(500, 2, 30), nothing
    frame = pa.concat_tables(parts).to_pandas()
    fitted = ExcelFormerRegressor("fast", epochs=3, rank_within="query", threads=1)
    fitted.fit(frame.drop(columns="y"), frame["y"]).save(tmp_path / "model")
    assert "NDCG@10" in (tmp_path / "model" / "report.html").read_text()
    assert ndcg_of(pickle.loads(pickle.dumps(fitted)), searches(seed=2)) > 0.93


@pytest.mark.parametrize(
    ("column", "cell", "settings", "message"),
    [
        ("y", -1, {}, 'row 3, column "y": "-1" is not a relevance'),
        ("query", None, {}, 'row 3, column "query".* names no query'),
        ("y", 1, {"loss": "poisson"}, "cannot go with .*loss"),
        ("y", 1, {"task": "multiclass"}, "cannot go with classes"),
        ("y", 1, {"metric": "ndcg@0"}, "ndcg@10"),
        ("y", 1, {"metric": "auc"}, "Use ndcg@10, rmse"),
    ],
)
def test_what_cannot_be_ranked_is_refused(column, cell, settings, message):
    cells = (table := searches())[column].to_pylist()
    table = support.with_column(table, column, [*cells[:2], cell, *cells[3:]])
    with pytest.raises(InputError, match=message):
        support.load(table, rank_within="query", **settings)


def test_a_classifier_of_words_is_judged_as_a_ranker(tmp_path):
    table, found = searches(), tmp_path / "found.json"
    is_clicked = table["y"].to_numpy() > 0
    worded = support.with_column(table, "y", np.where(is_clicked, "clicked", "ignored"))
    pyarrow.csv.write_csv(worded, rows := tmp_path / "rows.csv")
    model = support.save(support.train(worded, drop=["query"], positive="clicked"), tmp_path / "m")
    support.succeed("xf-evaluate", model, "--data", rows, "--rank-within", "query", "--json", found)
    scores = Predictor.load(model).predict_proba(table)[:, 0]
    expected = reference_ndcg(table["query"].to_numpy(), is_clicked.astype(int), scores, 10)
    metrics = json.loads(found.read_text())["models"][0]["metrics"]
    assert metrics["ndcg@10"]["value"] == pytest.approx(expected, rel=1e-4)


def test_an_offset_on_another_scale_does_not_make_a_good_ranker_look_useless(caplog):
    table = searches()
    table = table.append_column("older", [5 * table["match"].to_numpy()]).drop_columns("match")
    facts = support.train(table, rank_within="query", offset="older").graph.card.training
    assert facts["metrics"]["ndcg@10"] > facts["baseline"]["ndcg@10"] + 0.1
    assert "no better than a constant" not in caplog.text


def test_a_group_may_have_gaps_but_may_not_cut_a_query():
    table = searches()
    users = [query[-1] for query in table["query"].to_pylist()]
    with_gaps = table.append_column("user", [[None if i % 3 else u for i, u in enumerate(users)]])
    groups = support.load(with_gaps, rank_within="query", split_group="user").dataset.groups
    assert len(set(zip(users, groups, strict=True))) < 15
    items = table.append_column("item", [np.arange(len(table)) % 50])
    with pytest.raises(InputError, match='"query" has rows in several groups of "item"'):
        support.load(items, rank_within="query", split_group="item")
