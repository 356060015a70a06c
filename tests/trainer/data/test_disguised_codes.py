import numpy as np
import pyarrow as pa
import pytest

from tests import support
from xf_trainer._data.disguised_codes import warn_of_disguised_codes


@pytest.mark.parametrize("n_classes", [0, 2, 5])
def test_only_whole_numbers_that_act_as_codes_are_pointed_out(n_classes, caplog):
    random, n = np.random.default_rng(0), 4_000
    shop, amount, noise, rate = random.integers(0, 200, (4, n))
    effects = random.normal(size=(2, 200))
    y = 1.5 * effects[0, shop] + amount / 60 + effects[1, rate]
    table = {
        "day": np.datetime64("2020-01-01") + noise,
        "amount": amount,
        "noise": noise,
        "rate": rate / 7,
        "shop": pa.array(shop + 10**9, mask=random.random(n) < 0.1),
        "y": y.argsort().argsort() * n_classes // n if n_classes else np.exp(3 * y),
    }
    support.train(pa.table(table), epochs=1)
    warnings = [message for message in caplog.messages if "`categorical`" in message]
    assert len(warnings) == 1
    assert '"shop"' in warnings[0]


def test_an_amount_with_a_sparse_noisy_tail_is_not_pointed_out(caplog):
    random = np.random.default_rng(0)
    seconds = np.append(random.integers(0, 200, 20_000), random.integers(200, 5_000, 1_200))
    y = random.random(len(seconds)) < np.where(seconds < 200, 0.02, 0.5)
    dataset = support.load(pa.table({"seconds": seconds, "y": y})).dataset
    warn_of_disguised_codes(dataset, np.arange(len(y)))
    assert not caplog.messages
