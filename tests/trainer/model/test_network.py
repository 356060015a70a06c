import numpy as np
import pyarrow as pa
import pytest
import safetensors.numpy
import torch

from tests import reference, support
from tests.kernel.members import random_case
from xf_trainer._model.layers import DiaM, Layer, dropout
from xf_trainer._model.mixup import hidden_mix, swap_mix
from xf_trainer._settings.settings import Recipe

LIVELY = {"attenuation": 1.0, "epochs": 2}  # so that every weight bears on the result
SMALL_PAPER = {"preset": "paper", "d_model": 32, "n_heads": 4}


def generator(seed=0):
    return torch.Generator().manual_seed(seed)


def assert_probes_match_reference(trained):
    """The probes' outputs are torch's."""
    card = trained.graph.card
    rows, tensors = card.probes.rows[::3], safetensors.numpy.load(trained.weights)
    expected = reference.predict(card.to_json(), tensors, rows.numbers, rows.codes)
    assert expected.std(axis=0).min() > 1e-3 * card.task.scale
    np.testing.assert_allclose(card.probes.outputs[::3], expected, atol=2e-5 * card.task.scale)


@pytest.mark.parametrize("task", support.TASKS)
@pytest.mark.parametrize(
    "settings",
    [
        {"members": 2, "n_layers": 2, "n_blocks": 2},
        {"n_leading": 0, "d_hidden": 40},
        {"n_leading": 99, "n_blocks": 0},
        SMALL_PAPER,
        SMALL_PAPER | {"n_leading": 3},
    ],
    ids=["ours", "none lead", "all lead", "paper", "paper, with three leading"],
)
def test_torch_follows_the_equations(task, settings):
    assert_probes_match_reference(support.train(support.orders(task, 200), **LIVELY, **settings))


@pytest.mark.parametrize("settings", [{}, {"mix": "swap", "folds": 2}, SMALL_PAPER])
def test_profiles_are_folded_into_the_stored_vectors(settings):
    assert_probes_match_reference(support.train(support.shops(4, 300), **LIVELY, **settings))


def test_attention_for_wide_tables_follows_them_too():
    columns = np.random.default_rng(0).normal(size=(70, 60))
    table = pa.table({f"x{i}": x for i, x in enumerate(columns)} | {"y": columns[0]})
    assert_probes_match_reference(support.train(table, **LIVELY, max_features=70, n_leading=70))


@pytest.mark.parametrize("f", [6, 70])
@pytest.mark.parametrize("mask", [True, False])
def test_a_token_is_exactly_unaffected_by_less_important_ones(f, mask):
    layer = Layer(f, Recipe(attenuation=1.0, mask=mask), generator())
    z = torch.randn(f, 5, 32, generator=generator(1))
    changed = torch.cat([z[:3], 100 * torch.randn(f - 3, 5, 32, generator=generator(2))])
    assert torch.equal(layer(z)[:3], layer(changed)[:3]) == mask


def test_a_token_is_affected_by_more_important_ones():
    layer = Layer(4, Recipe(attenuation=1.0), generator())
    z = torch.randn(4, 5, 32, generator=generator(1))
    changed = torch.cat([-z[:1], z[1:]])
    assert (layer(z)[1:] - layer(changed)[1:]).abs().amax(-1).min() > 0.01


def test_a_callers_autocast_reaches_the_layers():
    case, types = random_case(0), []
    case.network.layers[0].aium.register_forward_hook(lambda *call: types.append(call[-1].dtype))
    with torch.autocast("cpu", torch.bfloat16):
        case.network(case.inputs)
    assert types == [torch.bfloat16]


def test_attenuation_scales_hes_variance():
    diam = DiaM(4, Recipe(d_model=256), generator())
    for linear in (diam.query, diam.key, diam.value):
        assert linear.weight.var().item() == pytest.approx(1e-4 * 2 / 256, rel=0.03)


def test_an_attenuated_layer_starts_near_the_identity():
    z = torch.randn(8, 50, 32, generator=generator(1))
    assert (Layer(8, Recipe(), generator())(z) - z).std() < 0.02


def test_dropout_keeps_the_mean_and_is_off_without_a_generator():
    ones = torch.ones(100_000)
    dropped = dropout(ones, 0.3, generator())
    assert (dropped == 0).float().mean().item() == pytest.approx(0.3, abs=0.01)
    assert dropped.mean().item() == pytest.approx(1, abs=0.01)
    assert dropout(ones, 0.3, None) is ones


def marked_rows(f=5, n_rows=400, d=32):
    """Each cell holds its row's number, and each label is one-hot by row."""
    rows = torch.arange(n_rows).float()
    return rows[None, :, None].expand(f, -1, d), torch.eye(n_rows), torch.full((n_rows,), 0.7)


def mixed_losses(mix, y):
    """Of a loss that is each of the labels' columns in turn."""
    ones = torch.ones(len(y))
    return torch.stack([mix.losses(lambda _, t: t, ones, ones, column, ones) for column in y.T], 1)


def test_hidden_mix_takes_the_same_dimensions_of_every_feature():
    z, y, shares = marked_rows()
    mix = hidden_mix(shares, torch.ones(len(z)), z.shape[2], generator())
    mixed, labels = mix.tokens(z), mixed_losses(mix, y)
    is_own = mixed == z
    assert (is_own | (mixed == z.roll(1, 1))).all()
    assert (is_own == is_own[:1]).all()
    assert is_own.float().mean().item() == pytest.approx(0.7, abs=0.02)
    torch.testing.assert_close(labels.diagonal(), is_own[0].float().mean(1))
    torch.testing.assert_close(labels.diagonal(-1), 1 - labels.diagonal()[1:])


@pytest.mark.parametrize(
    ("information", "worth"), [([5.0, 3, 2, 0, 0], [0.5, 0.3, 0.2, 0, 0]), ([0.0] * 5, [0.2] * 5)]
)
def test_swap_mix_takes_whole_features_and_weighs_them_by_information(information, worth):
    z, y, shares = marked_rows()
    mix = swap_mix(shares, torch.tensor(information), z.shape[2], generator())
    mixed, labels = mix.tokens(z), mixed_losses(mix, y)
    is_own = mixed == z
    assert (is_own == is_own[:, :, :1]).all()
    assert is_own.float().mean().item() == pytest.approx(0.7, abs=0.03)
    torch.testing.assert_close(labels.diagonal(), torch.tensor(worth) @ is_own[:, :, 0].float())
    torch.testing.assert_close(labels.sum(1), torch.ones(len(y)))
