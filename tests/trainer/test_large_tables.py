"""Tables that are trained on from disk, with the limits lowered so that they can be small."""

import errno
import json
import os
import shutil
import sqlite3
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics

from tests import support
from tests.trainer.large import LIMITS, N_ROWS, N_SAMPLED, sales
from xf_runtime import InputError, Predictor
from xf_runtime._format import Card
from xf_runtime._tables import Batch, Source
from xf_trainer import ExcelFormerRegressor
from xf_trainer._dataset import LevelTables, Splitter
from xf_trainer._features.crossing import CrossLevels
from xf_trainer._fitting.loop import Run
from xf_trainer._reading import SpillPlan, counting
from xf_trainer._reading.sampling import Sampler


@pytest.fixture(autouse=True)
def _lowered_limits(monkeypatch):
    for name, value in LIMITS.items():
        monkeypatch.setattr(name, value)
    monkeypatch.setattr("xf_trainer._training.render", lambda *_: "")


def error_of(trained, table):
    predictions = support.predictor_of(trained).predict(table)
    return metrics.root_mean_squared_error(table["y"], predictions)


def spilled(table, **options):
    """The sample, its split, and the rows of the spill that are trained on and held out."""
    read = support.load(table, **options)
    dataset, split = read.dataset, Splitter(read.dataset, 0).hold_out()
    plan = SpillPlan.of(read.whole.remainder, dataset, split[1])
    spill = plan.write(read.whole.read, None)
    halves = [
        [spill.read(block, slice(half, half + 1)) for block in range(len(spill.sizes))]
        for half in (0, 1)
    ]
    return SimpleNamespace(dataset=dataset, split=split, spill=spill, halves=halves)


def joined(blocks, field):
    return np.concatenate([field(dataset) for dataset, _ in blocks])


def train_files(folder, tables, *options):
    (folder / "data").mkdir(parents=True)
    for i, table in enumerate(tables):
        pq.write_table(table, folder / "data" / f"{i:02}.parquet")
    (folder / "quick.toml").write_text("epochs = 2")
    usual = "--target", "y", "--preset", "fast", "--config", folder / "quick.toml", "--threads", 1
    return support.invoke("xf-train", folder / "data", *usual, "--out", folder / "model", *options)


@settings(max_examples=20)
@given(st.lists(st.integers(0, 3_000), max_size=8), st.integers(50, 900))
def test_the_sample_is_the_same_however_the_rows_are_cut_and_its_weights_restore_the_classes(
    cuts, size
):
    y = (np.arange(3_000) % 500 == 7) + 2 * (np.arange(3_000) >= 2_997)
    table = pa.table({"row": np.arange(3_000), "y": y})

    def sample(ends):
        sampler, source = Sampler(size, ["y"], None), Source("t")
        for start, end in zip([0, *ends], [*ends, 3_000], strict=True):
            sampler.add(Batch(table[start:end], source, start), np.arange(start, end))
        return sampler.result()

    (batch,), numbers, weights = sample(sorted(cuts))
    assert batch.table["row"].to_pylist() == numbers.tolist() == sample([])[1].tolist()
    assert size <= len(numbers) <= size + 10
    np.testing.assert_allclose(np.bincount(y[numbers], weights), np.bincount(y))
    assert f"row {numbers[3] + 1}," in batch.place(3, "y")


@pytest.mark.parametrize("order", ["day", "y"])
def test_a_sorted_table_is_learned_from_all_its_rows(order, monkeypatch):
    table, new = sales().sort_by(order), sales(2_000, seed=1)
    trained = support.train(table, epochs=8)
    assert trained.graph.card.training["rows"] == pytest.approx(N_ROWS - N_SAMPLED / 5, abs=5)
    monkeypatch.setattr("xf_trainer._reading.survey.MOST_CELLS", 2**25)
    assert error_of(trained, new) < min(1.15 * error_of(support.train(table, epochs=8), new), 0.35)
    assert trained.graph.card.training["metrics"]["rmse"] == pytest.approx(
        error_of(trained, new), rel=0.2
    )


def test_every_row_is_spilled_once_and_the_held_out_ones_apart():
    table = sales()
    found = spilled(table)
    learned, held = (joined(half, lambda dataset: dataset.y[:, 0]) for half in found.halves)
    np.testing.assert_array_equal(np.sort([*learned, *held]), np.sort(table["y"]))
    np.testing.assert_array_equal(np.sort(held), np.sort(found.dataset.y[found.split[1], 0]))
    assert len(found.spill.sizes) > 4


