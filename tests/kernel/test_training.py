"""The kernel's gradients against torch's in float64, and its whole steps against torch's."""

import copy
import ctypes

import numpy as np
import pytest
import torch

from tests import support
from tests.kernel.members import SEEDS, problem_of, random_case
from xf_runtime import BackendError
from xf_runtime._backends.native import library
from xf_runtime._backends.native.library import Rule
from xf_runtime._backends.native.training import WeightUpdate
from xf_trainer._fitting.feeds import FromMemory
from xf_trainer._fitting.kernel_step import KernelStepper
from xf_trainer._fitting.step import Step
from xf_trainer._fitting.torch_step import TorchStepper
from xf_trainer._model.inputs import Inputs
from xf_trainer._model.native import predict, uses_kernel
from xf_trainer._model.noise import Noise
from xf_trainer._settings.settings import Recipe


@pytest.fixture(params=[variant.name for variant in library.variants()])
def variant(request, monkeypatch):
    monkeypatch.setenv(library.VARIANT_VARIABLE, request.param)


def doubled(tensors):
    return [t.double() if t.is_floating_point() else t for t in tensors]


@pytest.mark.parametrize("seed", SEEDS)
def test_every_gradient_is_torchs(seed, monkeypatch):
    case = random_case(seed)
    exact, inputs = copy.deepcopy(case.network).double(), Inputs(*doubled(case.inputs.tensors()))
    outputs = []
    hook = exact.head.register_forward_hook(lambda _, __, hidden: outputs.append(hidden))
    outputs.append(exact(inputs, Noise.of(*doubled(case.noise().tensors()))))
    hook.remove()
    pairs = zip(case.network.named_parameters(), exact.parameters(), strict=True)
    weights = {name: (own, twin) for (name, own), twin in pairs if own.numel()}
    loss = sum(output.square().sum() / 2 for output in outputs)
    gradients = torch.autograd.grad(loss, [twin for _, twin in weights.values()])

    assert uses_kernel(case.network)
    for variant in library.variants():
        monkeypatch.setenv(library.VARIANT_VARIABLE, variant.name)
        packed, run = case.in_kernel()
        found = [run.hidden, run.logits]
        found += [packed.part_of(run.gradients, own) for own, _ in weights.values()]
        names = "hidden", "logits", *weights
        for name, own, expected in zip(names, found, [*outputs, *gradients], strict=True):
            tolerance = 1e-4 * float(expected.detach().abs().max()) + 1e-6
            np.testing.assert_allclose(
                own, expected.detach(), rtol=0, atol=tolerance, err_msg=f"{variant.name} {name}"
            )
        np.testing.assert_allclose(
            predict(case.network, case.inputs), exact.predict(inputs), rtol=1e-4, atol=2e-4
        )


@pytest.mark.usefixtures("variant")
@pytest.mark.parametrize(
    ("task", "settings"),
    [
        ("binary", {}),
        ("multiclass", {}),
        ("regression", {"loss": "tweedie", "increasing": ["price"]}),
    ],
)
def test_whole_steps_are_torchs(task, settings):
    recipe = Recipe(d_hidden=64, batch_size=100, attenuation=1, feature_dropout=0.1)
    problem = problem_of(support.orders(task, 300), recipe, **settings)
    rows = np.arange(300)
    start, examples = problem.start(recipe, rows, seed=0)
    steppers = [
        kind(problem, copy.deepcopy(start), recipe, FromMemory(examples, rows), seed=0)
        for kind in (KernelStepper, TorchStepper)
    ]
    for stepper in steppers:
        stepper.start_round(0, strength=0.7)
        for number in range(5):
            stepper.take_steps([stepper], [Step(number, done=0.3)])
    ours, theirs = steppers
    assert ours.round_loss() == pytest.approx(theirs.round_loss(), rel=1e-3)
    for pair in ((ours.network, theirs.network), (ours.average, theirs.average)):
        each = zip(start.named_parameters(), *(own.parameters() for own in pair), strict=True)
        for (name, before), found, expected in each:
            assert (found - expected).norm() <= 0.05 * (expected - before).norm(), name


def test_a_member_or_a_batch_that_does_not_hold_together_is_refused():
    _, run = random_case(2).in_kernel()
    for structure in (run._member, run._batch, run._gradients):
        for name, kind in structure._fields_:
            holder, field = (structure, name)
            if kind is not ctypes.c_int64:
                holder, field = getattr(structure, name), "size"
            right = getattr(holder, field)
            for wrong in (
                -2,
                2**62 if kind is ctypes.c_int64 else -1 if name == "level_rates" else 1,
            ):
                setattr(holder, field, wrong)
                assert run._library.xf_backward(*run._arguments, run._gradients), name
            setattr(holder, field, right)
    run.backward()


@pytest.mark.parametrize("name", ["order", "middles", "code_starts", "profiled"])
@pytest.mark.parametrize("index", [-2, 10**6])
def test_an_index_out_of_range_is_refused(name, index):
    _, run = random_case(2).in_kernel()
    run._arrays[name][-1] = index
    with pytest.raises(BackendError, match="refused"):
        run.forward()


@pytest.mark.parametrize(
    "rule",
    [
        (3, 0, 512, 1, 0),
        (0, 16, 512, 1, 0),
        (0, 0, 8, 1, 0),
        (2, 0, 512, 32, 8),
        (2, 0, 512, 48, 16),
    ],
)
def test_a_rule_that_does_not_fit_its_arrays_is_refused(rule):
    def update(rule):
        WeightUpdate([Rule(*rule, 0.1, 0)], 0.9, *(arrays := np.ones((3, 512), np.float32)))(
            1, 1, 1
        )
        return arrays[0]

    assert (update((2, 0, 512, 32, 16)) < 1).all()
    with pytest.raises(BackendError, match="refused"):
        update(rule)
