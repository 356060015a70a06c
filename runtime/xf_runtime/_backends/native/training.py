"""The kernel's part in training, on numpy arrays, which kernel.h describes."""

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xf_runtime._backends.native import library
from xf_runtime._backends.native.library import (
    Array,
    Gradients,
    TableParts,
    TrainingRows,
    choose_variant,
)
from xf_runtime._base import BackendError, Floats

HEAD_STEP = 16
"""The kernel trains heads whose width is a multiple of this."""

_spare = threading.local()  # each thread's last tape: new memory would be faulted in at every step


class TablePass:
    """Makes the embedding table's entries from the arrays of an XfTable, and can go backward."""

    def __init__(self, given: Sequence[NDArray[Any]], weights: Sequence[Floats]) -> None:
        """`given` are the values and the middles. Categories have no weights but Eq. 3's."""
        self._given, self._weights = _dense(given), _dense(weights)
        self._sizes = (*given[0].shape, weights[0].shape[2])
        self.result = np.empty(self._sizes, np.float32)
        _call(library.load().xf_make_table, self._parts(self._weights), Array.of(self.result))

    def backward(self, change: Floats) -> list[Floats]:
        """The gradient of each of the weights, given the result's."""
        (change,), sums = _dense([change]), list(map(np.zeros_like, self._weights))
        arguments = self._parts(self._weights), Array.of(change), self._parts(sums)
        _call(library.load().xf_table_backward, *arguments)
        return sums

    def _parts(self, weights: Sequence[Floats]) -> TableParts:
        return TableParts(*self._sizes, *map(Array.of, (*self._given, *weights)))


class LayersPass:
    """Takes the arrays of an XfBatch to their pooled sums. With a tape, it can go backward once."""

    def __init__(
        self,
        n_heads: int,
        keeps_tape: bool,
        given: Sequence[NDArray[Any]],
        weights: Sequence[Floats],
    ) -> None:
        self._given, self._weights = _dense(given), _dense(weights)  # the batch only points to them
        (n_rows, f), (n_layers, _, d, _) = given[0].shape, weights[1].shape
        arrays = map(Array.of, (*self._given, *self._weights))
        self._batch = TrainingRows(n_rows, f, n_layers, n_heads, d, keeps_tape, *arrays)
        size = library.load().xf_space_size(choose_variant("fp32").index, self._batch)
        self._space: Floats = vars(_spare).pop("space", np.empty(0, np.float32))
        if len(self._space) < size:
            self._space = np.empty(size, np.float32)
        self.result = np.empty((n_rows, 2 * d), np.float32)
        _call(library.load().xf_forward, self._batch, Array.of(self._space), Array.of(self.result))
        if not keeps_tape:
            _spare.space = self._space

    def backward(self, change: Floats) -> list[Floats]:
        (change,), sums = _dense([change]), list(map(np.zeros_like, self._weights))
        arguments = Array.of(self._space), Array.of(change), Gradients(*map(Array.of, sums))
        _call(library.load().xf_backward, self._batch, *arguments)
        _spare.space, self._space = self._space, np.empty(0, np.float32)
        return sums


def free_tape() -> None:
    """This thread's, once it has finished training."""
    vars(_spare).clear()


def _dense(arrays: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
    return [
        np.ascontiguousarray(a, np.float32 if a.dtype.kind == "f" else np.int32) for a in arrays
    ]


def _call(function: Any, *arguments: object) -> None:
    if status := function(choose_variant("fp32").index, *arguments):
        raise BackendError(f"The native kernel refused to train, with status {status}.")
