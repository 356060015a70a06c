"""Each loss's closed-form gradient, against autograd."""

import numpy as np
import pytest
import torch

from xf_runtime._format.schema import Target
from xf_trainer._objectives.objective import Objective
from xf_trainer._objectives.table import OBJECTIVES

TARGETS = [
    Target("y", "binary", (0, 1)),
    Target("y", "multiclass", (0, 1, 2)),
    Target("y", "regression", scale=2.0),
    Target("y", "regression", scale=2.0, loss="absolute"),
    Target("y", "regression", scale=2.0, loss="huber", loss_parameter=0.7),
    Target("y", "regression", loss="pinball", quantiles=(0.1, 0.8)),
    Target("y", "regression", loss="poisson", loss_parameter=1),
    Target("y", "regression", loss="tweedie", loss_parameter=1.4),
    Target("y", "regression", loss="gamma", loss_parameter=2),
]


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.objective)
def test_it_is_autograds_for_labels_and_for_a_teachers_predictions(target):
    random, objective = np.random.default_rng(0), OBJECTIVES[target.objective](target)
    logits = random.normal(0, 2, (200, target.outputs.n_logits)).astype(np.float32)
    logits[0] = 25  # past where a deviance is clamped
    truth = random.integers(0, len(target.classes), 200) if target.classes else random.random(200)
    hard = objective.targets(truth)
    soft = objective.mixable(torch.from_numpy(hard)).numpy()
    assert type(objective).slopes is not Objective.slopes
    for targets in (hard, (soft + soft[::-1]) / 2):
        expected = Objective.slopes(objective, logits, targets)
        np.testing.assert_allclose(objective.slopes(logits, targets), expected, 1e-4, 1e-5)
