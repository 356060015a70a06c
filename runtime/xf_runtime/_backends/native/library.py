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

import numpy as np
from numpy.typing import NDArray

from xf_runtime._base import BackendError, Floats, quoted

PATH = Path(__file__).with_name("kernel.so")
VARIANT_VARIABLE = "XF_NATIVE_ISA"
NATIVE_PRECISIONS = ("fp32", "bf16", "int16")  # in the order of XfPrecision
SIZES = (
    *("n_numbers", "n_categories", "n_members", "n_leading", "n_layers", "n_heads", "d_model"),
    *("n_pools", "has_hidden_layer", "d_hidden", "n_blocks", "n_outputs", "precision", "link"),
    *("looks_up_first_layer", "n_monotone", "n_linear", "exposure"),
)
ARRAYS = ("order", "starts", "knots", "weights", "linear", "slopes", "links")
METHODS = ("adamw", "shared adam", "muon")  # of XfMethod
_MEMBER_SIZES = (
    *("n_numbers", "n_categories", "n_leading", "n_layers", "n_heads", "d_model", "n_pools"),
    *("has_hidden_layer", "d_hidden", "n_blocks", "n_logits", "n_profiled", "d_profile"),
)
_MEMBER_ARRAYS = (
    *("order", "middles", "code_starts", "level_rows", "profiled", "values", "presences", "rates"),
    *("level_rates", "inherited_numbers", "inherited_codes", "weights"),
)
_CACHE_LINE = 16  # floats


def aligned_zeros(size: int) -> Floats:
    """Return floats that start on a cache line, so that no vector of them straddles two."""
    space = np.zeros(size + _CACHE_LINE, np.float32)
    return space[-space.ctypes.data // 4 % _CACHE_LINE :][:size]


def _fields(kind: type, *names: str) -> list[tuple[str, type]]:
    return [(name, kind) for name in names]


class Array(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("size", ctypes.c_int64))

    @classmethod
    def of(cls, array: NDArray[Any]) -> "Array":
        """Point to `array`, which must be contiguous and must outlive the result."""
        return cls(array.ctypes.data, array.size)


class Matrix(ctypes.Structure):
    _fields_ = (("array", Array), ("row_step", ctypes.c_int64), ("column_step", ctypes.c_int64))

    @classmethod
    def of(cls, array: NDArray[Any]) -> "Matrix":
        """Point to any 2-D view of four-byte elements, so that columns need no copy into rows."""
        n_rows, n_columns = array.shape
        row_step, column_step = array.strides
        extent = ((n_rows - 1) * row_step + (n_columns - 1) * column_step) // 4 + 1
        return cls(
            (array.ctypes.data, extent if array.size else 0), row_step // 4, column_step // 4
        )


class Network(ctypes.Structure):
    _fields_ = (*_fields(ctypes.c_int64, *SIZES), *_fields(Array, *ARRAYS))


class Rows(ctypes.Structure):
    _fields_ = (
        ("n_rows", ctypes.c_int64),
        ("numbers", Matrix),
        ("codes", Matrix),
        ("outputs", Array),
    )


class Changes(ctypes.Structure):
    """An `XfWalk`."""

    _fields_ = (("n_sources", ctypes.c_int64), *_fields(Array, "tokens", "sources", "ends"))


class Member(ctypes.Structure):
    _fields_ = (*_fields(ctypes.c_int64, *_MEMBER_SIZES), *_fields(Array, *_MEMBER_ARRAYS))


class TrainingRows(ctypes.Structure):
    _fields_ = (
        ("n_rows", ctypes.c_int64),
        *_fields(
            Array, "positions", "codes", "statistics", "profiles", "noise", "hidden", "logits"
        ),
    )


class Gradients(ctypes.Structure):
    _fields_ = _fields(Array, "logits", "hidden", "weights")


class Rule(ctypes.Structure):
    _fields_ = (
        *_fields(ctypes.c_int64, "method", "start", "size", "width", "strip"),
        *_fields(ctypes.c_double, "rate", "decay"),
    )


class Optimiser(ctypes.Structure):
    _fields_ = (
        ("n_steps", ctypes.c_int64),
        *_fields(ctypes.c_double, "rate_factor", "beta2", "averaging"),
        *_fields(Array, "weights", "gradients", "averages", "means", "squares", "space"),
        ("n_rules", ctypes.c_int64),
        ("rules", ctypes.c_void_p),
    )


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
        (library.xf_walk_scratch_size, index, (Network,)),
        (library.xf_walk, index, (Network, Rows, Changes, Array)),
        (library.xf_space_size, index, (Member, TrainingRows)),
        (library.xf_forward, index, (Member, TrainingRows, Array)),
        (library.xf_backward, index, (Member, TrainingRows, Array, Gradients)),
        (library.xf_update, index, (Optimiser,)),
    ):
        function.restype, function.argtypes = result, [index, *map(pointer, parameters)]
    return library


@cache
def variants() -> list[Variant]:
    """Return the variants of the kernel that this processor can run, the fastest first."""
    library = load()
    usable = []
    for index, name in enumerate(takewhile(bool, map(library.xf_variant_name, count()))):
        if bits := library.xf_variant_precisions(index):
            precisions = tuple(p for i, p in enumerate(NATIVE_PRECISIONS) if bits >> i & 1)
            usable.append(Variant(index, name.decode(), precisions))
    return usable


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