def test_no_statistic_has_seen_its_rows_label():
    found = spilled(sales())
    tables = LevelTables.of_spill(found.spill, found.dataset.y_scale, with_held=False)
    codes = joined(found.halves[0], lambda dataset: dataset.rows.codes[:, 0])
    y = joined(found.halves[0], lambda dataset: dataset.y[:, 0] / dataset.y_scale)
    folds = np.concatenate([folds for _, folds in found.halves[0]])
    for fold, code in ((0, 2), (3, 50), (-1, 7)):
        others = y[(folds != fold) & (codes == code)]
        expected = (others - y[folds != fold].mean()).sum() / (len(others) + 2)
        assert tables.values[fold, code] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    "options", [{"split_time": "day"}, {"split_group": "shop", "categorical": ["shop"]}]
)
def test_a_split_holds_for_the_rows_outside_the_sample(options):
    found, by_time = spilled(sales(), **options), "split_time" in options

    def key(dataset):
        return dataset.schema.inputs_of(["day" if by_time else "shop"], dataset.rows)[0]

    learned, held = joined(found.halves[0], key), key(found.dataset)[found.split[1]]
    assert learned.max() < held.min() if by_time else not set(learned) & set(held)
    folds = np.concatenate([folds for _, folds in found.halves[0]])
    assert len(set(zip(learned, folds, strict=True))) == len(set(learned))
    card = support.train(sales(), epochs=1, **options).graph.card
    assert card.training["rows"] == N_ROWS  # after the refit


def test_a_class_and_a_level_of_the_last_file_alone_are_learned(tmp_path):
    table = sales()
    table = support.with_column(table, "y", np.where(table["x"].to_numpy() > 0, "high", "low"))
    last = table[:12].to_pydict() | {"y": ["odd"] * 12, "shop": ["new"] * 8 + ["rare"] * 4}
    assert train_files(tmp_path, [table, pa.table(last)]).exit_code == 0
    schema = Predictor.load(tmp_path / "model")._schema
    assert schema.task.classes == ("high", "low", "odd")
    assert set(schema.categorical[0].levels) == {"new", *table["shop"].to_pylist()}


def test_the_model_is_the_same_from_any_files_or_from_a_query(tmp_path):
    table = sales()
    train_files(tmp_path / "one", [table])
    train_files(tmp_path / "many", [table[:10], table[10:7_000], table[7_000:]])
    with sqlite3.connect(database := tmp_path / "sales.db") as connection:
        table.to_pandas().to_sql("sales", connection, index=False)
    connection.close()
    options = "--preset", "fast", "--config", tmp_path / "one" / "quick.toml", "--threads", 1
    source = f"sqlite:///{database}", "--query", "SELECT * FROM sales", "--target", "y"
    support.succeed("xf-train", *source, *options, "--out", tmp_path / "query" / "model")
    weights = [path.read_bytes() for path in tmp_path.glob("*/model/weights.safetensors")]
    assert weights == weights[:1] * 3


def test_weights_exposures_and_class_weights_reach_every_row():
    random = np.random.default_rng(0)
    x, years, weight = (
        random.normal(size=N_ROWS),
        random.uniform(0.1, 3, N_ROWS),
        np.arange(N_ROWS) % 3,
    )
    table = pa.table({"x": x, "years": years, "w": weight, "y": random.poisson(years * weight**2)})
    trained = support.train(table, weight="w", loss="poisson", exposure="years", epochs=4)
    rates = support.predictor_of(trained).predict({"x": x[:99], "years": np.ones(99)})
    assert rates.mean() == pytest.approx((1 * 1 + 2 * 4) / 3, rel=0.1)
    found = spilled(pa.table({"x": x, "y": x > 1.3}), class_weight="balanced")
    y, weights = (
        joined(found.halves[0], lambda d: d.y[:, 0]),
        joined(found.halves[0], lambda d: d.weights),
    )
    assert np.average(y, weights=weights) == pytest.approx(0.5, abs=0.02)


def test_queries_stay_whole_in_the_sample_and_in_the_blocks():
    x = np.random.default_rng(0).normal(size=N_ROWS)
    table = pa.table({"x": x, "query": np.arange(N_ROWS) % 1_000, "y": np.digitize(x, [0, 1])})
    found = spilled(table, rank_within="query")
    for dataset in (found.dataset, *(d for half in found.halves for d, _ in half if len(d))):
        assert set(np.unique(dataset.y[:, 1], return_counts=True)[1]) == {12}
    trained = support.train(table, rank_within="query", epochs=2)
    assert trained.graph.card.training["metrics"]["ndcg@10"] > 0.99


