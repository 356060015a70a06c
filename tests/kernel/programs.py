"""Calls to the kernel through driver.cpp, as a program of its own."""

import ctypes
import io
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from xf_runtime._backends.native.backend import Walk
from xf_runtime._backends.native.library import ARRAYS, METHODS, SIZES, Array, Rule
from xf_runtime._backends.native.packing import Packed
from xf_runtime._backends.native.training import WeightUpdate
from xf_runtime._base.arrays import Encoded

DRIVER = Path(__file__).with_name("driver.cpp")
OK, BAD_VARIANT, BAD_NETWORK, BAD_ROWS, BAD_SCRATCH = range(5)


@dataclass(frozen=True)
class Call:
    packed: Packed
    rows: Encoded
    by_column: bool = True
    changes: dict = field(default_factory=dict)
    """Arguments to give in place of the right ones."""
    walk: Walk | None = None

    def arguments(self):
        arguments = {name: self.packed.sizes[name] for name in SIZES}
        arguments |= {name: self.packed.arrays[name] for name in ARRAYS}
        arguments["n_rows"] = n_rows = len(self.rows)
        for name, cells in vars(self.rows).items():
            arguments[name] = cells.ravel("F" if self.by_column else "C")
            steps = (1, n_rows) if self.by_column else (cells.shape[1], 1)
            arguments[f"{name}_row_step"], arguments[f"{name}_column_step"] = steps
        walk = self.walk or Walk(1, *np.zeros((3, 1), np.int32))
        n_points = n_rows // walk.n_sources * len(walk.ends)
        arguments["outputs_size"] = n_points * self.packed.sizes["n_outputs"]
        arguments |= walk._asdict() | {"is_walk": self.walk is not None}
        return arguments | {"scratch_shortfall": 0} | self.changes


def message(calls):
    parts = [np.int64(len(calls))]
    for call in calls:
        for value in call.arguments().values():
            is_array = isinstance(value, np.ndarray)
            parts += [np.int64(value.size), value] if is_array else [np.int64(value)]
    return b"".join(part.tobytes() for part in parts)


def answers(content, calls):
    """For each call, its outputs, or else the status of its refusal."""
    stream, found = io.BytesIO(content), []
    for call in calls:
        status, arguments = int.from_bytes(stream.read(8), "little"), call.arguments()
        outputs = np.frombuffer(stream.read(0 if status else 4 * arguments["outputs_size"]), "<f4")
        found.append(status or outputs.reshape(-1, arguments["n_outputs"]))
    return found


def run(command, calls):
    result = subprocess.run(command, input=message(calls), capture_output=True, check=False)
    assert (result.returncode, result.stderr.decode()) == (0, "")
    return answers(result.stdout, calls)


def _fields(structure):
    """In order: each number, and each array with its size before it."""
    for name, kind in structure._fields_:
        value = getattr(structure, name)
        if kind is Array:
            yield np.int64(value.size).tobytes() + ctypes.string_at(value.data or 1, 4 * value.size)
        else:
            yield bytes(kind(value))


def check_training(command, case):
    """Against this machine's own build, which test_training.py compares with torch."""
    packed, expected = case.in_kernel()
    rules = [Rule(method, 512 * method, 512, 32, 16, 0.1, 0.1) for method in range(len(METHODS))]
    parts = [np.int64(1), *_fields(expected._member), *_fields(expected._batch), *rules]
    content = b"".join(p.tobytes() if isinstance(p, np.int64) else bytes(p) for p in parts)
    result = subprocess.run([*command, "train"], input=content, capture_output=True, check=False)
    assert (result.returncode, result.stderr.decode()) == (0, "")

    # The weights stand in for gradients, whose rounding the optimisers would magnify.
    averages, given = np.zeros_like(packed.weights), packed.weights.copy()
    WeightUpdate(rules, 0.9, packed.weights, given, averages)(1, 1, 0.5)
    found = np.frombuffer(result.stdout, "<f4")
    for array in (expected.logits, expected.gradients, packed.weights, averages):
        own, found = np.split(found, [array.size])
        np.testing.assert_allclose(own, array.ravel(), atol=2e-4 * abs(array).max() + 1e-6)
