"""Scoring numbers that are on a GPU already, without copying them through the host."""

import sys
from typing import Any, cast

import numpy as np

from xf_runtime._backends import DeviceMatrix, GpuBackend, Runner
from xf_runtime._base import Floats, InputError, quoted
from xf_runtime._schema import Schema
from xf_runtime._tables import TABLE_NAME, Request, select_columns


def run_on_device(runner: Runner, schema: Schema, table: Any, out: Any = None) -> Floats | None:
    """Score a table on its GPU into `out`, or return the outputs on the host if `out` is None."""
    _require_no_host_work(schema, outputs_stay_on_gpu=out is not None)
    if hasattr(type(table), "to_cupy"):
        positions = select_columns(list(map(str, table.columns)), Request(schema.names), TABLE_NAME)
        table = (
            table.iloc[:, list(positions.values())].to_cupy("float32", na_value=np.nan).copy("C")
        )
    numbers = DeviceMatrix.of(table, TABLE_NAME)
    results = None if out is None else DeviceMatrix.of(out, "out")
    if numbers.width != schema.n_column_numbers:
        raise InputError(
            f"The array has {numbers.width} columns, but the model takes "
            f"{schema.n_column_numbers}, in this order: {', '.join(schema.names)}."
        )
    if schema.generated:
        numbers = DeviceMatrix.of(_with_derived(schema, table), TABLE_NAME)
    expected = numbers.n_rows, schema.task.width, numbers.device_index
    if results and (results.n_rows, results.width, results.device_index) != expected:
        raise InputError(f"out must be {expected[0]:,} x {expected[1]}, and on the table's GPU.")
    with runner:
        if runner.device != "gpu" or numbers.device_index not in runner.backends:
            raise InputError(
                f"The table is on GPU {numbers.device_index}, and this predictor is on "
                f"{runner.name}, {runner.hardware}. Load it on that GPU, or move the table."
            )
        backend = cast(GpuBackend, runner.backends[numbers.device_index])
        outputs = backend.run_on_device(numbers, results)
    return None if outputs is None else runner.checked(outputs)


def _with_derived(schema: Schema, table: Any) -> Any:
    """Append the derived numbers, computed on the GPU by the array's own library."""
    libraries = (sys.modules.get(kind.__module__.partition(".")[0]) for kind in type(table).__mro__)
    library = next((module for module in libraries if hasattr(module, "column_stack")), None)
    if library is None:
        raise InputError(
            f"The model computes {quoted(schema.generated[0].name)}, for which an array on a GPU "
            f"must be CuPy's or torch's; got {type(table).__name__}. Use their from_dlpack."
        )
    derived = (
        feature.values([table[:, schema.spans[name].start] for name in feature.columns])
        for feature in schema.generated
    )
    return library.column_stack([table, *derived])


def _require_no_host_work(schema: Schema, *, outputs_stay_on_gpu: bool) -> None:
    """Refuse a model whose encoder has work to do, since the encoder runs on the host."""
    needs = list(filter(None, (encoder.host_work for encoder, _ in schema.encoders)))
    if outputs_stay_on_gpu and schema.task.origins.any():
        needs.append("the target's large offset")
    if needs:
        raise InputError(
            f"Only a model of plain numbers takes arrays on a GPU, and {needs[0]} needs the host. "
            "Move the table there."
        )
