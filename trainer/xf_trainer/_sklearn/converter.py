"""The skl2onnx converter of the estimators, alone or at the end of a Pipeline."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
import skl2onnx
from skl2onnx.common.data_types import FloatTensorType, Int64TensorType, StringTensorType

from xf_export._architectures import fold
from xf_export._onnx import OPSET, Builder, Value, decide, predict_raw
from xf_runtime._base import InputError, quoted
from xf_runtime._cells import Column


def register(classifier: type, regressor: type) -> None:
    options = {"zipmap": [True, False, "columns"], "output_class_labels": [False, True]}
    skl2onnx.update_registered_converter(
        classifier, classifier.__name__, _shape, _convert, options=options | {"nocl": [True, False]}
    )
    skl2onnx.update_registered_converter(regressor, regressor.__name__, _shape, _convert)


def _labels(estimator: Any) -> np.ndarray:
    """Return the classes as strings or as int64, the two types of label that skl2onnx has."""
    classes = estimator.classes_
    if isinstance(classes[0], str):
        return np.array([label.encode() for label in classes], object)
    return np.asarray(classes, np.int64)


def _shape(operator: Any) -> None:
    estimator = operator.raw_operator
    n_rows = operator.inputs[0].get_first_dimension()
    n_targets = len(estimator._predictor.targets)
    if hasattr(estimator, "classes_"):
        if n_targets > 1:
            raise InputError(
                "skl2onnx has no outputs for a classifier of several targets. Convert an "
                "ExcelFormerRegressor, which gives their probabilities, or use xf-export "
                "--raw-inputs."
            )
        label_type = StringTensorType if _labels(estimator).dtype == object else Int64TensorType
        operator.outputs[0].type = label_type([n_rows])
        operator.outputs[1].type = FloatTensorType([n_rows, len(estimator.classes_)])
    else:
        operator.outputs[0].type.shape = [n_rows, n_targets]


def _dtype(variable: Any) -> np.dtype:
    code = variable.type.to_onnx_type().tensor_type.elem_type
    return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(code))


def _convert(scope: Any, operator: Any, container: Any) -> None:
    if container.target_opset < OPSET:
        raise InputError(
            f"ExcelFormer needs target_opset {OPSET} or more; got {container.target_opset}."
        )
    estimator = operator.raw_operator
    g = Builder()
    checkpoint = fold(estimator._predictor._bundle.graph.card, estimator._weights)
    outer: dict[Value, str] = {}
    results = predict_raw(g, checkpoint, _source(g, operator, outer))
    task = checkpoint.card.task
    if hasattr(estimator, "classes_"):
        labels = _labels(estimator)[np.argsort(estimator._columns)]
        winners = decide(g, results, task)
        results = g.op("Gather", results, g.constant(estimator._columns, np.int64), axis=1)
        outputs = [g.op("Gather", g.constant(labels, labels.dtype), winners), results]
    else:
        central = g.constant(task.central(np.arange(task.width)[None])[0], np.int64)
        outputs = [g.cast(g.op("Gather", results, central, axis=1), _dtype(operator.outputs[0]))]
    outer |= {value: v.full_name for value, v in zip(outputs, operator.outputs, strict=True)}
    _splice(g.model(*outputs).graph, outer, scope, container)


def _source(g: Builder, operator: Any, outer: dict[Value, str]) -> Callable[[Column], Value]:
    """Return a function that finds a column in the inputs: one matrix, or a tensor per column."""
    names = operator.raw_operator._frame.names
    places = []
    for i, variable in enumerate(operator.inputs):
        shape = variable.type.shape
        declared_width = (shape[1] or 1) if len(shape) > 1 else 1
        width = len(names) if len(operator.inputs) == 1 else declared_width
        value = g.input(f"input_{i}", np.float32, width)  # only its name is carried over
        outer[value] = variable.full_name
        places += [(variable, g.reshape(value, -1, width), offset) for offset in range(width)]
    by_name = {place[0].raw_name: place for place in places}
    if not by_name.keys() >= set(operator.raw_operator._predictor.columns):
        if len(places) != len(names):
            raise InputError(f"The inputs have {len(places)} columns, not {len(names)}.")
        by_name = dict(zip(names, places, strict=True))

    def source(column: Column) -> Value:
        if column.length:
            raise InputError(
                f"Column {quoted(column.name)} is a vector, for which skl2onnx has no type of "
                "column. Save the model, and use xf-export --raw-inputs."
            )
        variable, matrix, offset = by_name[column.name]
        cells = g.op("Gather", matrix, g.constant([offset], np.int64), axis=1)
        if column.levels:
            return _as_level(g, cells, _dtype(variable), column)
        if _dtype(variable).kind == "O" and not column.projection:  # text has its own error
            raise InputError(
                f"Column {quoted(column.name)} is a {column.kind}; the graph cannot parse text. "
                "Declare it as a DoubleTensorType, with a date or a time in seconds."
            )
        return g.cast(cells, np.float64)

    return source


def _as_level(g: Builder, cells: Value, dtype: np.dtype, column: Column) -> Value:
    """Return the cells, of any type, as the text that the runtime would make of them."""

    def text(word: bytes) -> Value:
        return g.constant([word], object)

    if dtype.kind == "O":
        return cells
    if set(column.levels) <= {"true", "false"}:
        level = g.op("Where", g.cast(cells, np.bool_), text(b"true"), text(b"false"))
    elif all(level.lstrip("-").isdigit() for level in column.levels):
        level = g.cast(g.cast(cells, np.int64), np.str_)
    else:
        raise InputError(
            f"Column {quoted(column.name)} has levels that are not whole numbers. "
            "Declare it as a StringTensorType."
        )
    if dtype.kind != "f":
        return level
    level = g.op("Where", g.op("Equal", cells, g.op("Floor", cells)), level, text(b"a fraction"))
    return g.op("Where", g.op("IsNaN", cells), text(b""), level)


def _splice(graph: ir.Graph, outer: dict[Value, str], scope: Any, container: Any) -> None:
    """Copy our nodes into skl2onnx's graph, under names that are free there."""
    prefix = scope.get_unique_variable_name("excelformer")
    names = {value.name: name for value, name in outer.items()}

    def renamed(name: str) -> str:
        return names.get(name) or f"{prefix}_{name}"

    proto = ir.to_proto(graph)
    for tensor in proto.initializer:
        tensor.name = renamed(tensor.name)
        container.initializers.append(tensor)
    for node in proto.node:
        container.add_node(
            node.op_type,
            list(map(renamed, node.input)),
            list(map(renamed, node.output)),
            op_domain=node.domain,
            op_version=2 if node.domain else container.target_opset,
            name=renamed(node.name),
            **{a.name: onnx.helper.get_attribute_value(a) for a in node.attribute},
        )
