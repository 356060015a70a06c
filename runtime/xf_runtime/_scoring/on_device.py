"""Scoring numbers that are on a GPU already, without copying them through the host."""

import sys
from typing import Any, cast

import numpy as np

from xf_runtime._backends import DeviceMatrix, GpuBackend, Runner
from xf_runtime._base import Floats, InputError, quoted
from xf_runtime._schema import Schema
from xf_runtime._tables import TABLE_NAME, Request, select_columns


def run_on_device(runner: Runner, schema: Schema, table: Any, out: Any = None) -> Floats | None:
    """Into `out`, or else to the host."""
    _require_plain(schema, is_kept_there=out is not None)
    if hasattr(type(table), "to_cupy"):
        places = select_columns(list(map(str, table.columns)), Request(schema.names), TABLE_NAME)
        table = table.iloc[:, list(places.values())].to_cupy("float32", na_value=np.nan).copy("C")
    numbers = DeviceMatrix.of(table, TABLE_NAME)
    results = None if out is None else DeviceMatrix.of(out, "out")
    if numbers.width != schema.n_column_numbers:
        raise InputError(
            f"The array has {numbers.width} columns, but the model takes "
            f"{schema.n_column_numbers}, in this order: {', '.join(schema.names)}."
        )
    if schema.generated:
        numbers = DeviceMatrix.of(_with_derived(schema, table), TABLE_NAME)
    due = numbers.n_rows, schema.task.width, numbers.device_index
    if results and (results.n_rows, results.width, results.device_index) != due:
        raise InputError(f"out must be {due[0]:,} x {due[1]}, and on the table's GPU.")
    with runner:
        if runner.device != "gpu" or numbers.device_index not in runner.backends:
            raise InputError(
                f"The table is on GPU {numbers.device_index}, and this predictor is on "
                f"{runner.name}, {runner.hardware}. Load it on that GPU, or move the table."
            )
        outputs = cast(GpuBackend, runner.backends[numbers.device_index]).run_on_device(
            numbers, results
        )
    return None if outputs is None else runner.checked(outputs)


def _with_derived(schema: Schema, table: Any) -> Any:
    """By the array's own library, so that they are computed on the device."""
    libraries = (sys.modules.get(kind.__module__.partition(".")[0]) for kind in type(table).__mro__)
    if (library := next((own for own in libraries if hasattr(own, "column_stack")), None)) is None:
        raise InputError(
            f"The model computes {quoted(schema.generated[0].name)}, for which an array on a GPU "
            f"must be CuPy's or torch's; got {type(table).__name__}. Use their from_dlpack."
        )
    made = (
        own.values([table[:, schema.spans[name].start] for name in own.columns])
        for own in schema.generated
    )
    return library.column_stack([table, *made])


def _require_plain(schema: Schema, *, is_kept_there: bool) -> None:
    """The encoder runs on the host, so there must be nothing for it to do."""
    needs = list(filter(None, (encoder.host_work for encoder, _ in schema.encoders)))
    if is_kept_there and schema.task.origin:
        needs.append("the target's large offset")
    if needs:
        raise InputError(
            f"Only a model of plain numbers takes arrays on a GPU, and {needs[0]} needs the host. "
            "Move the table there."
        )