def test_an_update_weighs_all_the_new_rows_against_the_old(tmp_path):
    def rows(sides, value):
        x, noise = np.random.default_rng(value).normal(size=(2, N_ROWS))
        return pa.table({"x": x, "side": np.resize(sides, N_ROWS), "y": x + value + noise})

    earlier = support.save(support.train(rows(["old", "older"], 0), epochs=3), tmp_path)
    updated = support.train(rows(["new"], 2), init_model=earlier, epochs=6)
    found = support.predictor_of(updated).predict({"x": [0, 0], "side": ["old", "new"]})
    np.testing.assert_allclose(found, [0, 2], atol=0.5)
    assert updated.graph.card.provenance.n_rows == pytest.approx(2 * N_ROWS, rel=0.05)


@pytest.mark.parametrize(
    "options",
    [
        {"distill": True, "split_time": "day"},
        {"quantiles": [0.1, 0.9], "trend": ["day"], "increasing": ["day"]},
        {"teacher_column": ["guess"], "members": 2, "threads": 2},
        {"targets": ["y", "guess"], "attention_dropout": 0.1},
        {"preset": "best", "members": 2, "text": ["note"]},
    ],
    ids=lambda options: next(iter(options)),
)
def test_it_goes_with_other_options(options):
    table = support.with_extras(sales())
    table = table.append_column("guess", [table["y"].to_numpy().round()])
    unused = [name for name in ("guess", "note") if name not in str(options)]
    trained = support.train(table, drop=unused, **{"epochs": 2} | options)
    predictions = support.predictor_of(trained).predict(table).reshape(N_ROWS, -1)[:, 0]
    assert metrics.r2_score(table["y"], predictions) > 0.6


def test_an_interrupted_fit_resumes_in_the_middle_of_a_block(tmp_path, monkeypatch):
    table, end_step = sales(), Run.end_step
    x, y = table.drop_columns("y"), table["y"]

    def interrupt(run):
        end_step(run)
        if run.history.step == 57:
            raise KeyboardInterrupt

    model = ExcelFormerRegressor("fast", epochs=2, threads=1, resume=tmp_path)
    expected = model.fit(x, y).predict(x)
    monkeypatch.setattr("xf_trainer._fitting.loop._SECONDS_BETWEEN_SNAPSHOTS", 0)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Run, "end_step", interrupt) or model.fit(x, y)
    assert {path.suffix for path in tmp_path.glob("*/*")} == {".state", ".json"}
    with pytest.raises(InputError, match="differs in its data"):  # in a row outside the sample
        model.fit(x, np.append(y[:-1], 0))
    np.testing.assert_array_equal(model.fit(x, y).predict(x), expected)


def test_a_bad_cell_outside_the_sample_is_named_by_its_row():
    cells = list(map(str, sales()["x"].to_pylist()))
    cells[11_111] = "many"
    with pytest.raises(InputError, match='row 11112, column "x"'):
        support.train(support.with_column(sales(), "x", cells))


def test_a_row_number_is_still_noticed():
    table = sales().append_column("n", [np.arange(N_ROWS)])
    assert "n" not in support.load(table).dataset.schema.names


def test_no_one_else_can_open_the_spill():
    status = os.fstat(spilled_file := (found := spilled(sales())).spill.file.fileno())
    assert (status.st_nlink, status.st_mode & 0o077) == (0, 0)
    del found
    with pytest.raises(OSError, match=os.strerror(errno.EBADF)):
        os.fstat(spilled_file)


def test_too_little_room_leaves_the_earlier_model(tmp_path, monkeypatch):
    train_files(tmp_path, [sales()])
    before = json.loads((tmp_path / "model" / "model.json").read_text())
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1_000))
    shutil.rmtree(tmp_path / "data")
    result = train_files(tmp_path, [sales(seed=1)], "--overwrite")
    assert (result.exit_code, "GB are free" in result.stderr) == (1, True)
    assert json.loads((tmp_path / "model" / "model.json").read_text()) == before


def test_settings_that_need_memory_are_refused():
    with pytest.raises(InputError, match="folds need them in memory"):
        support.train(sales(), folds=3)


