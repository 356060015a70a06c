"""The compiled kernel, through the C interface of runtime/kernel/kernel.h.

ctypes releases the GIL for each call, and the library keeps no state that a fork could break.
"""

import ctypes
import os
from dataclasses import dataclass
from functools import cache
from itertools import count, takewhile
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from xf_runtime._base import BackendError, quoted

PATH = Path(__file__).with_name("kernel.so")
VARIANT_VARIABLE = "XF_NATIVE_ISA"
NATIVE_PRECISIONS = ("fp32", "bf16", "int16")  # in the order of XfPrecision
LINKS = ("identity", "softmax", "log", "ordered")  # of XfLink
SIZES = (
    *("n_numbers", "n_categories", "n_members", "n_leading", "n_layers", "n_heads", "d_model"),
    *("n_pools", "has_hidden_layer", "d_hidden", "n_blocks", "n_outputs", "precision", "link"),
    *("looks_up_first_layer", "n_monotone", "exposure"),
)
ARRAYS = ("order", "starts", "knots", "weights")
BATCH_SIZES = ("n_rows", "n_features", "n_layers", "n_heads", "d_model", "keeps_tape")
BATCH_ROWS = ("slots", "fractions", "own_dimensions", "own_features", "token_scales")
BATCH_WEIGHTS = ("table", "matrices", "biases", "pools")
TABLE_SIZES = ("n_features", "n_entries", "d_model")
TABLE_ARRAYS = ("values", "middles", "gated", "increments", "gains", "missing")


class Array(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("size", ctypes.c_int64))

    @classmethod
    def of(cls, array: NDArray[Any]) -> "Array":
        """`array` must be dense, and outlive the result."""
        return cls(array.ctypes.data, array.size)


class Matrix(ctypes.Structure):
    _fields_ = (("array", Array), ("row_step", ctypes.c_int64), ("column_step", ctypes.c_int64))

    @classmethod
    def of(cls, array: NDArray[Any]) -> "Matrix":
        """For any view of four-byte elements, so that columns need no copy into rows."""
        (n_rows, n_columns), (row_step, column_step) = array.shape, array.strides
        extent = ((n_rows - 1) * row_step + (n_columns - 1) * column_step) // 4 + 1
        return cls(
            (array.ctypes.data, extent if array.size else 0), row_step // 4, column_step // 4
        )


class Network(ctypes.Structure):
    _fields_ = (*((name, ctypes.c_int64) for name in SIZES), *((name, Array) for name in ARRAYS))


class Rows(ctypes.Structure):
    _fields_ = (
        ("n_rows", ctypes.c_int64),
        ("numbers", Matrix),
        ("codes", Matrix),
        ("outputs", Array),
    )


class TrainingRows(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int64) for name in BATCH_SIZES),
        *((name, Array) for name in BATCH_ROWS + BATCH_WEIGHTS),
    )


class TableParts(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int64) for name in TABLE_SIZES),
        *((name, Array) for name in TABLE_ARRAYS),
    )


class Gradients(ctypes.Structure):
    _fields_ = tuple((name, Array) for name in BATCH_WEIGHTS)


@dataclass(frozen=True)
class Variant:
    """The kernel as compiled for one instruction set."""

    index: int
    name: str
    precisions: tuple[str, ...]


@cache
def load() -> ctypes.CDLL:
    try:
        library = ctypes.CDLL(str(PATH))
    except OSError as error:
        raise BackendError(
            f"The native kernel cannot be loaded ({error}). Install excelformer again with pip."
        ) from error
    index, pointer = ctypes.c_int64, ctypes.POINTER
    for function, result, parameters in (
        (library.xf_variant_name, ctypes.c_char_p, ()),
        (library.xf_variant_precisions, index, ()),
        (library.xf_scratch_size, index, (Network,)),
        (library.xf_predict, index, (Network, Rows, Array)),
        (library.xf_space_size, index, (TrainingRows,)),
        (library.xf_forward, index, (TrainingRows, Array, Array)),
        (library.xf_backward, index, (TrainingRows, Array, Array, Gradients)),
        (library.xf_make_table, index, (TableParts, Array)),
        (library.xf_table_backward, index, (TableParts, Array, TableParts)),
    ):
        function.restype, function.argtypes = result, [index, *map(pointer, parameters)]
    return library


@cache
def variants() -> list[Variant]:
    """Those that this processor can run, the fastest first."""
    library = load()
    return [
        Variant(
            i, name.decode(), tuple(p for j, p in enumerate(NATIVE_PRECISIONS) if bits >> j & 1)
        )
        for i, name in enumerate(takewhile(bool, map(library.xf_variant_name, count())))
        if (bits := library.xf_variant_precisions(i))
    ]


def choose_variant(precision: str) -> Variant:
    usable = {variant.name: variant for variant in variants()}
    name = os.environ.get(VARIANT_VARIABLE) or next(iter(usable))
    if name not in usable:
        raise BackendError(
            f"{VARIANT_VARIABLE} is {quoted(name)}, but this processor runs {', '.join(usable)}."
        )
    if precision not in usable[name].precisions:
        raise BackendError(
            f"The native kernel has no {precision} for this processor's instructions ({name}). "
            f"Use {' or '.join(usable[name].precisions)}."
        )
    return usable[name]
