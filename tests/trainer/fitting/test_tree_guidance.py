import numpy as np
import pyarrow as pa
import pytest

from tests import support
from xf_runtime import InputError


def rules(n_rows=700, seed=0):
    """Sharp steps in three of thirty columns, which trees find from far fewer rows."""
    x = np.random.default_rng(seed).normal(size=(30, n_rows))
    y = 2.0 * (x[0] > 0.3) * (x[1] > -0.5) - (x[2] > 1)
    return pa.table({f"x{i}": column for i, column in enumerate(x)} | {"y": y})


def error(trained, table):
    return np.std(support.predictor_of(trained).predict(table) - table["y"].to_numpy())


def n_guided(trained):
    return sum("tree_share" in changes for changes in trained.graph.card.training["member_changes"])


def test_a_network_learns_sharp_steps_from_trees():
    guided, plain = (support.train(rules(), tree_share=s, epochs=40) for s in (0.5, 0.0))
    assert error(guided, rules(seed=1)) < 0.9 * error(plain, rules(seed=1))


def test_trees_guide_only_where_held_out_rows_say_that_they_help():
    x = np.random.default_rng(0).normal(size=(8, 700))
    smooth = pa.table({f"x{i}": column for i, column in enumerate(x)} | {"y": x.sum(axis=0)})
    settings = {"preset": "default", "members": 2, "epochs": 20, "crosses": False}
    assert [n_guided(support.train(table, **settings)) for table in (rules(), smooth)] == [1, 0]


def test_the_trees_never_see_the_held_out_labels():
    *x, y = np.random.default_rng(0).normal(size=(6, 1_000))
    table = pa.table({f"x{i}": column for i, column in enumerate(x)} | {"y": y})
    assert (
        support.train(table, tree_share=0.9, epochs=40).graph.card.training["metrics"]["r2"] < 0.03
    )


@pytest.mark.parametrize("kind", [*support.TASKS, "claims", "decisions"])
def test_every_task_but_quantiles_can_be_asked_to_learn_from_trees(kind):
    facts = support.trained_for(kind, tree_share=0.5).graph.card.training
    name = next(n for n in ("log_loss", "deviance", "rmse") if n in facts["metrics"])
    assert facts["metrics"][name] < 0.8 * facts["baseline"][name]
    assert facts["epochs_run"][0] > 2  # of eight, counted in real rows


@pytest.mark.parametrize("settings", [{"quantiles": [0.5]}, {"task": "multiclass"}])
def test_trees_are_refused_where_they_would_be_ignored(settings):
    table = pa.table({"x": np.arange(240) / 7, "y": np.arange(240) % 12})
    with pytest.raises(InputError, match="tree_share"):
        support.load(table, tree_share=0.5, **settings)
