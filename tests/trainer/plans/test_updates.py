"""`--from`."""

import pickle

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest
from sklearn.base import clone
from sklearn.metrics import r2_score

from tests import support
from xf_runtime import InputError, Predictor
from xf_runtime._format.card import Card
from xf_trainer import ExcelFormerClassifier, ExcelFormerRegressor

STORED = sorted((support.ROOT / "tests" / "compatibility").glob("format-[12]/*/model.json"))
STILL = {"learning_rate": 1e-7, "muon_rate": 0, "epochs": 0.1}


def assert_continued(folder, table):
    """With steps too small to matter, only the levels' statistics and the calibration move."""
    trained, card = support.train(table, init_model=folder, **STILL), Card.read(folder)
    assert trained.graph.card.architecture == card.architecture
    assert trained.graph.card.schema.features[0].name == card.schema.features[0].name
    predictors = Predictor.load(folder), support.predictor_of(trained)
    before, after = (support.outputs(predictor, table) for predictor in predictors)
    for old, new in zip(before.T, after.T, strict=True):
        assert np.corrcoef(old, new)[0, 1] > 0.9
    return trained.graph.card


@pytest.mark.parametrize("path", STORED, ids=lambda path: "/".join(path.parts[-3:-1]))
def test_a_released_model_is_continued_from_where_it_was(path):
    target = Card.read(path.parent).schema.task
    table = support.with_shops(support.orders(target.family, 100))
    if target.origin:
        table = support.with_column(table, "y", table["y"].to_numpy() + 1e6)
    assert_continued(path.parent, table)


@pytest.mark.parametrize("job", support.ONE_TARGET_JOBS)
def test_every_kind_of_model_is_continued(models, job):
    table = support.with_extras(support.orders(Card.read(models(job)).schema.task.family, 100, 2))
    facts = assert_continued(models(job), table).training
    assert facts.get("threshold") == support.JOBS[job].get("threshold")


def test_the_weights_carry_over_or_the_update_is_refused(tmp_path):
    def downsampled(seed):
        table = support.orders(seed=seed)
        return table.append_column("w", [np.where(table["y"].to_numpy() == "no", 20.0, 1.0)])

    support.save(support.train(downsampled(0), weight="w"), tmp_path)
    predictor, new = (
        support.predictor_of(support.train(downsampled(1), init_model=tmp_path)),
        downsampled(2),
    )
    found = np.average(predictor.predict_proba(new)[:, 1], weights=new["w"])
    assert found == pytest.approx(
        np.average(new["y"].to_numpy() == "yes", weights=new["w"]), rel=0.3
    )
    with pytest.raises(InputError, match='weighted rows, in column "w"'):
        support.train(support.orders(), init_model=tmp_path)


def test_a_few_rows_that_lack_a_class_do_not_erase_it(tmp_path):
    def payments(n_rows, seed):
        x = np.random.default_rng(seed).normal(size=(2, n_rows))
        return pa.table({"a": x[0], "b": x[1], "y": x[0] + x[1] / 4 > 2.1})

    support.save(support.train(payments(6_000, 0)), tmp_path)
    calm, test = payments(100, 1), payments(10_000, 2)
    updated = support.train(calm.filter(~calm["y"].to_numpy()), init_model=tmp_path)
    frauds = test.filter(test["y"])
    before, after = (
        p.predict(frauds).mean() for p in (Predictor.load(tmp_path), support.predictor_of(updated))
    )
    assert after > before - 0.1 > 0.6


def test_a_range_and_the_parts_of_a_date_grow(tmp_path):
    def sales(start, most, seed):
        random = np.random.default_rng(seed)
        days, x = (
            np.datetime64(start) + random.integers(0, 28, 1_000),
            random.uniform(0, most, 1_000),
        )
        return pa.table({"day": days, "x": x, "y": x + random.normal(0, 0.1, 1_000)})

    first = support.train(sales("2024-06-01", 1, 0))
    updated = support.train(
        sales("2024-12-01", 3, 1), init_model=support.save(first, tmp_path), epochs=30
    )
    parts = [own.graph.card.schema.columns[0].parts for own in (first, updated)]
    assert set(parts[1]) - set(parts[0]) == {"month"}
    new = sales("2024-12-01", 3, 2)
    assert abs(support.predictor_of(updated).predict(new) - new["y"].to_numpy()).mean() < 0.2


