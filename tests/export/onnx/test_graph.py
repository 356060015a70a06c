import json
import os
import subprocess
import sys

import numpy as np
import onnx
import pyarrow as pa
import pyarrow.csv
import pytest
import safetensors.numpy
import torch

from tests import reference, support
from tests.support import refusal, succeed
from xf_export import export_model
from xf_export._architectures.folding import fold
from xf_export._onnx import network as _network
from xf_export._onnx.graph import export_graph
from xf_export._onnx.verify import evaluator
from xf_runtime import Predictor
from xf_runtime._base.arrays import UNSEEN_CODE
from xf_runtime._format.card import Card
from xf_runtime._format.graph_file import GraphFile
from xf_runtime._schema.encoder import Encoder
from xf_runtime._tables.batch import Batch, Source
from xf_trainer import _training

# What TensorRT's operator table and onnxruntime's CUDA kernels both cover, at opset 18.
FLOATS = {"float32", "float16"}
ALLOWED = {
    **dict.fromkeys(
        ["Gemm", "MatMul", "Softmax", "Sigmoid", "Tanh", "LeakyRelu", "LayerNormalization"], FLOATS
    ),
    **dict.fromkeys(
        ["ReduceSum", "Transpose", "Slice", "IsNaN", "Min", "Max", "Div", "Sub"], FLOATS
    ),
    **dict.fromkeys(
        ["Add", "Mul", "Less", "Gather", "Concat", "Reshape", "Cast"], FLOATS | {"int32"}
    ),
    "Where": FLOATS | {"int32"},
}


def encode(card, table):
    return Encoder(card.schema).encode(Batch(table, Source("table")))[0]


@pytest.mark.parametrize("task", support.TASKS)
@pytest.mark.parametrize(
    "settings", [{"members": 2}, {"preset": "paper", "d_model": 32, "n_heads": 4}]
)
def test_the_graph_matches_torch_on_dirty_rows_at_any_batch_size(task, settings, monkeypatch):
    ensembles, package = [], _training.make_card
    monkeypatch.setattr(
        _training, "make_card", lambda e, *rest: ensembles.append(e) or package(e, *rest)
    )
    graph = support.train(support.orders(task, 300), **settings, epochs=4, learning_rate=3e-3).graph
    rows, run = encode(graph.card, support.dirty_orders(1_025)), evaluator(graph.content)
    with torch.no_grad():
        expected = ensembles[0].outputs(rows)
    for size in (1, 7, 1_025):
        tolerance = 1e-4 * graph.card.task.scale
        np.testing.assert_allclose(
            run(rows[:size].inputs()), expected[:size], rtol=0, atol=tolerance
        )


@pytest.mark.parametrize("task", support.TASKS)
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("fp16", 1e-2)])
def test_the_graph_follows_the_written_format(copy_of, task, precision, tolerance):
    folder = copy_of(task)
    graph = GraphFile.read(export_model(folder, precision=precision))
    rows = encode(graph.card, support.dirty_orders(60))
    card = json.loads((folder / "model.json").read_text())
    tensors = safetensors.numpy.load_file(folder / "weights.safetensors")
    np.testing.assert_allclose(
        evaluator(graph.content)(rows.inputs()),
        reference.predict(card, tensors, rows.numbers, rows.codes),
        rtol=0,
        atol=tolerance * graph.card.task.scale,
    )


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_it_uses_only_what_the_gpu_libraries_have(model, precision):
    proto = onnx.load(export_model(model, precision=precision))
    onnx.checker.check_model(proto, full_check=True)
    assert [(opset.domain, opset.version) for opset in proto.opset_import] == [("", 18)]
    graph = onnx.shape_inference.infer_shapes(proto).graph
    types = {v.name: v.type.tensor_type.elem_type for v in (*graph.input, *graph.value_info)}
    types |= {tensor.name: tensor.data_type for tensor in graph.initializer}
    for node in graph.node:
        data = node.input[node.op_type == "Where"]
        assert onnx.helper.tensor_dtype_to_np_dtype(types[data]).name in ALLOWED[node.op_type]
    for value in (*graph.input, *graph.output):
        assert value.type.tensor_type.shape.dim[0].dim_param == "batch"
    halves = [t for t in graph.initializer if t.data_type == onnx.TensorProto.FLOAT16]
    assert bool(halves) == (precision == "fp16")


@pytest.mark.parametrize(("columns", "inputs"), [(["price"], ["numbers"]), (["city"], ["codes"])])
def test_an_empty_group_has_no_input(columns, inputs):
    graph = support.train(support.orders().select([*columns, "y"]), epochs=1).graph
    assert [value.name for value in onnx.load_from_string(graph.content).graph.input] == inputs


