import numpy as np
import pyarrow as pa

from tests import support


def test_near_copies_of_one_column_do_not_take_every_leading_place():
    random = np.random.default_rng(0)
    size, left, right, *noise = random.normal(size=(9, 1_500))
    copies = {f"size {i}": size + each / 100 for i, each in enumerate(noise)}
    table = pa.table(copies | {"left": left, "right": right, "y": size + 2 * left * (right > 0)})
    settings = {"preset": "default", "members": 1, "epochs": 1, "crosses": False}
    chosen, plain = (
        support.train(table, **settings, order=order).graph.card
        for order in ("importance", "information")
    )
    assert {6, 7} <= set(chosen.order[:4])
    assert 7 not in plain.order[:4]
