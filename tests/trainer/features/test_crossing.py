import numpy as np
import onnxruntime
import pyarrow as pa
import pytest

from tests import support
from xf_export import export_model
from xf_runtime import Predictor
from xf_trainer._features.crossing import CrossLevels
from xf_trainer._reading.loading import Table
from xf_trainer._settings.settings import Settings


def crosses_in(dataset):
    return list(CrossLevels.propose(Table("table", dataset, [], Settings()), dataset.main_rows))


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
    dataset = support.load(flights(n_classes)).dataset
    crosses = crosses_in(dataset)
    assert {frozenset(cross.columns) for cross in crosses} == {
        frozenset({"from", "to"}),
        frozenset({"flight"}),
    }


def test_where_several_pairs_tell_weaker_ones_are_kept_too():
    random = np.random.default_rng(0)
    codes, effects = random.integers(0, 25, (6, 20_000)), random.normal(size=(6, 25, 25))
    sizes = (1, 1, 1, 1, 0.08, 0)
    y = sum(size * effects[i, codes[i], codes[i - 1]] for i, size in enumerate(sizes))
    columns = {f"c{i}": [f"level {code}" for code in own] for i, own in enumerate(codes)}
    dataset = support.load(pa.table(columns | {"y": y + random.normal(size=len(y))})).dataset
    crosses = crosses_in(dataset)
    names = [frozenset(cross.columns) for cross in crosses]
    assert set(names[:4]) == {frozenset({f"c{i}", f"c{(i - 1) % 6}"}) for i in range(4)}
    assert len(set(names)) == len(names) > 4


def test_a_sparse_noisy_tail_is_not_crossed():
    random = np.random.default_rng(0)
    seconds = np.append(random.integers(0, 200, 20_000), random.integers(200, 5_000, 1_200))
    y = random.random(len(seconds)) < np.where(seconds < 200, 0.02, 0.5)
    dataset = support.load(pa.table({"seconds": seconds, "y": y})).dataset
    assert not crosses_in(dataset)


def test_crosses_pay_and_are_the_same_in_every_graph(tmp_path):
    new, errors = flights(n=300, seed=1), {}
    for crosses in (False, True):
        trained = support.train(flights(), crosses=crosses)
        errors[crosses] = np.std(support.predictor_of(trained).predict(new) - new["y"].to_numpy())
    assert errors[True] < 0.7 * errors[False]

    export_model(model := support.save(trained, tmp_path), raw_inputs=True)
    rows = {
        name: new[name].to_numpy(zero_copy_only=False).copy()
        for name in Predictor.load(model).columns
    }
    rows["flight"][:3], rows["from"][3] = (10**9 + 0.5, 1e30, -1), "nowhere"
    expected = Predictor.load(model, backend="native").predict(rows)
    np.testing.assert_allclose(
        Predictor.load(model, backend="cpu").predict(rows), expected, atol=1e-4
    )
    feeds = {
        name: (a if a.dtype == object else a.astype(float))[:, None] for name, a in rows.items()
    }
    (raw,) = onnxruntime.InferenceSession(model / "model.raw.onnx").run(None, feeds)
    np.testing.assert_allclose(raw[:, 0], expected, atol=1e-4)