def test_one_new_period_updates_a_model_of_many_networks_that_was_split_by_period(tmp_path):
    def months(which):
        table = support.orders("regression", 100 * len(which))
        return table.append_column("month", [np.repeat(which, 100)])

    small = {"d_model": 16, "d_hidden": 16, "epochs": 0.5, "members": 17}
    support.save(support.train(months([1, 2, 3]), split_time="month", **small), tmp_path)
    card = support.train(months([4]), init_model=tmp_path, epochs=0.5).graph.card
    assert (card.architecture.n_members, card.provenance.split_time) == (17, "month")


def test_an_estimator_continues_itself_and_its_pickle_does_not_grow(monkeypatch):
    monkeypatch.setattr("xf_trainer._training.render", lambda *_: "")
    x = np.random.default_rng(0).normal(size=(800, 2))
    y, sizes = x @ [2, 1], []
    model = ExcelFormerRegressor("fast", epochs=10, threads=1).fit(x[:200], y[:200])
    for start in (200, 400, 600):
        model.set_params(init_model=model).fit(x[start : start + 200], y[start : start + 200])
        sizes.append(len(pickle.dumps(model)))
    assert "init_model=" in repr(model)
    assert sizes[-1] < 1.05 * sizes[0]
    assert pickle.loads(pickle.dumps(model)).score(x, y) > 0.9


def test_a_new_level_and_a_shift_are_learned_in_place(copy_of, tmp_path):
    def later(seed):
        table = support.orders("regression", 1_500, seed)
        is_new = np.arange(len(table)) % 4 == 0
        table = support.with_column(table, "size", np.where(is_new, "XXS", table["size"]))
        return support.with_column(table, "y", table["y"].to_numpy() + 10 + 20 * is_new)

    model, new = copy_of("regression"), later(2)
    pyarrow.csv.write_csv(later(1), tmp_path / "later.csv")
    stale = Predictor.load(model).predict(new)
    options = ("--target", "y", "--from", model, "--out", model, "--overwrite", "--threads", 1)
    assert "1 new" in support.succeed("xf-train", tmp_path / "later.csv", *options).stderr
    errors = Predictor.load(model).predict(new) - new["y"].to_numpy()
    assert abs(errors[::4].mean()) < 4
    assert abs(errors).mean() < 0.4 * abs(stale - new["y"].to_numpy()).mean()


@pytest.mark.parametrize(
    "change",
    [
        {"loss": "huber"},
        {"drop": ["city"]},
        {"d_model": 64},
        {"increasing": ["age"]},
        {"text": ["city"]},
    ],
)
def test_an_option_that_would_change_the_model_is_refused(models, change):
    with pytest.raises(InputError, match=f"{next(iter(change))}.? would change"):
        support.load(support.orders("regression"), init_model=models("regression"), **change)


def test_an_estimator_continues_another_on_rows_that_lack_a_class():
    frame = support.orders("multiclass").to_pandas()
    y, quick = frame.pop("y"), {"preset": "fast", "epochs": 3}
    first = ExcelFormerClassifier(**quick, split_time="placed").fit(frame, y)
    second = clone(ExcelFormerClassifier(**quick, init_model=first)).fit(
        frame[y != "mid"], y[y != "mid"]
    )
    assert second._predictor._bundle.graph.card.training["split_time"] == "placed"
    assert second.classes_.tolist() == ["high", "low", "mid"]
    assert second.score(frame[y != "mid"], y[y != "mid"]) > 0.9


