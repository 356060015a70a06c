"""A thin layer over onnx-ir, so that the graph's code reads like its equations."""

from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import ArrayLike, DTypeLike, NDArray

OPSET = 18
_ML_OPSET = 2
_IR_VERSION = 8  # the one that came with opset 18

Value = ir.Value


class Builder:
    def __init__(self, reserved: tuple[str, ...] = ()) -> None:
        """Start an empty graph, whose generated names will avoid the `reserved` ones."""
        self._tape = ir.tape.Tape()
        self._inputs: list[Value] = []
        self._constants: dict[tuple[Any, ...], Value] = {}
        self._n_values = 0
        self._prefix = "t"
        while any(name.startswith(self._prefix) and name[-1].isdigit() for name in reserved):
            self._prefix += "_"

    def _new_name(self) -> str:
        self._n_values += 1
        return f"{self._prefix}{self._n_values}"

    def input(self, name: str, dtype: DTypeLike, width: int) -> Value:
        value = ir.val(name, data_type(dtype), ["batch", width])
        self._inputs.append(value)
        return value

    def constant(self, values: ArrayLike, dtype: DTypeLike) -> Value:
        array = np.array(values, dtype, order="C")
        key = _key(array)
        if key not in self._constants:
            make = ir.StringTensor if array.dtype == object else ir.Tensor
            self._constants[key] = self._tape.initializer(make(array, name=self._new_name()))
        return self._constants[key]

    def name_of(self, values: ArrayLike, dtype: DTypeLike) -> str:
        """Return the name of the graph's existing constant that has these values."""
        return str(self._constants[_key(np.asarray(values, dtype))].name)

    def op(self, op_type: str, *inputs: Value, domain: str = "", **attributes: Any) -> Value:
        output = ir.val(self._new_name())
        return self._tape.op(op_type, inputs, attributes, domain=domain, output=output)

    def cast(self, x: Value, dtype: DTypeLike) -> Value:
        return self.op("Cast", x, to=int(data_type(dtype)))

    def reshape(self, x: Value, *shape: int) -> Value:
        """Reshape to a constant shape, since a GPU session would compute a shape on the CPU."""
        return self.op("Reshape", x, self.constant(shape, np.int64))

    def join(self, parts: list[Value], axis: int) -> Value:
        return parts[0] if len(parts) == 1 else self.op("Concat", *parts, axis=axis)

    def model(self, *outputs: Value) -> ir.Model:
        domains = {node.domain for node in self._tape.nodes}
        graph = ir.Graph(
            self._inputs,
            outputs,
            nodes=self._tape.nodes,
            initializers=self._tape.initializers,
            opset_imports={domain: _ML_OPSET if domain else OPSET for domain in sorted(domains)},
            name="excelformer",
        )
        return ir.Model(graph, ir_version=_IR_VERSION, producer_name="excelformer")


def _key(array: NDArray[Any]) -> tuple[Any, ...]:
    content = repr(array.tolist()) if array.dtype == object else array.tobytes()
    return array.dtype, array.shape, content


def as_output(value: Value, name: str, dtype: DTypeLike, width: int) -> Value:
    value.name = name
    value.dtype = data_type(dtype)
    value.shape = ir.Shape(["batch", width])
    return value


def data_type(dtype: DTypeLike) -> ir.DataType:
    return ir.DataType.from_numpy(np.dtype(dtype))
