"""A little sugar over onnx-ir, so that the graph's code reads like its equations."""

from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import ArrayLike, DTypeLike

OPSET = 18
_IR_VERSION = 8  # the one that came with opset 18

Value = ir.Value


class Builder:
    def __init__(self) -> None:
        self._tape = ir.tape.Tape()
        self._inputs: list[Value] = []
        self._constants: dict[tuple[Any, ...], Value] = {}

    def input(self, name: str, dtype: DTypeLike, width: int) -> Value:
        value = ir.val(name, data_type(dtype), ["batch", width])
        self._inputs.append(value)
        return value

    def constant(self, values: ArrayLike, dtype: DTypeLike) -> Value:
        array = np.array(values, dtype, order="C")
        key = (array.dtype, array.shape, array.tobytes())
        if key not in self._constants:
            name = f"constant_{len(self._constants)}"
            self._constants[key] = self._tape.initializer(ir.tensor(array, name=name))
        return self._constants[key]

    def op(self, op_type: str, *inputs: Value, **attributes: Any) -> Value:
        return self._tape.op(op_type, inputs, attributes)

    def cast(self, x: Value, dtype: DTypeLike) -> Value:
        return self.op("Cast", x, to=int(data_type(dtype)))

    def reshape(self, x: Value, *shape: int) -> Value:
        """With constants only: a computed shape would put nodes on the CPU of a GPU session."""
        return self.op("Reshape", x, self.constant(shape, np.int64))

    def join(self, parts: list[Value], axis: int) -> Value:
        return parts[0] if len(parts) == 1 else self.op("Concat", *parts, axis=axis)

    def model(self, output: Value, name: str, width: int) -> ir.Model:
        output.name, output.dtype, output.shape = (
            name,
            ir.DataType.FLOAT,
            ir.Shape(["batch", width]),
        )
        graph = ir.Graph(
            self._inputs,
            [output],
            nodes=self._tape.nodes,
            initializers=self._tape.initializers,
            opset_imports={"": OPSET},
            name="excelformer",
        )
        return ir.Model(graph, ir_version=_IR_VERSION, producer_name="excelformer")


def data_type(dtype: DTypeLike) -> ir.DataType:
    return ir.DataType.from_numpy(np.dtype(dtype))
