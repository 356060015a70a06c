"""What all the jobs share: refusals, the format, the graphs and the manual's examples."""

import re
import shlex

import numpy as np
import onnxruntime
import pyarrow.csv
import pytest
import safetensors.numpy
import skl2onnx

from tests import reference, support
from xf_export import export_model
from xf_runtime import ModelError, Predictor
from xf_runtime._backends.runner import Runner
from xf_runtime._format import card as card_module
from xf_runtime._format.bundle import Bundle
from xf_runtime._format.card import Card
from xf_runtime._schema.encoder import Encoder
from xf_runtime._tables.batch import Batch, Source
from xf_trainer import ExcelFormerClassifier, ExcelFormerRegressor
from xf_trainer._settings import presets


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ("--quantiles 0.1 --loss huber", "a loss of their own"),
        ("--quantiles 0.1,1", "between 0 and 1"),
        ("--quantiles 0,1;0,9", "such as 0.05"),
        ("--exposure age", "needs --loss poisson"),
        ("--loss poisson --threshold 0.2", "for a regression"),
        ("--loss gamma --task binary", "for a regression"),
        ("--threshold 80", "from 0 to 1"),
        ("--threshold precision", "precision=0.8"),
        ("--class-weight yes", "yes=5,no=1"),
        ("--class-weight maybe=2", '"maybe"'),
        ("--metric rmse", "Use auc"),
        ("--positive maybe", '"maybe"'),
        ("--out elsewhere", "--out takes one value"),
        ("--split-group y", "both --target and --split-group"),
        ("--increasing age --decreasing age", "both --increasing and --decreasing"),
        ("--increasing age --preset paper", "pooled head"),
        ("--text city --drop city", "both --drop and --text"),
        ("--from m --distill", "cannot go with"),
        ("--from nowhere", "no such model"),
    ],
)
def test_options_that_cannot_go_together_are_refused(orders_csv, tmp_path, options, reason):
    arguments = (orders_csv, "--target", "y", "--out", tmp_path / "m", *options.split())
    assert reason in support.refusal("xf-train", *arguments)
    assert list(tmp_path.iterdir()) == [orders_csv]


@pytest.mark.parametrize("job", support.JOBS)
def test_every_backend_and_precision_gives_what_the_equations_do(copy_of, job):
    card = Card.read(folder := copy_of(job))
    rows = Encoder(card.schema).encode(
        Batch(support.with_extras(support.dirty_orders(30)), Source("t"))
    )[0]
    tensors = safetensors.numpy.load_file(folder / "weights.safetensors")
    expected = reference.predict(card.to_json(), tensors, rows.numbers, rows.codes)
    export_model(folder, precision="fp16", raw_inputs=job != "decisions")
    for backend, precision, tolerance in (
        ("native", "fp32", 2e-5),
        ("cpu", "fp32", 2e-5),
        ("cpu", "fp16", 1e-2),
    ):
        found = Runner(Bundle.read(folder, backend, precision), backend, 1, 0).run(rows)
        assert card.task.error(found, expected) < tolerance


def test_an_older_runtime_refuses_a_newer_format(models, monkeypatch):
    new, old = models("binary"), support.ROOT / "tests/compatibility/format-2/binary"
    monkeypatch.setitem(card_module._VERSIONS, "format_version", 2)
    assert Predictor.load(old).task == "binary"
    with pytest.raises(ModelError, match="newer than this release"):
        Predictor.load(new)


@pytest.mark.parametrize(
    "estimator",
    [
        ExcelFormerClassifier("fast", epochs=2, threshold=0.8, increasing=[0], class_weight={1: 2}),
        ExcelFormerRegressor("fast", epochs=2, quantiles=np.array([0.1, 0.9]), split_time=1),
        ExcelFormerRegressor("fast", epochs=2, loss="poisson", exposure=2),
    ],
)
def test_an_estimator_and_its_conversion_agree(estimator):
    x = np.random.default_rng(0).random((300, 3)).astype(np.float32)
    predicted = estimator.fit(x, (x[:, 0] > x[:, 1]).astype(int)).predict(x)
    graph = skl2onnx.to_onnx(estimator, x[:1], target_opset=18).SerializeToString()
    found = onnxruntime.InferenceSession(graph).run(None, {"X": x})[0]
    np.testing.assert_allclose(found.ravel(), predicted, atol=1e-5)
    if estimator.threshold:
        np.testing.assert_array_equal(predicted, estimator.predict_proba(x)[:, 1] >= 0.8)
    if estimator.split_time:
        assert (np.diff(estimator.predict_quantiles(x)) > 0).all()


def test_the_manuals_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(presets, "_MOST_EPOCHS", dict.fromkeys(presets._MOST_EPOCHS, 1))
    monkeypatch.setattr("xf_trainer._training.render", lambda *_: "")
    for file, task, names in (
        ("policies", "regression", {"y": "cost"}),
        ("rides", "regression", {"y": "rides", "placed": "hour"}),
        ("june", "regression", {"y": "rides", "placed": "hour"}),
        (
            "loans",
            "binary",
            {"y": "defaulted", "age": "months_overdue", "price": "income", "size": "customer"},
        ),
        ("reviews", "binary", {"y": "returned", "note": "review"}),
        ("results", "regression", {"years": "relevance", "size": "search"}),
        ("parcels", "binary", {"y": "late", "years": "cost"}),
        ("photos", "binary", {"y": "damaged"}),
    ):
        table = support.with_extras(support.orders(task, 200)).rename_columns(names)
        table = table.append_column("old_log_odds", [np.linspace(-1, 1, 200) ** 3])
        if file == "photos":
            vectors = np.random.default_rng(0).random((200, 30)).round(2).tolist()
            table = table.append_column("embedding", [list(map(str, vectors))])
        pyarrow.csv.write_csv(table, f"{file}.csv")
    pages = (support.ROOT / "docs" / f"{name}.md" for name in ("problems", "explaining"))
    lines = [line for page in pages for line in re.findall(r"^    (xf-.*)", page.read_text(), re.M)]
    assert len(lines) >= 10
    for line in lines:
        support.succeed(*shlex.split(line))
