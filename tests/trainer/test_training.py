import numpy as np
import pyarrow as pa
import pytest
import torch
from sklearn import metrics

from tests import support
from xf_runtime import InputError
from xf_runtime._tasks.classes import Classes
from xf_trainer._dataset.splitter import Splitter
from xf_trainer._fitting.optimisers import Muon
from xf_trainer._losses.cross_entropy import BinaryCrossEntropy, CrossEntropy
from xf_trainer._settings import presets as _presets
from xf_trainer._settings.presets import Shape, choose_recipe
from xf_trainer._settings.settings import Settings


@pytest.mark.parametrize("mix", ["hidden", "swap", "none"])
@pytest.mark.parametrize(
    ("task", "least"), [("binary", 0.85), ("multiclass", 0.75), ("regression", 0.85)]
)
def test_it_learns(task, least, mix):
    predictor = support.predictor_of(support.train(support.orders(task), mix=mix))
    new = support.orders(task, seed=1)
    score = metrics.r2_score if task == "regression" else metrics.accuracy_score
    assert score(new["y"].to_numpy(), predictor.predict(new)) > least


@pytest.mark.parametrize("task", support.TASKS)
def test_the_reported_metrics_are_the_saved_models(task):
    validation = support.orders(task, 300, seed=1)
    trained = support.train(support.orders(task), validation, members=2)
    truth, predictor = validation["y"].to_numpy(), support.predictor_of(trained)
    outputs = support.outputs(predictor, validation)
    if task == "regression":
        expected = {
            "rmse": metrics.root_mean_squared_error(truth, outputs),
            "mae": metrics.mean_absolute_error(truth, outputs),
            "r2": metrics.r2_score(truth, outputs),
        }
    else:
        expected = {
            "accuracy": metrics.accuracy_score(truth, predictor.predict(validation)),
            "log_loss": metrics.log_loss(truth, outputs),
        }
        if task == "binary":
            expected["auc"] = metrics.roc_auc_score(truth, outputs[:, 1])
    assert trained.graph.card.training["metrics"] == pytest.approx(expected, rel=1e-4)


def test_the_refit_learns_what_only_the_held_out_rows_show():
    x = np.linspace(0, 1, 400)
    _, held = Splitter(support.load(pa.table({"x": x, "y": x})).dataset, 0).hold_out()
    is_held = np.isin(np.arange(400), held)
    table = pa.table({"x": x, "y": x + is_held})
    kept, refitted = (support.train(table, refit=refit, epochs=20) for refit in (False, True))
    assert refitted.graph.card.training["metrics"]["rmse"] > 0.8  # measured before the refit
    before, after = (support.predictor_of(t).predict(table).mean() for t in (kept, refitted))
    assert after - before > 0.1


def test_the_same_seed_gives_the_same_model_even_on_several_threads():
    first, again, other = (
        support.train(support.orders(), members=2, threads=2, epochs=2, seed=seed)
        for seed in (1, 1, 2)
    )
    assert first.graph.content == again.graph.content
    assert first.weights != other.weights


@pytest.mark.parametrize(("n_levels", "n_measured"), [(5, 120), (100, 240)])
def test_two_networks_hold_out_different_rows_where_levels_are_rare(n_levels, n_measured):
    random = np.random.default_rng(0)
    levels = np.char.add("level ", random.integers(0, n_levels, 600).astype(str))
    table = pa.table({"c": levels, "x": random.normal(size=600), "y": np.arange(600) % 2})
    facts = support.train(table, members=2, epochs=1).graph.card.training
    assert facts["measured_rows"] == n_measured


def test_training_leaves_torchs_global_state_alone():
    state, n_threads = torch.get_rng_state(), torch.get_num_threads()
    support.train(support.orders(), epochs=1, threads=3)
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.get_num_threads() == n_threads
    assert (torch.tensor(1e-30) * 1e-10).item() > 0


def test_it_stops_early_on_noise_and_out_of_fold_metrics_do_not_leak():
    random = np.random.default_rng(0)
    levels = np.char.add("level ", random.integers(0, 200, 600).astype(str))
    table = pa.table({"c": levels, "x": random.normal(size=600), "y": random.integers(0, 2, 600)})
    trained = support.train(table, preset="fast", folds=3, epochs=20)
    facts = trained.graph.card.training
    assert (facts["measured_on"], facts["measured_rows"]) == ("out of fold", 600)
    assert trained.graph.card.architecture.n_members == 3
    assert facts["metrics"]["auc"] < 0.6
    assert min(history.epochs[-1] for history in trained.findings.histories) < 20


