"""The kernel's gradients, against torch's own in float64."""

import copy

import numpy as np
import pyarrow as pa
import pytest
import torch

from tests import support
from xf_runtime import BackendError
from xf_runtime._backends.native import library
from xf_runtime._backends.native.training import LayersPass, TablePass
from xf_trainer._data import Loaded
from xf_trainer._fitting.problem import Problem
from xf_trainer._model.inputs import Inputs
from xf_trainer._model.mixup import MIXUPS
from xf_trainer._settings import Settings
from xf_trainer._settings.settings import Recipe


def random_case(seed):
    """A network with no small weights, and rows with gaps, for a random shape."""
    random, n = np.random.default_rng(seed), 90
    n_numbers, n_categories = [(1, 0), (0, 2), (5, 3), (16, 1), (30, 3), (97, 0), (7, 1)][seed % 7]
    columns = {
        f"x{i}": np.where(random.random(n) < 0.1, np.nan, random.normal(size=n).round(i % 3))
        for i in range(n_numbers)
    }
    columns |= {
        f"c{i}": random.choice(list("abcdefghijklmnopqrstuvwxyz"[: 3 + 20 * i]), n)
        for i in range(n_categories)
    }
    dataset = support.load(pa.table(columns | {"y": random.integers(0, 3, n)})).dataset
    d, n_heads = [(16, 1), (32, 2), (48, 3), (32, 1), (64, 2)][seed % 5]
    recipe = Recipe(
        d_model=d, n_heads=n_heads, n_layers=1 + seed % 3, attenuation=1, order="random"
    )
    rows, information = np.arange(n), random.random(n_numbers + n_categories)
    problem = Problem.of(
        Loaded(dataset, [], Settings(seed=seed)), rows, information, recipe, torch.device("cpu")
    )
    network, examples = problem.start(recipe, rows, seed)
    with torch.no_grad():
        for weight in network.parameters():
            weight += torch.from_numpy(random.normal(0, 0.1, weight.shape))
    return network, examples.inputs[: int(random.choice([1, 2, 13, 37]))]


def logits_and_gradients(network, inputs, mixup):
    random, f, d = torch.Generator().manual_seed(0), len(network.order), network.recipe.d_model
    mix = MIXUPS[mixup](torch.rand(len(inputs), generator=random), torch.ones(f), d, random)
    logits = network(inputs, mix, random, feature_dropout=0.2)
    weights = {name: weight for name, weight in network.named_parameters() if weight.numel()}
    loss = (logits * torch.randn(logits.shape, generator=random)).sum()
    gradients = torch.autograd.grad(loss, list(weights.values()))
    return {"logits": logits.detach()} | dict(zip(weights, gradients, strict=True))


@pytest.mark.parametrize("variant", [variant.name for variant in library.variants()])
@pytest.mark.parametrize("seed", range(14))
def test_every_gradient_is_torchs(seed, variant, monkeypatch):
    monkeypatch.setenv(library.VARIANT_VARIABLE, variant)
    (network, inputs), mixup = random_case(seed), list(MIXUPS)[seed % 2]
    exact = copy.deepcopy(network).double()
    exact.may_use_kernel = False
    wide = Inputs(
        inputs.positions.double(), inputs.codes, inputs.statistics.double(), inputs.profiles
    )
    assert network.uses_kernel
    found = logits_and_gradients(network, inputs, mixup)
    for name, expected in logits_and_gradients(exact, wide, mixup).items():
        tolerance = 1e-4 * float(expected.abs().max()) + 1e-6
        np.testing.assert_allclose(found[name], expected, rtol=0, atol=tolerance, err_msg=name)
    np.testing.assert_allclose(network.predict(inputs), exact.predict(wide), atol=2e-4)


def test_two_passes_may_be_open_at_once():
    network, inputs = random_case(2)
    weight = network.layers[0].diam.key.weight
    (expected,) = torch.autograd.grad(network(inputs).sum(), weight)
    first, _ = network(inputs), network(inputs[:1])
    assert torch.equal(torch.autograd.grad(first.sum(), weight)[0], expected)


@pytest.mark.parametrize(
    ("slot", "d", "n_pools"), [(-1, 16, 2), (3, 16, 2), (0, 24, 2), (0, 16, 1)]
)
def test_a_batch_that_does_not_hold_together_is_refused(slot, d, n_pools):
    def run(slot, d, n_pools):
        given = [np.full((2, 1), slot), *(np.ones((2, size)) for size in (1, d, 1, 1))]
        shapes = (4, d), (1, 5, d, d), (5, d), (n_pools, 1, d)
        return LayersPass(1, True, given, list(map(np.ones, shapes))).result

    assert np.isfinite(run(2, 16, 2)).all()
    with pytest.raises(BackendError, match="refused"):
        run(slot, d, n_pools)


@pytest.mark.parametrize("middle", [-1, 4])
def test_a_table_whose_middle_is_outside_it_is_refused(middle):
    weights = list(map(np.ones, ((4, 1, 16), (1, 4, 16), 1, (1, 16))))
    assert np.isfinite(TablePass([np.ones((1, 5)), np.array([3])], weights).result).all()
    with pytest.raises(BackendError, match="refused"):
        TablePass([np.ones((1, 5)), np.array([middle])], weights)
