import numpy as np
import pytest

from xf_trainer._features.confirming import confirmed


def steps_of(residuals, predictions):
    return enumerate(residuals - np.cumsum(predictions, axis=0))


@pytest.mark.parametrize("seed", range(5))
def test_features_are_kept_until_they_stop_helping_on_held_out_rows(seed):
    random = np.random.default_rng(seed)
    signals, noise = random.normal(size=(3, 1, 2_000)), random.normal(size=(6, 1, 2_000))
    residuals = signals.sum(axis=0) + noise[0]
    assert confirmed(residuals, steps_of(residuals, [*signals, *noise[1:] / 2])) == [0, 1, 2]


def test_useless_features_seldom_pass_by_chance():
    random, n_passed = np.random.default_rng(0), 0
    for _ in range(200):
        residuals, *useless = random.normal(size=(9, 1, 300))
        n_passed += bool(confirmed(residuals, steps_of(residuals, np.array(useless) / 50)))
    assert n_passed <= 10