def test_it_learns_from_a_category_with_many_levels():
    random = np.random.default_rng(0)
    levels, effects = random.integers(0, 500, 5_000), random.normal(size=500)
    y = effects[levels] + random.normal(0, 0.3, 5_000)
    table = pa.table({"c": np.char.add("L", levels.astype(str)), "y": y})
    trained = support.train(table, categorical=["c"])
    assert trained.graph.card.training["metrics"]["r2"] > 0.8
    assert abs(support.predictor_of(trained).predict({"c": ["new"]})[0] - y.mean()) < 0.3


def test_weights_count_as_repeated_rows():
    y = np.arange(800) % 2
    table = pa.table({"x": np.random.default_rng(0).normal(size=800), "w": 1 + 3 * y, "y": y})
    predictor = support.predictor_of(support.train(table, weight="w"))
    assert predictor.columns == ["x"]
    assert predictor.predict_proba(table)[:, 1].mean() == pytest.approx(0.8, abs=0.04)


def test_a_target_with_a_large_offset_keeps_its_digits():
    x = np.random.default_rng(0).uniform(size=500)
    table = pa.table({"x": x, "y": 1.7e9 + 10 * x})
    predicted = support.predictor_of(support.train(table, epochs=15)).predict(table)
    assert abs(predicted - table["y"].to_numpy()).mean() < 0.3


def test_the_mixup_fades_only_on_a_clean_target():
    random = np.random.default_rng(0)
    x = random.uniform(size=500)
    clean, noisy = (
        support.train(pa.table({"x": x, "y": x + random.normal(0, noise, 500)})) for noise in (0, 1)
    )
    assert clean.findings.histories[0].strength < 0.001
    assert noisy.findings.histories[0].strength == 1


@pytest.mark.parametrize("preset", ["default", "best"])
@pytest.mark.parametrize(
    "columns",
    [
        {"x": np.linspace(0, 1, 10), "y": [0, 1] * 5},
        {"x": ["a", "b"] * 5 + ["c", "d"], "y": np.linspace(0, 1, 12)},
        {"x": np.linspace(0, 1, 12), "y": ["a"] * 10 + ["b", "c"]},
        {"x": np.linspace(0, 1, 10), "y": list("abcdefghij")},
        {"x": [np.inf, -1e300, 1e-45, 0, None, 3e38] * 2, "y": [0, 1] * 6},
        {"x": [1.0] + [None] * 11, "y": [0.0] * 10 + [1.5, 2.5]},
    ],
)
def test_awkward_tables_train(columns, preset):
    trained = support.train(pa.table(columns), preset=preset, epochs=2)
    assert np.isfinite(support.outputs(support.predictor_of(trained), columns)).all()


@pytest.mark.parametrize("n_classes", [8, 25])
def test_rare_levels_tell_several_classes_apart(n_classes):
    predictor = support.predictor_of(support.train(support.shops(n_classes), categorical=["shop"]))
    new = support.shops(n_classes, seed=1)
    assert metrics.accuracy_score(new["y"].to_numpy(), predictor.predict(new)) > 0.95


@pytest.mark.usefixtures("steady_clock")
def test_a_time_limit_hurries_the_whole_schedule():
    trained = support.train(support.orders(), epochs=50_000, time_limit=2, patience=1.0)
    (history,) = trained.findings.histories
    assert history.done == pytest.approx(1)
    assert 400 < history.step <= 1_000  # of 750,000


def test_a_loss_that_turns_nan_is_an_error(monkeypatch):
    monkeypatch.setattr(BinaryCrossEntropy, "gradients", lambda _, logits, targets: logits * np.nan)
    with pytest.raises(InputError, match="loss turned NaN"):
        support.train(support.orders(), members=2, threads=2)


