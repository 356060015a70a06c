"""Calls to the kernel through driver.cpp, as a program of its own."""

import io
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from xf_runtime._backends.native.library import ARRAYS, SIZES
from xf_runtime._backends.native.packing import Packed
from xf_runtime._backends.native.training import LayersPass, TablePass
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

    def arguments(self):
        arguments = {name: self.packed.sizes[name] for name in SIZES}
        arguments |= {name: self.packed.arrays[name] for name in ARRAYS}
        arguments["n_rows"] = n_rows = len(self.rows)
        for name, cells in vars(self.rows).items():
            arguments[name] = cells.ravel("F" if self.by_column else "C")
            steps = (1, n_rows) if self.by_column else (cells.shape[1], 1)
            arguments[f"{name}_row_step"], arguments[f"{name}_column_step"] = steps
        arguments["outputs_size"] = n_rows * self.packed.sizes["n_outputs"]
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


def check_training(command, n_rows, f, n_layers, n_heads, d):
    """Against this machine's own build, which test_training.py compares with torch."""
    random, n = np.random.default_rng(f), 9

    def draw(*shapes):
        return [random.uniform(-0.5, 0.5, shape).astype(np.float32) for shape in shapes]

    of_table = [*draw((f, n)), random.integers(0, n - 1, f, np.int32)]
    table_weights = draw((4, f, d), (f, n - 1, d), f, (f, d))
    rows = [
        random.integers(0, f * n - 1, (n_rows, f), np.int32),
        *draw(*((n_rows, k) for k in (f, d, f, f))),
    ]
    weights = draw((n_layers, 5, d, d), (n_layers, 5, d), (2, f, d))
    parts = [
        1,
        f,
        n,
        d,
        *of_table,
        *table_weights,
        n_rows,
        f,
        n_layers,
        n_heads,
        d,
        1,
        *rows,
        *weights,
    ]
    content = b"".join(
        np.int64(p.size).tobytes() + p.tobytes() if np.ndim(p) else np.int64(p).tobytes()
        for p in parts
    )
    result = subprocess.run([*command, "train"], input=content, capture_output=True, check=False)
    assert (result.returncode, result.stderr.decode()) == (0, "")

    table = TablePass(of_table, table_weights)
    layers = LayersPass(n_heads, True, rows, [table.result, *weights])
    sums, found = layers.backward(layers.result), np.frombuffer(result.stdout, "<f4")
    for expected in (layers.result, *sums, *table.backward(sums[0])):
        own, found = np.split(found, [expected.size])
        np.testing.assert_allclose(own, expected.ravel(), atol=2e-4 * abs(expected).max() + 1e-6)
