"""Free text."""

from itertools import islice

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from tests import support
from xf_runtime._base.wording import opt
from xf_runtime._cells import terms


def reviews(n_rows, seed, signal=1.0):
    random = np.random.default_rng(seed)
    words = random.integers(0, 300, (n_rows, 12))
    y = signal * ((words < 30).sum(1) - (words >= 270).sum(1)) + random.normal(0, 0.3, n_rows) > 0
    text = [" ".join(f"{w * 7919 % 4096:x}" for w in row) for row in words]
    return pa.table({"review": text, "x": random.random(n_rows), "y": y})


def expected_hashes(words):
    """As docs/format.md defines them."""
    data = words.encode()
    spaces = [i for i, byte in enumerate(data) if byte == 32]
    spans = [data[a : b + 1] for n in (1, 2) for a, b in zip(spaces, spaces[n:], strict=False)]
    for start in range(len(words)):
        runs = (words[start:end].encode() for end in range(start, len(words) + 1))
        spans += islice((run for run in runs if len(run) >= 5), 1)
    sums = (sum(b * 0x9E3779B97F4A7C15**i for i, b in enumerate(s)) % 2**64 for s in spans)
    return sorted({(h ^ h >> 32) * 0xD6E8FEB86659FD93 % 2**64 >> 42 for h in sums})


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.none() | st.text("ab é好!.🙂\n", max_size=12), max_size=6))
def test_a_rows_terms_are_its_own_and_as_documented(cells):
    words = terms.as_words(pa.array(cells, pa.string()))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(terms, "_BYTES_AT_ONCE", 20)
        found = [
            own.hashes[own.rows == i].tolist()
            for own in terms.terms_of(words)
            for i in range(own.span.stop - own.span.start)
        ]
    assert found == [expected_hashes(row or "") for row in words.to_pylist()]


def test_spelling_that_says_nothing_is_dropped():
    cells = pa.array(["  Tre\u0300s BIEN,\r\nmerci!", "N/A", "", None, "..."])
    assert terms.as_words(cells).to_pylist() == [" très bien merci ! ", None, None, None, "  "]


def test_words_are_learned_from():
    table, new = reviews(2_000, 0), reviews(1_000, 1)
    assert str(opt.text) in support.load(table).verdicts[0].note
    predictor = support.predictor_of(support.train(table, text=["review"]))
    found = predictor.predict_proba(new)
    assert roc_auc_score(new["y"], found[:, 1]) > 0.9
    np.testing.assert_array_equal(predictor.predict_proba(new[7:8]), found[7:8])
    odd = {"review": [None, "", "never seen", "!"], "x": [0.5] * 4}
    assert np.isfinite(predictor.predict_proba(odd)).all()
    assert predictor.report()["columns"]["review"]["missing"] == 2


def test_words_that_say_nothing_do_not_flatter_the_metrics():
    trained = support.train(reviews(1_500, 0, signal=0), text=["review"])
    assert trained.graph.card.training["metrics"]["auc"] < 0.6


def test_a_graph_of_raw_inputs_is_refused(copy_of):
    assert '"note" is text' in support.refusal("xf-export", copy_of("decisions"), "--raw-inputs")