def test_distilling_saves_a_smaller_network_that_has_learned(monkeypatch, caplog):
    monkeypatch.setitem(_presets._MOST_EPOCHS, "student", 40)
    caplog.set_level("INFO")
    card = support.train(support.orders(), members=2, n_layers=2, distill=True).graph.card
    net = card.architecture
    assert (net.n_members, net.n_leading, net.d_model) == (1, 0, 16)
    assert card.training["metrics"]["auc"] > card.training["teacher"]["metrics"]["auc"] - 0.03
    assert caplog.text.count("rows/s") == 2


def test_the_student_of_best_learns_the_held_out_rows_only_after_it_is_measured(monkeypatch):
    monkeypatch.setitem(_presets._MOST_EPOCHS, "student", 300)
    random = np.random.default_rng(0)
    x, noise = random.normal(size=(2, 400))
    held = Splitter(support.load(pa.table({"x": x, "y": noise})).dataset, 0).hold_out()[1]
    is_held = np.isin(np.arange(400), held)
    table = pa.table({"x": x + 8 * is_held, "y": noise / 10 + np.where(is_held, -2, x)})
    trained = support.train(table, preset="best", distill=True, folds=2, epochs=40)
    facts = trained.graph.card.training
    assert min(facts["metrics"]["rmse"], facts["teacher"]["metrics"]["rmse"]) > 1.5
    assert np.median(support.predictor_of(trained).predict(table)[held]) < 1  # it was over 2


def test_calibration_finds_the_true_temperature():
    random = torch.Generator().manual_seed(0)
    logits = 2 * torch.randn(20_000, 3, generator=random)
    classes = torch.multinomial(logits.softmax(1), 1, generator=random)[:, 0]
    target = Classes("y", ("a", "b", "c"))
    weights, offsets = torch.ones(20_000), torch.zeros(1)
    _, temperature = CrossEntropy(target).calibrate(2.5 * logits, classes, weights, offsets)
    assert temperature.item() == pytest.approx(2.5, rel=0.03)


def test_muon_steps_along_the_gradients_polar_factor():
    weight = torch.zeros(32, 32)
    gradient = torch.randn(32, 32, generator=torch.Generator().manual_seed(0))
    u, _, vt = torch.linalg.svd(gradient)
    Muon([weight], rate=1.0).step([gradient], rate=1.0)
    assert torch.cosine_similarity(-weight.flatten(), (u @ vt).flatten(), 0) > 0.95


@pytest.mark.parametrize("preset", ["fast", "default", "best"])
@pytest.mark.parametrize(
    "shape", [Shape(8, 1), Shape(300, 10), Shape(10**4, 500), Shape(10**7, 50)]
)
def test_presets_suit_the_gpu_kernel_at_any_shape(preset, shape):
    recipe = choose_recipe(Settings(preset=preset), shape)
    assert recipe.d_model in (32, 64)
    assert recipe.d_model == 16 * recipe.n_heads
    assert 1 <= recipe.epochs <= 200


def test_the_paper_preset_is_the_published_configuration():
    recipe = choose_recipe(Settings(preset="paper"), Shape(5_000, 10))
    assert (recipe.n_layers, recipe.d_model, recipe.n_heads) == (3, 256, 32)
    assert (recipe.attention_dropout, recipe.learning_rate, recipe.weight_decay) == (0.3, 1e-4, 0)
    assert (recipe.mix_alpha, recipe.attenuation, recipe.head, recipe.lookup) == (
        0.5,
        1e-4,
        "paper",
        0,
    )


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"preset": "best", "folds": 2},
        {"preset": "paper", "d_model": 16, "n_heads": 2, "n_layers": 1, "learning_rate": 0.01},
        {"distill": True},
    ],
)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_mean_probability_of_a_rare_class_is_its_share(settings, n_classes, monkeypatch):
    monkeypatch.setitem(_presets._MOST_EPOCHS, "student", 8)
    x = np.random.default_rng(0).normal(size=(3, 1_500))
    y = np.where(x[0] + x[2] > 2.4, n_classes - 1, (x[1] > 0) * (n_classes - 2))
    table = pa.table({"a": x[0], "b": x[1], "y": y})
    trained = support.train(
        table, None if "folds" in settings else table[:300], **settings, epochs=3
    )
    shares = support.predictor_of(trained).predict_proba(table).mean(axis=0)
    np.testing.assert_allclose(shares, np.bincount(y) / len(y), rtol=0.03)
