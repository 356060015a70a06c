"""A GPU trains all the members as one batch. Here that same code runs on the CPU."""

import numpy as np
import pytest
import safetensors.numpy

from tests import support
from xf_trainer._fitting import loop, members, torch_step


@pytest.mark.parametrize(
    ("table", "settings"),
    [
        (support.shops(4, 600), {}),
        (support.with_extras(support.orders("regression", 200)), support.JOBS["claims"]),
        (support.with_extras(support.orders("regression", 200)), support.JOBS["intervals"]),
    ],
    ids=["levels that differ by member", "claims", "intervals"],
)
def test_members_learn_in_one_batch_what_each_would_alone(table, settings, monkeypatch):
    monkeypatch.setattr(loop, "uses_kernel", lambda network: False)
    settings = settings | {"members": 3, "epochs": 1, "batch_size": 64, "attenuation": 1.0}
    alone = support.train(table, **settings)

    batched, vmap = [], torch_step.vmap
    monkeypatch.setattr(torch_step, "vmap", lambda loss: batched.append(loss) or vmap(loss))
    monkeypatch.setattr(members, "batches_members", lambda problem: True)
    together = support.train(table, **settings)

    assert len(batched) >= min(history.step for history in together.findings.histories) > 1
    expected, found = (safetensors.numpy.load(own.weights) for own in (alone, together))
    for name in (name for name in expected if ".layers." in name or ".head." in name):
        np.testing.assert_allclose(found[name], expected[name], atol=2e-3, err_msg=name)
    card = alone.graph.card
    assert card.task.error(together.graph.card.probes.outputs, card.probes.outputs) < 2e-3
