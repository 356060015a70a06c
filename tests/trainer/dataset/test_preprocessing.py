from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from sklearn.preprocessing import QuantileTransformer

from tests import support
from xf_runtime._format.network import N_KNOTS
from xf_trainer._dataset.scaling import Scaling
from xf_trainer._dataset.splitter import Splitter
from xf_trainer._dataset.statistics import TargetEncoding
from xf_trainer._features.information import mutual_information


def scaled(column, kind):
    numbers = column.astype(np.float32)[:, None]
    scaling = Scaling.fit(numbers, np.arange(len(column)), kind)
    return np.interp(scaling.positions(numbers)[:, 0], np.arange(N_KNOTS + 1), scaling.values[0])


def test_quantile_scaling_is_close_to_scikit_learns():
    column = np.random.default_rng(0).lognormal(size=5_000)
    expected = QuantileTransformer(output_distribution="normal").fit_transform(column[:, None])[
        :, 0
    ]
    assert np.quantile(abs(scaled(column, "quantile") - expected), 0.98) < 0.03


def test_robust_scaling_is_not_flattened_by_an_outlier():
    column = np.append(np.random.default_rng(0).uniform(size=2_000), 1e25)
    assert np.corrcoef(column[:-1], scaled(column, "robust")[:-1])[0, 1] > 0.999
    assert scaled(column, "robust")[:-1].std() == pytest.approx(1, abs=0.05)


def test_a_column_of_mostly_zeros_keeps_its_knots_for_the_rest():
    column = np.append(np.zeros(9_000), np.random.default_rng(0).uniform(1, 2, 1_000))
    scaling = Scaling.fit(column.astype(np.float32)[:, None], np.arange(10_000), "robust")
    assert len(np.unique(scaling.knots)) > 40


@pytest.mark.parametrize("task", support.TASKS)
def test_a_rows_statistic_never_depends_on_its_own_label(task):
    dataset, training = support.load(support.orders(task, 100)).dataset, np.arange(80)
    before = TargetEncoding.fit(dataset, training, seed=0).row_values
    for row in (0, 17, 79, 80):
        y = dataset.y.copy()
        y[row] = not y[row]
        after = TargetEncoding.fit(replace(dataset, y=y), training, seed=0).row_values
        np.testing.assert_array_equal(after[row], before[row])
        assert (after != before).any() == (row in training)


def test_a_statistic_is_a_shrunk_mean():
    table = pa.table({"c": ["a"] * 30 + ["b"] * 10, "y": [1] * 30 + [0] * 10})
    values = TargetEncoding.fit(support.load(table).dataset, np.arange(40), seed=0).values
    np.testing.assert_allclose(values, [0, 0, 2 * 0.25 * 30 / 40, 2 * -0.75 * 10 / 20])


def test_a_profile_is_the_count_and_the_shrunk_shares_of_the_classes_without_the_rows_own():
    table = support.shops(3, 400)
    dataset, training = support.load(table).dataset, np.arange(300)
    before = TargetEncoding.fit(dataset, training, seed=0)
    codes, labels = dataset.rows.codes[:, 0], np.eye(3)[dataset.y[:, 0].astype(int)]
    for row in (300, 399):
        same = labels[training][codes[training] == codes[row]]
        shares = (same - labels[training].mean(axis=0)).sum(axis=0) / (len(same) + 2)
        expected = [*(len(same) / (len(same) + half) for half in (1, 5, 30, 300)), *shares]
        np.testing.assert_allclose(before.profiles_of_rows[row, 0], expected, atol=1e-3)
    for row in (0, 299, 300):
        y = dataset.y.copy()
        y[row] = not y[row]
        after = TargetEncoding.fit(replace(dataset, y=y), training, seed=0).profiles_of_rows
        np.testing.assert_array_equal(after[row], before.profiles_of_rows[row])
        assert (after != before.profiles_of_rows).any() == (row in training)


def test_a_level_that_only_its_own_row_has_looks_unseen():
    table = support.shops(2, 2_000)
    table = support.with_column(table, "shop", ["alone", *table["shop"].to_pylist()[1:]])
    dataset = support.load(table, categorical=["shop"]).dataset
    found = TargetEncoding.fit(dataset, np.arange(2_000), seed=0)
    assert not found.profiles_of_rows[0, 0].any()
    assert found.profiles_of_rows[1:, 0, 0].mean() > 0.8


def test_mutual_information_is_near_its_true_value():
    random, n = np.random.default_rng(0), 20_000
    x, noise = random.normal(size=(2, n))
    table = {
        "linear": x,
        "noise": random.normal(size=n),
        "many levels of noise": random.integers(0, 2_000, n).astype(str).astype(object) + "x",
        "y": 0.8 * x + 0.6 * noise,
    }
    found = mutual_information(support.load(pa.table(table)).dataset, np.arange(n), seed=0)
    assert found[0] == pytest.approx(-0.5 * np.log(1 - 0.8**2), rel=0.08)
    assert found[1] < 0.001
    assert found[2] < 0.01  # means that had seen their own rows would give 0.05


def test_missingness_counts_as_information():
    y = np.arange(1_000) % 2
    table = pa.table(
        {"x": pa.array(np.random.default_rng(0).normal(size=1_000), mask=y == 1), "y": y}
    )
    found = mutual_information(support.load(table).dataset, np.arange(1_000), seed=0)
    assert found[0] == pytest.approx(np.log(2), abs=0.01)


def test_splits_are_stratified_and_teach_the_rarest_class():
    table = pa.table({"x": np.arange(101.0) ** 2, "y": ["a"] * 80 + ["b"] * 20 + ["c"]})
    dataset = support.load(table).dataset
    training, validation = Splitter(dataset, seed=3).hold_out()
    assert sorted([*training, *validation]) == list(range(101))
    assert np.bincount(dataset.y[validation, 0].astype(int)).tolist() == [16, 4]
    folds = Splitter(dataset, seed=3).folds(np.arange(101), 5)
    assert sorted(np.concatenate([own for _, own in folds])) == list(range(101))
    assert all(len(others) + len(own) == 101 and not {*others} & {*own} for others, own in folds)
