"""What docs/architecture.md says of adding a loss, a kind of feature or a backend.

Each class here is really new, and goes through training, export and scoring.
"""

import re
from dataclasses import dataclass

import numpy as np
import onnx
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from onnx.reference import ReferenceEvaluator

from tests import support
from xf_export import export_model
from xf_export._onnx.raw_inputs import GENERATED_LOWERINGS
from xf_export._onnx.verify import evaluator
from xf_runtime import Predictor
from xf_runtime._backends import runner
from xf_runtime._backends.table import BACKENDS, Entry
from xf_runtime._features.column import MeasureEncoder, Verdict
from xf_runtime._features.feature import Generated
from xf_runtime._features.table import GENERATED, KINDS
from xf_trainer._features import steps
from xf_trainer._features.step import Generation
from xf_trainer._losses.values import SquaredLoss
from xf_trainer._settings.losses import LOSSES, LossEntry


def exported(trained, folder):
    export_model(support.save(trained, folder), precision="fp16", raw_inputs=True)
    return [Predictor.load(folder, backend) for backend in ("native", "cpu")]


def raw_outputs(folder, **columns):
    feeds = {name: np.array(cells, np.float64)[:, None] for name, cells in columns.items()}
    return evaluator((folder / "model.raw.onnx").read_bytes())(feeds)[:, 0]


class ExpectileLoss(SquaredLoss):
    def losses(self, logits, targets):
        errors = (targets - logits)[:, 0]
        return errors.square() * (self.task.loss_parameter - (errors < 0).float()).abs()


def test_a_new_loss(monkeypatch, tmp_path):
    entry = LossEntry(f"{__name__}:ExpectileLoss", "value", parameter=lambda scale: 0.9)
    monkeypatch.setitem(LOSSES, "expectile", entry)
    x, noise = np.random.default_rng(0).random((2, 1_000))
    trained = support.train(pa.table({"x": x, "y": 2 * x + noise}), loss="expectile", mix="none")
    monkeypatch.undo()  # a host that scores need not know the loss
    for predictor in exported(trained, tmp_path):
        # The 0.9 expectile of a uniform number is 0.75, where its mean is 0.5.
        assert (predictor.predict({"x": x}) - 2 * x).mean() == pytest.approx(0.75, abs=0.03)
    assert "with the expectile loss" in support.succeed("xf-inspect", tmp_path).stdout


class Stars(MeasureEncoder):
    kind = "stars"

    @staticmethod
    def is_declared(name, batches):
        return name == "rating"

    is_apparent = is_declared

    def parse(self, array, source):
        return pc.count_substring(array, "*").to_numpy().astype(float), None

    def verdict(self, values, batches, *, is_forced):
        return Verdict(self.name, self.column, "")


def test_a_new_kind_of_column(monkeypatch, tmp_path):
    monkeypatch.setitem(KINDS, "stars", Stars)
    counts = np.arange(300) % 5 + 1
    table = pa.table({"rating": ["*" * n for n in counts], "y": counts + 0.5})
    for predictor in exported(support.train(table, epochs=20), tmp_path):
        found = predictor.predict({"rating": ["*-*", "*" * 9]})
        np.testing.assert_allclose(found, [2.5, 5.5], atol=0.3)
        column = predictor.report()["columns"]["rating"]
        assert (column["kind"], column["clamped"]) == ("stars", 1)
    np.testing.assert_allclose(raw_outputs(tmp_path, rating=[2, 9]), found, atol=1e-3)


@dataclass(frozen=True)
class Fraction(Generated):
    """A number's part after the point, which 64 knots could never follow."""

    kind, host_work = "fraction", None

    @property
    def name(self):
        return f"{self.columns[0]} mod 1"

    def values(self, inputs):
        return inputs[0] - np.floor(inputs[0])


class AddFractions(Generation):
    @staticmethod
    def propose(table, rows):
        return (Fraction((column.name,)) for column in table.dataset.schema.numeric)


def test_a_new_kind_of_generated_feature(monkeypatch, tmp_path):
    monkeypatch.setitem(GENERATED, "fractions", Fraction)
    monkeypatch.setitem(
        GENERATED_LOWERINGS, "fraction", lambda g, _, x: g.op("Sub", x[0], g.op("Floor", x[0]))
    )
    with_fractions = [*steps.FRESH_STEPS[:-1], AddFractions, steps.FRESH_STEPS[-1]]
    monkeypatch.setattr("xf_trainer._training.FRESH_STEPS", with_fractions)
    price = np.random.default_rng(0).uniform(0, 500, 600)
    trained = support.train(pa.table({"price": price, "y": price % 1}), epochs=20)
    for predictor in exported(trained, tmp_path):
        found = predictor.predict({"price": [17.25, 402.75]})
        np.testing.assert_allclose(found, [0.25, 0.75], atol=0.06)
        assert "drift" in predictor.report()["columns"]["price"]["generated"]["price mod 1"]
    np.testing.assert_allclose(raw_outputs(tmp_path, price=[17.25, 402.75]), found, atol=1e-3)


class ReferenceBackend:
    chunk_rows, concurrency, hardware = 100, 1, "numpy"

    def __init__(self, bundle, n_threads, device_index):
        self._evaluator = ReferenceEvaluator(onnx.load_from_string(bundle.graph.content))

    @staticmethod
    def why_unavailable(bundle):
        return None

    def run(self, rows):
        return self._evaluator.run(None, rows.inputs())[0]

    def close(self):
        del self._evaluator


def test_a_new_backend(models, monkeypatch):
    table = support.dirty_orders(250)
    expected = Predictor.load(models("binary")).predict_proba(table)
    entry = Entry(ReferenceBackend, "cpu", ("fp32",))
    monkeypatch.setattr(runner, "BACKENDS", {"reference": entry} | BACKENDS)
    with Predictor.load(models("binary")) as predictor:
        np.testing.assert_allclose(predictor.predict_proba(table), expected, atol=1e-5)
        assert (predictor.backend, predictor.report()["hardware"]) == ("reference", "numpy")


@pytest.mark.parametrize("idea", ["exposure", "threshold", "teacher"])
def test_an_idea_stays_in_a_few_files(idea):
    sources = (p for p in support.ROOT.glob("*/xf_*/**/*.py") if p.name != "__init__.py")
    assert len([p for p in sources if re.search(idea, p.read_text(), re.IGNORECASE)]) <= 14
