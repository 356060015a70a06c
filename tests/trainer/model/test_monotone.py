"""Constraints must hold for every row, even where the data say otherwise."""

import numpy as np
import pyarrow as pa
import pytest

from tests import support
from xf_runtime import InputError, Predictor


@pytest.mark.parametrize("backend", ["native", "cpu"])
@pytest.mark.parametrize(
    ("job", "column", "sign"),
    [
        ("claims", "price", 1),
        ("intervals", "price", 1),
        ("intervals", "age", -1),
        ("decisions", "price", 1),
    ],
)
def test_a_sweep_never_goes_the_wrong_way(models, backend, job, column, sign):
    sweep = np.concatenate([[-1e9], np.linspace(0, 120, 190), [1e9]])
    table = support.with_extras(support.dirty_orders(40)).take(np.arange(40).repeat(len(sweep)))
    table = support.with_column(table, column, np.tile(sweep, 40))
    found = support.outputs(Predictor.load(models(job), backend), table)
    found = found[:, 1:] if job == "decisions" else found
    steps = sign * np.diff(found.reshape(40, len(sweep), -1), axis=1)
    assert steps.min() >= 0
    assert column == "age" or np.quantile(steps.sum(axis=1), 0.3) > 0.1  # a trend can saturate


def test_the_other_columns_set_where_an_effect_starts_and_how_strong_it_is():
    random = np.random.default_rng(0)
    x, kind = random.uniform(0, 2, 3_000), random.integers(0, 3, 3_000)
    y = np.choose(kind, [0 * x, 3 * np.maximum(x - 1, 0), np.minimum(x, 1)])
    table = pa.table({"x": x, "kind": np.array(list("abc"))[kind], "y": y})
    predicted = support.predictor_of(support.train(table, increasing=["x"], epochs=20)).predict(
        table
    )
    assert abs(predicted - y).mean() < 0.04


@pytest.mark.parametrize("settings", [{}, {"lookup": 0}])
def test_a_table_of_nothing_else_and_a_constraint_that_is_false(settings):
    a, b = np.random.default_rng(0).integers(0, 300, (2, 2_000))
    table = pa.table({"a": a, "b": b, "y": a + b + 100.0 * (a % 2)})
    predict = support.predictor_of(
        support.train(table, increasing=["a"], decreasing=["b"], **settings)
    ).predict
    grid = np.indices((60, 60)).reshape(2, -1) * 5
    found = predict({"a": grid[0], "b": grid[1]}).reshape(60, 60)
    assert np.diff(found, axis=0).min() >= 0 >= np.diff(found, axis=1).max()
    assert (found[-1] - found[0]).min() > 200


@pytest.mark.parametrize(
    ("task", "column", "message"),
    [
        ("binary", "city", "is a category"),
        ("binary", "placed", "is a date"),
        ("multiclass", "age", "two classes"),
    ],
)
def test_what_has_no_order_is_refused(task, column, message):
    with pytest.raises(InputError, match=message):
        support.load(support.orders(task), increasing=[column])