@pytest.mark.usefixtures("steady_clock")
def test_a_hurried_run_of_many_steps_does_not_spend_its_time_on_validation():
    trained = support.train(sales(), epochs=10_000, time_limit=4, patience=1)
    (history,) = trained.findings.histories
    assert len(history.epochs) <= 30 + history.step / 400


def test_a_short_time_limit_trains_on_a_fair_share_of_the_rows(monkeypatch, caplog):
    monkeypatch.setattr("xf_trainer._stages.setup.Setup.core_seconds", 50)
    monkeypatch.setattr("xf_trainer._stages.split.estimated_seconds", lambda *_: 100)
    trained = support.train(sales().sort_by("y"), epochs=8)
    assert "a random 50% of the rows" in caplog.text
    assert trained.graph.card.training["rows"] == pytest.approx(N_ROWS / 2 - 300, rel=0.05)
    assert error_of(trained, sales(2_000, seed=1)) < 0.45


@pytest.mark.parametrize("most_cells", [1, 2**25], ids=["from disk", "in memory"])
def test_the_mean_of_rare_amounts_is_that_of_all_the_rows(most_cells, monkeypatch):
    monkeypatch.setattr("xf_trainer._reading.survey.MOST_CELLS", most_cells)
    for name in ("_MAX_ROWS_FOR_A_BIAS", "_MAX_SPILLED"):
        monkeypatch.setattr(f"xf_trainer._fitting.ensemble.{name}", 3_000)
    random = np.random.default_rng(0)
    amounts = (random.random(N_ROWS) < 0.01) * random.lognormal(7, 1, N_ROWS)
    table = support.with_column(sales(), "y", amounts).drop_columns("shop")
    predictions = support.predictor_of(support.train(table, epochs=1)).predict(table)
    assert predictions.mean() == pytest.approx(amounts.mean(), rel=0.06)


def test_rare_large_claims_train_and_add_up_to_the_tables_total():
    random, table = np.random.default_rng(0), sales()
    costs = (random.random(N_ROWS) < 0.005) * random.lognormal(7, 1.5, N_ROWS)
    table = support.with_column(table, "y", costs).append_column(
        "years", [np.ones(N_ROWS) + costs % 1]
    )
    trained = support.train(table, loss="tweedie", exposure="years", split_time="day", epochs=1)
    assert support.predictor_of(trained).predict(table).sum() == pytest.approx(
        costs.sum(), rel=0.05
    )


@pytest.mark.parametrize("seed", range(3, 6))
def test_a_rare_label_among_several_adds_up_to_the_tables_count(seed, monkeypatch):
    monkeypatch.setattr("xf_trainer._fitting.ensemble._MAX_SPILLED", 3_000)
    random, table = np.random.default_rng(seed), sales(seed=seed)
    bought = random.random(N_ROWS) < 0.004 * np.exp(table["x"].to_numpy())
    table = table.append_column("bought", pa.array(bought, mask=random.random(N_ROWS) < 0.1))
    trained = support.train(table, targets=["y", "bought"], drop=["shop"], epochs=2)
    labelled = table.drop_null()
    expected = support.predictor_of(trained).predict_proba(labelled).sum()
    assert expected == pytest.approx(labelled["bought"].to_numpy().sum(), rel=0.07)


def test_a_value_that_is_rare_in_one_of_several_targets_is_not_missed():
    rows = np.arange(N_ROWS)
    rare = {"flag": rows % 4_000 == 11, "count": rows % 2 + (rows == 77)}
    table = pa.table(sales().drop_columns("y").to_pydict() | rare)
    dataset = support.load(table, targets=list(rare)).dataset
    assert [len(part.classes) for part in dataset.schema.task.parts] == [2, 0]
    totals = dataset.represented * dataset.weights @ dataset.y
    np.testing.assert_allclose(totals, [3, N_ROWS / 2], rtol=0.1)


@pytest.mark.parametrize("gap", [None, "", "NA"])
def test_a_category_that_is_empty_in_the_first_files_keeps_its_levels(gap, tmp_path):
    early = support.with_column(sales(50, seed=1), "shop", [gap] * 50)
    assert train_files(tmp_path, [early, early, sales()]).exit_code == 0
    assert len(Card.read(tmp_path / "model").schema.categorical[0].levels) == 400


