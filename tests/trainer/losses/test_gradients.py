"""Each loss's closed-form gradient, against autograd."""

import numpy as np
import pytest
import torch

from xf_runtime._tasks.classes import Classes
from xf_runtime._tasks.quantiles import Quantiles
from xf_runtime._tasks.rate import Rate
from xf_runtime._tasks.two_classes import TwoClasses
from xf_runtime._tasks.value import Value
from xf_trainer._losses.loss import Loss, fit_loss

TARGETS = [
    TwoClasses("y", (0, 1)),
    Classes("y", (0, 1, 2)),
    Value("y", scale=2.0),
    Value("y", scale=2.0, loss="absolute"),
    Value("y", scale=2.0, loss="huber", loss_parameter=0.7),
    Quantiles("y", loss="pinball", quantiles=(0.1, 0.8)),
    Rate("y", loss="poisson", loss_parameter=1),
    Rate("y", loss="tweedie", loss_parameter=1.4),
    Rate("y", loss="gamma", loss_parameter=2),
]


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.loss or target.kind)
def test_it_is_autograds_for_labels_and_for_a_teachers_predictions(target):
    random, loss = np.random.default_rng(0), fit_loss(target, np.ones((1, 1)), np.ones(1))
    logits = random.normal(0, 2, (200, target.n_logits)).astype(np.float32)
    logits[0] = 25  # past where a deviance is clamped
    truth = random.integers(0, len(target.classes), 200) if target.classes else random.random(200)
    hard = loss.targets(truth[:, None])
    soft = loss.dense_targets(torch.from_numpy(hard)).numpy()
    assert type(loss).gradients is not Loss.gradients
    for targets in (hard, (soft + soft[::-1]) / 2):
        expected = Loss.gradients(loss, logits, targets)
        np.testing.assert_allclose(loss.gradients(logits, targets), expected, 1e-4, 1e-5)
