"""docs/architecture.md says that each of these is one class and one line in a table."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tests import support
from xf_runtime import Predictor
from xf_runtime._backends import runner
from xf_runtime._backends.onnx_runtime import CpuBackend
from xf_runtime._backends.table import BACKENDS, Entry
from xf_runtime._encoding.kind import MeasureEncoder, Verdict
from xf_runtime._encoding.kinds import KINDS
from xf_trainer._objectives.table import OBJECTIVES
from xf_trainer._objectives.values import SquaredLoss


def test_a_new_loss(monkeypatch):
    class AbsoluteLoss(SquaredLoss):
        def losses(self, logits, targets):
            return (logits - targets).abs()[:, 0]

    monkeypatch.setitem(OBJECTIVES, "regression", AbsoluteLoss)
    random = np.random.default_rng(0)
    table = pa.table({"x": random.random(600), "y": random.exponential(size=600)})
    predicted = support.predictor_of(support.train(table, mix="none")).predict(table)
    assert abs(predicted.mean() - np.log(2)) < 0.12  # the median, where the mean is 1


def test_a_new_kind_of_column(monkeypatch):
    class Stars(MeasureEncoder):
        kind = "stars"

        @staticmethod
        def is_declared(name, batches):
            return name == "rating"

        is_apparent = is_declared

        def parse(self, array, source):
            return pc.count_substring(array, "*").to_numpy().astype(float), None

        def verdict(self, values, batches, *, is_forced):
            return Verdict(self.column.name, self.column, "")

    monkeypatch.setitem(KINDS, "stars", Stars)
    counts = np.arange(300) % 5 + 1
    table = pa.table({"rating": ["*" * n for n in counts], "y": counts + 0.5})
    predictor = support.predictor_of(support.train(table, epochs=20))
    np.testing.assert_allclose(
        predictor.predict({"rating": ["*-*", "*" * 9]}), [2.5, 5.5], atol=0.3
    )
    column = predictor.report()["columns"]["rating"]
    assert (column["kind"], column["clamped"]) == ("stars", 1)


def test_a_new_backend(models, monkeypatch):
    class Novel(CpuBackend):
        hardware = "abacus"

    monkeypatch.setattr(runner, "BACKENDS", {"novel": Entry(Novel, "cpu", ("fp32",))} | BACKENDS)
    report = Predictor.load(models("binary")).report()
    assert (report["backend"], report["hardware"]) == ("novel", "abacus")
