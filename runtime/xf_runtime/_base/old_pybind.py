"""Letting Triton Inference Server's Python backend, up to 2.51, pass text under numpy 2.

Its pybind11 reads a type's item size from where numpy 2 keeps the type's flags, and so finds 0. The
arrays that it makes then repeat their first item, and those that it is given seem empty. DLPack
avoids that for numbers, but cannot carry text. Later servers never reach this code: they take
numpy's C functions from `numpy._core`, and only the copy in `numpy.core` is replaced here.
"""

import ctypes
import importlib
from ctypes import PYFUNCTYPE, c_char_p, c_int, c_void_p, py_object, pythonapi
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

_NEW_FROM_DESCR, _N_FUNCTIONS = 94, 305  # in numpy's table, whose order is fixed
_NewArray = PYFUNCTYPE(c_void_p, c_void_p, c_void_p, c_int, *[c_void_p] * 3, c_int, c_void_p)
_unwrap = PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", pythonapi))
_wrap = PYFUNCTYPE(py_object, c_void_p, c_char_p, c_void_p)(("PyCapsule_New", pythonapi))


@cache
def mend_old_pybind(backend: Any) -> object:
    """Call it before the backend makes any array. The cache keeps the result alive, as it must."""
    try:
        old_home: Any = importlib.import_module("numpy.core.multiarray")
    except ImportError:
        return None
    table = (c_void_p * _N_FUNCTIONS)(
        *(c_void_p * _N_FUNCTIONS).from_address(_unwrap(old_home._ARRAY_API, None))
    )
    new_array, serialise = _NewArray(table[_NEW_FROM_DESCR] or 0), backend.serialize_byte_tensor

    def dense_array(*arguments: Any) -> Any:
        """With no strides given, numpy works them out. Only such a server gets this far."""
        backend.serialize_byte_tensor = lambda texts: _seeming_whole(serialise(texts))
        return new_array(*arguments[:4], None, *arguments[5:])

    table[_NEW_FROM_DESCR] = ctypes.cast(replacement := _NewArray(dense_array), c_void_p)
    old_home._ARRAY_API = _wrap(ctypes.addressof(table), None, None)
    return table, replacement


def _seeming_whole(content: bytes) -> NDArray[np.uint8]:
    """A view of the bytes, in a type of its own whose flags are 1, the size of an item."""
    own_type: Any = np.dtype(np.uint8, copy=True)
    view = np.frombuffer(content, own_type)
    own_type.__setstate__((*own_type.__reduce__()[2][:7], 1))
    return view