@pytest.mark.parametrize("weights", [(1.0, 0.0), ("1", "0.00")])
def test_the_levels_of_rows_of_no_weight_are_not_stored(weights):
    table = sales()
    is_left_out = np.char.endswith(table["shop"].to_numpy().astype(str), "7")
    table = table.append_column("w", [np.array(weights)[is_left_out.astype(int)]])
    levels = support.load(table, weight="w").dataset.schema.categorical[0].levels
    assert set(levels) == set(table["shop"].filter(~is_left_out).to_pylist())


@pytest.mark.parametrize("n_copies", [2, 12])
def test_no_copy_of_a_held_out_row_is_trained_on(n_copies):
    table = pa.concat_tables([sales(N_ROWS // n_copies)] * n_copies)
    found = spilled(table)
    learned, held = (joined(half, lambda dataset: dataset.y[:, 0]) for half in found.halves)
    assert set(found.dataset.y[found.split[1], 0]) == set(held)
    assert not set(learned) & set(held)


def test_a_vectors_estimate_has_not_seen_the_label_of_a_row_in_the_sample():
    table = sales(4_000)
    noise = np.random.default_rng(0).normal(size=(len(table), 300)).astype(np.float32)
    found = spilled(table.append_column("embedding", [list(noise)]))
    blocks, last = (
        found.halves[0] + found.halves[1],
        found.dataset.schema.spans["embedding"].stop - 1,
    )
    y = joined(blocks, lambda dataset: dataset.y[:, 0])
    estimates = joined(blocks, lambda dataset: dataset.rows.numbers[:, last])
    is_sampled = np.isin(y, found.dataset.y)
    assert is_sampled.sum() >= N_SAMPLED
    assert np.corrcoef(y[is_sampled], estimates[is_sampled])[0, 1] < 0.1


def numbered_shops(n_rows=N_ROWS, seed=0):
    table = sales(n_rows, seed)
    return support.with_column(table, "shop", [int(s[1:]) for s in table["shop"].to_pylist()])


def test_codes_that_gain_letters_in_a_later_file_are_all_counted(tmp_path):
    early = numbered_shops(2_000, seed=1)
    early = support.with_column(early, "shop", [str(s % 20) for s in early["shop"].to_pylist()])
    assert train_files(tmp_path, [early, sales()]).exit_code == 0
    assert len(Card.read(tmp_path / "model").schema.categorical[0].levels) == 420


def test_an_update_counts_the_new_levels_of_a_category_of_numbers(tmp_path):
    support.save(support.train(numbered_shops(100), categorical=["shop"], epochs=1), tmp_path)
    dataset = support.load(numbered_shops(), init_model=tmp_path).dataset
    assert len(dataset.schema.categorical[0].levels) == 400


def test_a_cross_has_the_keys_that_are_common_in_all_the_rows():
    table = support.prepared(support.read(numbered_shops()), CrossLevels)
    (cross,) = table.dataset.schema.generated
    assert (cross.columns, cross.keys) == (("shop",), tuple(range(400)))
    hurried = support.prepared(support.read(numbered_shops(), time_limit=0.1), CrossLevels)
    assert len(hurried.dataset.schema.generated[0].keys) < 200


@settings(max_examples=20)
@given(st.lists(st.integers(0, 2_000), max_size=8), st.integers(10, 300))
def test_keys_are_counted_alike_however_they_are_cut_and_never_too_often(cuts, room):
    keys = np.random.default_rng(0).zipf(1.5, 2_000).clip(max=200)

    def count(pieces):
        counter = counting.KeyCounts()
        for piece in pieces:
            counter.add(piece)
        return counter.totals()

    with mock.patch.object(counting, "_MOST_KEYS", room):
        found, counts = count(np.split(keys, sorted(cuts)))
        np.testing.assert_array_equal((found, counts), count([keys]))
    expected = np.bincount(keys)[found]
    assert (counts <= expected).all()
    assert counts.max() == expected.max()
    assert room < len(set(keys)) or counts.sum() == len(keys)


def test_a_far_value_of_a_trend_outside_the_sample_is_refused():
    table = support.with_column(sales(), "day", np.append(sales()["day"][:-1], 10**9))
    with pytest.raises(InputError, match=f'row {N_ROWS}, column "day"'):
        support.train(table, trend=["day"])


def test_rows_with_no_target_take_no_place_in_the_sample():
    table = sales()
    table = support.with_column(
        table, "y", pa.array(table["y"].to_numpy(), mask=np.arange(N_ROWS) % 4 > 0)
    )
    dataset = support.load(table).dataset
    assert len(dataset) >= N_SAMPLED
    assert len(dataset) * dataset.represented == pytest.approx(N_ROWS / 4)
