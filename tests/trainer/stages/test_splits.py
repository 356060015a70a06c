"""Splits by time and by group, and leaks."""

from itertools import islice

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import log_loss

from tests import support
from xf_runtime import InputError
from xf_trainer._dataset.splitter import Splitter
from xf_trainer._dataset.statistics import TargetEncoding
from xf_trainer._stages import fit


def keyed(keys):
    random = np.random.default_rng(0)
    return pa.table({"key": keys, "x": random.random(len(keys)), "y": np.arange(len(keys)) % 2})


KEYS = st.lists(st.integers(0, 30), min_size=10, max_size=80).filter(lambda k: len(set(k)) > 1)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(KEYS)
def test_no_group_is_ever_divided(keys):
    splitter, keys = (
        Splitter(support.load(keyed(keys), split_group="key").dataset, 0),
        np.array(keys),
    )
    rows = np.arange(len(keys))
    folds = splitter.inner_folds(rows, 4).numbers
    assert all(len(set(folds[keys == key])) == 1 for key in keys)
    for training, held in [*islice(splitter.hold_outs(), 6), *splitter.folds(rows, 6)]:
        assert sorted([*training, *held]) == rows.tolist()
        assert min(len(training), len(held)) > 0
        assert not set(keys[training]) & set(keys[held])


@settings(derandomize=True, deadline=None, max_examples=25)
@given(KEYS)
def test_nothing_is_learned_from_its_own_time_or_a_later(keys):
    days = np.array(keys, "datetime64[D]")
    splitter = Splitter(support.load(keyed(days.astype(str)), split_time="key").dataset, 0)
    training, held = splitter.hold_out()
    assert days[training].max() < days[held].min()
    folds = splitter.inner_folds(np.arange(len(days)), 4).numbers
    may_learn = splitter.inner_folds(np.arange(len(days)), 4).sources[folds[:, None], folds] > 0
    assert (days[:, None] > days)[may_learn].all()


def test_a_groups_own_labels_reach_neither_its_statistic_nor_the_metrics():
    table = support.shops(2)
    options = {"split_group": "shop", "categorical": ["shop"]}
    dataset = support.load(table, **options).dataset
    assert not TargetEncoding.fit(dataset, np.arange(len(dataset)), 0).row_values[:, 0].any()
    assert support.train(table, **options).graph.card.training["metrics"]["auc"] < 0.6
    assert support.train(table).graph.card.training["metrics"]["auc"] > 0.95
    assert "shop" not in support.load(table, split_group="shop").dataset.schema.names


@pytest.mark.parametrize("by_time", [False, True])
def test_best_keeps_to_the_one_split_that_there_is(by_time, monkeypatch):
    splits, train = [], fit.train_ensemble
    monkeypatch.setattr(fit, "train_ensemble", lambda *a: splits.extend(a[2]) or train(*a))
    table = support.orders().sort_by("placed")
    if by_time:
        support.train(table, preset="best", folds=2, epochs=1, split_time="placed")
    else:
        support.train(table[:480], table[480:], preset="best", folds=2, epochs=1)
    assert len(splits) == 2
    for training, held in splits:
        assert training.max() + 1 == held.min() == pytest.approx(480, abs=2)


@pytest.mark.parametrize(
    ("keys", "option", "message"),
    [
        (["a", "b"] * 10, "split_time", "dates or numbers"),
        ([*range(19), None], "split_time", "row 20.*a time in every row"),
        (["a"] * 20, "split_group", "two groups"),
    ],
)
def test_a_column_that_cannot_split_is_refused(keys, option, message):
    with pytest.raises(InputError, match=message):
        support.train(keyed(keys), **{option: "key"})


@pytest.mark.parametrize("task", support.TASKS)
def test_a_column_that_gives_the_target_away_is_named(task, caplog):
    table = support.orders(task)
    support.train(table, epochs=0.1)
    assert "leak" not in caplog.text
    y = table["y"].to_numpy()
    leak = {"binary": np.where(y == "yes", table["price"], np.nan), "multiclass": y}.get(task)
    support.train(
        table.append_column("refund", [np.exp(y / 10) if leak is None else leak]), epochs=0.1
    )
    assert caplog.text.count("alone predicts") == 1
    assert '"refund" alone predicts' in caplog.text


def test_a_derived_number_that_gives_the_target_away_is_named_once(caplog):
    before, paid = np.random.default_rng(0).lognormal(5, 1, 2_000), np.arange(2_000) % 4 == 0
    support.train(pa.table({"before": before, "after": before * (1 - paid / 50), "y": paid}))
    assert caplog.text.count('made of "before" and "after", alone predicts') == 1


