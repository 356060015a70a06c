import numpy as np
import pyarrow as pa
import pytest
import torch
from scipy import stats

from tests import support
from xf_trainer._features.steps import MeasureInformation
from xf_trainer._fitting import Problem
from xf_trainer._selection.evidence import Evidence, allot
from xf_trainer._settings import Recipe


def evidence_of(n_rows):
    """The evidence of a regression, and the logits that would be exactly right."""
    x, y = np.random.default_rng(0).normal(size=(2, n_rows))
    table = support.prepared(support.read(pa.table({"x": x, "y": y})), MeasureInformation)
    problem = Problem.of(table, rows := np.arange(n_rows), Recipe(), torch.device("cpu"))
    exact = torch.from_numpy(problem.loss.targets(problem.dataset.y)).reshape(-1, 1)
    return Evidence(problem, rows), exact


def noisy(exact, *sizes):
    random = torch.Generator().manual_seed(0)
    return [exact + size * torch.randn(exact.shape, generator=random) for size in sizes]


def test_the_advantage_is_the_statistic_of_a_paired_test():
    evidence, exact = evidence_of(2_000)
    first, second = noisy(exact, 0.5, 0.6)
    expected = stats.ttest_rel(evidence.losses(second), evidence.losses(first)).statistic
    assert evidence.advantage(first, second) == pytest.approx(expected, rel=1e-3)
    assert expected > 2


def test_only_those_that_clearly_trail_are_stopped():
    evidence, exact = evidence_of(500)
    (good,) = noisy(exact, 0.5)
    bad = noisy(exact, 0, 1.5)[1]
    assert evidence.keeping_up([good, bad, good, good, good]).tolist() == [1, 0, 1, 1, 1]


def test_many_rows_give_weights_near_the_inverse_variances():
    evidence, exact = evidence_of(30_000)
    weights = evidence.weights(noisy(exact, 0.3, 0.3 * 2**0.5, 3), np.ones(3))
    np.testing.assert_allclose(weights, [2 / 3, 1 / 3, 0], atol=0.05)


def test_few_rows_give_nearly_equal_weights():
    evidence, exact = evidence_of(60)
    weights = evidence.weights(noisy(exact, 0.1, 1, 1), np.ones(3))
    np.testing.assert_allclose(weights, 1 / 3, atol=0.03)


@pytest.mark.parametrize("seed", range(20))
def test_each_share_gets_its_members_to_within_one(seed):
    random = np.random.default_rng(seed)
    shares, n_members = random.dirichlet(np.full(7, 0.4)), int(random.integers(1, 20))
    counts = np.bincount(allot(shares, n_members), minlength=7)
    assert counts.sum() == n_members
    assert (abs(counts - shares * n_members) < 1).all()