def test_a_code_out_of_range_is_unseen(models):
    graph = GraphFile.read(models("binary"))
    run, inputs = evaluator(graph.content), graph.card.probes.rows.inputs()
    unseen, *others = (
        run(inputs | {"codes": np.full_like(inputs["codes"], code)})
        for code in (UNSEEN_CODE, -1, 10**6)
    )
    np.testing.assert_array_equal(others, [unseen, unseen])


def test_padding_narrow_heads_changes_nothing_but_their_width():
    columns = np.random.default_rng(0).normal(size=(20, 60))
    table = pa.table({f"x{i}": x for i, x in enumerate(columns)} | {"y": columns[0]})
    trained = support.train(table, d_model=32, n_heads=4, n_leading=20, attenuation=1.0, epochs=1)
    checkpoint = fold(trained.graph.card, trained.weights)
    tensors = onnx.load_from_string(export_graph(checkpoint, "fp16").content).graph.initializer
    assert [32, 64] in [
        list(tensor.dims) for tensor in tensors
    ]  # and the export replayed the probes


def test_a_wrong_graph_is_never_written(model, monkeypatch):
    before = {path: path.read_bytes() for path in model.iterdir()}
    monkeypatch.setattr(_network, "MASKED", 0.0)
    assert "Nothing was written" in refusal("xf-export", model, "--precision", "fp16")
    assert {path: path.read_bytes() for path in model.iterdir()} == before


def test_exporting_to_a_copy(model, tmp_path):
    before = sorted(model.iterdir())
    succeed("xf-export", model, "--precision", "fp16", "--out", tmp_path / "copy")
    assert sorted(model.iterdir()) == before
    assert Card.read(tmp_path / "copy").weights_sha256 == Card.read(model).weights_sha256
    assert Predictor.load(tmp_path / "copy", precision="fp16").report()["precision"] == "fp16"
    assert "not a copy of this model" in refusal("xf-export", model, "--out", tmp_path)


def test_it_needs_neither_torch_nor_onnxruntime(model):
    (model / "model.onnx").unlink()
    script = (
        "import sys; sys.modules.update(torch=None, onnxruntime=None, sklearn=None);"
        "from xf_export import export_model; export_model(sys.argv[1], raw_inputs=True)"
    )
    subprocess.run([sys.executable, "-c", script, os.fspath(model)], check=True)
    assert Predictor.load(model).task == "binary"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--precision", "int8"], "needs --data"),
        (["--precision", "int8", "--data", "x.csv", "--trt"], "CPU only"),
        (["--triton-ensemble"], "needs --triton"),
        (["--gpu-arch", 90], "Add --fused"),
        (["--max-batch", 8], "is for --trt or --fused"),
    ],
)
def test_options_that_do_not_go_together(model, options, message):
    assert message in refusal("xf-export", model, *options)


@pytest.mark.parametrize("task", support.TASKS)
def test_int8_is_close_and_no_row_depends_on_its_batch(copy_of, tmp_path, task):
    folder, table = copy_of(task), support.dirty_orders(200)
    pyarrow.csv.write_csv(support.orders(task, 2_000, seed=2), tmp_path / "data.csv")
    result = succeed("xf-export", folder, "--precision", "int8", "--data", tmp_path / "data.csv")
    assert "On 2,000 rows" in result.stderr
    exact, quantised = (Predictor.load(folder, precision=p) for p in ("fp32", "int8"))
    found, scale = support.outputs(quantised, table), Card.read(folder).schema.task.scale
    assert 0 < abs(found - support.outputs(exact, table)).mean() < 0.01 * scale
    alone = np.concatenate([support.outputs(quantised, table[i : i + 1]) for i in range(20)])
    np.testing.assert_allclose(alone, found[:20], rtol=0, atol=1e-5 * scale)


def test_int8_is_refused_when_it_costs_accuracy(model, orders_csv, monkeypatch):
    monkeypatch.setattr(_network, "_LARGEST_WEIGHT", 0.4)
    assert "limit is 1%" in refusal("xf-export", model, "--precision", "int8", "--data", orders_csv)
    assert not (model / "model.int8.onnx").exists()


def test_int8_is_refused_where_there_is_nothing_to_quantise(orders_csv, tmp_path):
    trained = support.train(support.orders(), n_leading=0, n_blocks=0, epochs=1)
    words = (support.save(trained, tmp_path / "m"), "--precision", "int8", "--data", orders_csv)
    assert "has neither" in support.refusal("xf-export", *words)