@pytest.mark.parametrize("seed", range(3))
def test_held_out_rows_are_both_later_and_of_other_groups(seed):
    random = np.random.default_rng(seed)
    day, customer = random.integers(0, 300, 900), random.integers(0, 60, 900)
    table = keyed(day).append_column("customer", [customer])
    dataset = support.load(table, split_time="key", split_group="customer").dataset
    training, held = Splitter(dataset, seed).hold_out()
    assert day[training].max() < day[held].min()
    assert not set(customer[training]) & set(customer[held])
    assert len(held) > 60
    assert len(training) > 350


def test_a_model_split_by_time_knows_the_latest_rows_and_their_new_class():
    x, day = np.random.default_rng(0).normal(size=1_500), np.arange(1_500) // 3
    y = np.where((day >= 420) & (x > 0.5), "upgraded", np.where(x < -0.5, "returned", "kept"))
    table = pa.table({"x": x, "day": day, "y": y})
    trained = support.train(table, split_time="day", epochs=30)
    assert (support.predictor_of(trained).predict(table) == y)[day >= 430].mean() > 0.9
    assert trained.graph.card.training["temperature"] < 2
    assert trained.graph.card.training["split"] == 'the latest by "day"'


@pytest.mark.parametrize("copied", ["every row", "one class"])
def test_copied_rows_do_not_flatter_the_metrics(copied):
    *x, noise = np.random.default_rng(0).normal(size=(7, 500))
    table = pa.table({f"x{i}": column for i, column in enumerate(x)} | {"y": noise > 0.5})
    copies = table if copied == "every row" else table.filter(table["y"])
    facts = support.train(pa.concat_tables([table, copies, copies]), epochs=60).graph.card.training
    assert facts["metrics"]["auc"] < 0.65
    assert "copies" in facts["split"]


@pytest.mark.parametrize("reason", ["few values", "targets differ"])
def test_rows_that_repeat_by_nature_are_not_grouped(reason):
    random = np.random.default_rng(0)
    if reason == "few values":
        a, b, c = random.integers(0, 5, (3, 2_000))
        y = a + b * c + 0.5
    else:
        a, b, c = random.normal(size=(3, 100))[:, random.integers(0, 100, 2_000)]
        y = a + random.normal(size=2_000)
    assert support.read(pa.table({"a": a, "b": b, "c": c, "y": y})).dataset.groups is None


def noisy_days(n_rows, first_day, last_day, seed):
    """Nothing changes with time, and the timestamp's parts tell every row from the others."""
    random = np.random.default_rng(seed)
    seconds = np.sort(random.integers(first_day * 86_400, last_day * 86_400, n_rows))
    x = random.normal(size=(6, n_rows))
    y = random.random(n_rows) < 1 / (1 + np.exp(1 - 0.8 * x[0] - 0.4 * x[1]))
    columns = {f"x{i}": cells for i, cells in enumerate(x)}
    return pa.table(columns | {"when": seconds.astype("datetime64[s]"), "y": y})


def test_the_refit_after_a_split_by_time_does_not_overfit_nor_does_a_small_updates(tmp_path):
    later = noisy_days(5_000, 103, 106, 9)

    def loss(trained):
        return log_loss(later["y"], support.predictor_of(trained).predict_proba(later))

    first = support.train(noisy_days(2_000, 0, 100, 0), split_time="when", epochs=80)
    updated = support.train(
        noisy_days(120, 100, 103, 1), init_model=support.save(first, tmp_path), epochs=20
    )
    assert max(loss(first), loss(updated)) < 0.575  # the true probabilities have 0.54


@pytest.mark.parametrize(("every", "n_held"), [(2, 100), (20, 200), (200, 500)])
def test_a_large_table_holds_out_more_rows_for_a_rare_class(every, n_held, monkeypatch):
    limits = {"_MOST_HELD_ROWS": 100, "_MOST_HELD_FOR_A_RARE_CLASS": 500, "_ENOUGH_OF_A_CLASS": 10}
    for name, value in limits.items():
        monkeypatch.setattr(f"xf_trainer._dataset.splitter.{name}", value)
    x = np.random.default_rng(0).normal(size=4_000)
    dataset = support.load(pa.table({"x": x, "y": np.arange(len(x)) % every == 0})).dataset
    assert len(Splitter(dataset, 0).hold_out()[1]) == n_held