def test_a_threshold_does_not_pass_to_the_other_class(tmp_path):
    table = support.orders()
    support.save(support.train(table, threshold=0.2, epochs=1), tmp_path)
    with pytest.raises(InputError, match='threshold is for "yes"'):
        support.load(table, init_model=tmp_path, positive="no")
    target = support.load(
        table, init_model=tmp_path, positive="no", threshold=0.8
    ).dataset.schema.task
    assert (target.positive, target.threshold) == (0, 0.8)


def test_a_zone_can_be_given_after_the_fit_or_stored_by_an_update():
    times = np.datetime64("2024-01-01", "s") + np.arange(300) * 7 * 3_600
    naive, y = pa.table({"at": times}), np.arange(300) * 7 % 24 * 1.5
    zoned = pa.table({"at": pa.array(times - 9 * 3_600, pa.timestamp("s", "UTC"))})
    model = ExcelFormerRegressor("fast", epochs=2).fit(naive, y)
    with pytest.raises(InputError, match="time_zone"):
        model.predict(zoned)
    expected = model.predict(naive)
    np.testing.assert_array_equal(model.set_params(time_zone="Asia/Tokyo").predict(zoned), expected)
    model.set_params(init_model=model).fit(zoned, y).set_params(time_zone=None)
    np.testing.assert_array_equal(model.predict(zoned), model.predict(naive))


@pytest.mark.parametrize("as_vector", [False, True])
def test_the_rows_of_a_new_region_do_not_erase_the_old_one(tmp_path, as_vector):
    def city(centre, seed):
        steps = np.random.default_rng(seed).normal(size=(600, 2))
        places = centre + steps / 20
        columns = {"at": places.tolist()} if as_vector else {"n": places[:, 0], "e": places[:, 1]}
        return pa.table(columns | {"y": np.sin(2 * steps[:, 0]) + steps[:, 1] / 2})

    centres = (59.9, 10.7), (63.4, 10.4)
    support.save(support.train(city(centres[0], 0), epochs=30), tmp_path)
    updated = support.train(city(centres[1], 1), init_model=tmp_path, epochs=20)
    for rows in (city(centre, 2) for centre in centres):
        assert r2_score(rows["y"], support.predictor_of(updated).predict(rows)) > 0.9


def regions(n_rows, seed, only=None, factor=1):
    """Amounts whose noise grows with their region's size."""
    random = np.random.default_rng(seed)
    region = random.integers(0, 4, n_rows) if only is None else np.full(n_rows, only)
    x = random.normal(size=n_rows)
    y = (
        factor
        * np.array([10, 15, 20, 80])[region]
        * np.exp(x / 3)
        * random.gamma(16, 1 / 16, n_rows)
    )
    return pa.table({"region": [f"r{i}" for i in region], "x": x, "y": y})


def test_a_noisier_segment_is_not_taken_for_a_changed_target(tmp_path, caplog):
    support.save(support.train(regions(3_000, 0), epochs=10), tmp_path)
    updated, small = (
        support.train(regions(600, 1, only=3), init_model=tmp_path),
        regions(2_000, 2, 0),
    )
    found = support.predictor_of(updated).predict(small)
    assert r2_score(small["y"], found) > 0.45
    assert "target has changed" not in caplog.text
    support.train(regions(600, 1, factor=2), init_model=tmp_path, epochs=1)
    assert "target has changed. So the 3,000 earlier rows count as only" in caplog.text


def test_rows_that_were_picked_by_their_label_do_not_replace_the_model(tmp_path):
    def cases(n_rows, seed):
        random = np.random.default_rng(seed)
        x = random.normal(size=n_rows)
        return pa.table({"x": x, "y": x / 2 + random.logistic(size=n_rows) > 2})

    support.save(support.train(cases(3_000, 0)), tmp_path)
    new = cases(700, 1)
    updated = support.train(new.filter(new["y"]), init_model=tmp_path)
    assert 0.12 < support.predictor_of(updated).predict_proba(new)[:, 1].mean() < 0.22
