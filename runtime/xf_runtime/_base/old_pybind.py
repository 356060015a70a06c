"""Letting Triton Inference Server's Python backend, up to 2.51, pass text under numpy 2.

Its pybind11 reads a type's item size from where numpy 2 keeps the type's flags, and so finds 0. The
arrays that it makes then repeat their first item, and those that it is given seem empty. DLPack
avoids that for numbers, but cannot carry text. Later servers never reach this code: they take
numpy's C functions from `numpy._core`, and only the copy in `numpy.core` is replaced here.
"""

import ctypes
import importlib
from ctypes import PYFUNCTYPE, c_char_p, c_int, c_void_p, py_object, pythonapi
from typing import Any

import numpy as np
from numpy.typing import NDArray

_NEW_FROM_DESCR, _N_FUNCTIONS = 94, 305  # in numpy's table, whose order is fixed
_NewArray = PYFUNCTYPE(c_void_p, c_void_p, c_void_p, c_int, *[c_void_p] * 3, c_int, c_void_p)
_unwrap = PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", pythonapi))
_wrap = PYFUNCTYPE(py_object, c_void_p, c_char_p, c_void_p)(("PyCapsule_New", pythonapi))


class OldPybind:
    """A patch to the table of numpy's C functions that the backend uses.

    Make one before the backend makes any array, and keep it for as long as the process lives.
    """

    def __init__(self, backend: Any) -> None:
        self._is_old_server = False
        try:
            old_module: Any = importlib.import_module("numpy.core.multiarray")
        except ImportError:
            return
        functions = c_void_p * _N_FUNCTIONS
        self._table = functions(*functions.from_address(_unwrap(old_module._ARRAY_API, None)))
        self._new_array = _NewArray(self._table[_NEW_FROM_DESCR] or 0)
        self._replacement = _NewArray(self._dense_array)
        self._backend = backend
        self._serialise = backend.serialize_byte_tensor
        self._table[_NEW_FROM_DESCR] = ctypes.cast(self._replacement, c_void_p)
        old_module._ARRAY_API = _wrap(ctypes.addressof(self._table), None, None)

    def _dense_array(self, *arguments: Any) -> Any:
        """Make an array with no strides given, so that numpy works them out.

        Only an old server calls this function, so the first call also patches its serialiser.
        """
        if not self._is_old_server:
            self._is_old_server = True
            self._backend.serialize_byte_tensor = lambda texts: self.legible(
                np.frombuffer(self._serialise(texts), np.uint8)
            )
        return self._new_array(*arguments[:4], None, *arguments[5:])

    def legible(self, array: NDArray[Any]) -> NDArray[Any]:
        """Return the array in a form that the server can read.

        An old server gets a copy with a private dtype, whose flags are set to the item size.
        """
        if not self._is_old_server or array.dtype == object:
            return array
        patched_dtype: Any = np.dtype(array.dtype, copy=True)
        view = np.frombuffer(array.tobytes(), patched_dtype).reshape(array.shape)
        patched_dtype.__setstate__((*patched_dtype.__reduce__()[2][:7], array.itemsize))
        return view
