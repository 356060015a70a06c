import numpy as np
import pyarrow as pa
import pytest

from tests import support
from xf_trainer._features.crossing import CrossLevels


def crosses_in(table, **settings):
    return support.prepared(support.read(table, **settings), CrossLevels).dataset.schema.generated


def flights(n_classes=0, n=6_000, seed=0):
    """A route's delay is its own, as is a flight number's. The other columns only look so."""
    random, effects = np.random.default_rng(seed), np.random.default_rng(9).normal(size=(2, 900))
    start, end, desk = random.integers(0, 30, (3, n))
    flight, minutes, noise = random.integers(0, 300, (3, n))
    y = effects[0, 30 * start + end] + effects[1, flight] + np.sin(minutes / 20) + desk / 30
    y += random.normal(0, 0.3, n)
    return pa.table(
        {
            **{
                name: [f"gate {i}" for i in codes]
                for name, codes in (("from", start), ("to", end), ("desk", desk))
            },
            "flight": pa.array(flight + 10**9, mask=random.random(n) < 0.05),
            "minutes": minutes,
            "noise": noise,
            "y": y.argsort().argsort() * n_classes // n if n_classes else y,
        }
    )


@pytest.mark.parametrize("n_classes", [0, 2, 4])
def test_only_what_has_levels_of_its_own_is_crossed(n_classes):
    crosses = crosses_in(flights(n_classes))
    assert {frozenset(cross.columns) for cross in crosses} == {
        frozenset({"from", "to"}),
        frozenset({"flight"}),
    }


def test_pairs_that_say_nothing_do_not_follow_those_that_do():
    random = np.random.default_rng(0)
    codes, effects = random.integers(0, 25, (6, 12_000)), random.normal(size=(4, 25, 25))
    y = sum(effects[i, codes[i], codes[i - 1]] for i in range(4)) + random.normal(size=12_000)
    columns = {f"c{i}": [f"level {code}" for code in column] for i, column in enumerate(codes)}
    names = [frozenset(cross.columns) for cross in crosses_in(pa.table(columns | {"y": y}))]
    assert set(names[:4]) == {frozenset({f"c{i}", f"c{(i - 1) % 6}"}) for i in range(4)}
    assert len(names) == 4


@pytest.mark.parametrize("seed", range(3))
def test_categories_whose_effects_add_up_are_not_crossed(seed):
    random = np.random.default_rng(seed)
    codes, effects = random.integers(0, 8, (8, 3_000)), random.normal(size=(8, 8))
    y = np.take_along_axis(effects, codes, 1).sum(axis=0) + random.normal(0, 3, 3_000)
    columns = {f"c{i}": [f"level {code}" for code in column] for i, column in enumerate(codes)}
    assert not crosses_in(pa.table(columns | {"y": y}))


def test_three_categories_are_crossed_alike_in_every_graph(tmp_path):
    trained = support.train(support.listings(), epochs=4)
    generated = trained.graph.card.schema.generated
    assert {"street", "floor", "view"} in [set(feature.columns) for feature in generated]
    new = support.listings(200, seed=1)
    rows = {name: new[name].to_numpy().copy() for name in new.column_names[:-1]}
    rows["street"][0], rows["view"][1] = "nowhere", "nothing"
    support.assert_graphs_agree(support.save(trained, tmp_path), rows)


def test_a_sparse_noisy_tail_is_not_crossed():
    random = np.random.default_rng(0)
    seconds = np.append(random.integers(0, 200, 20_000), random.integers(200, 5_000, 1_200))
    y = random.random(len(seconds)) < np.where(seconds < 200, 0.02, 0.5)
    assert not crosses_in(pa.table({"seconds": seconds, "y": y}))


def test_crosses_pay_and_are_the_same_in_every_graph(tmp_path):
    new, errors = flights(n=300, seed=1), {}
    for crosses in (False, True):
        trained = support.train(flights(), crosses=crosses)
        errors[crosses] = np.std(support.predictor_of(trained).predict(new) - new["y"].to_numpy())
    assert errors[True] < 0.7 * errors[False]

    rows = {name: new[name].to_numpy().copy() for name in new.column_names[:-1]}
    rows["flight"][:3], rows["from"][3] = (10**9 + 0.5, 1e30, -1), "nowhere"
    support.assert_graphs_agree(support.save(trained, tmp_path), rows)
