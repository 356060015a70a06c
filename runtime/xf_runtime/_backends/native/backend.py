"""The `native` backend: the whole network in one CPU kernel, whose source is runtime/kernel."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xf_runtime._backends.native import library
from xf_runtime._backends.native.library import (
    NATIVE_PRECISIONS,
    Array,
    Changes,
    Matrix,
    Network,
    Rows,
)
from xf_runtime._backends.native.packing import Packed, pack_network
from xf_runtime._base import BackendError, Codes, Encoded, Floats, damaged
from xf_runtime._format import Bundle

# About two milliseconds: long beside a call's overhead, and short enough to share out evenly.
_PRODUCTS_PER_CHUNK = 2**27
_WIDEST_BLOCK = 16  # rows


def why_no_kernel(precision: str = "fp32") -> str | None:
    """Return why the native kernel cannot run any model on this machine, or None if it can."""
    try:
        library.choose_variant(precision)
    except BackendError as error:
        return str(error)
    return None


class Walk(NamedTuple):
    """A path through rows that are spliced from a few sources, as kernel.h describes."""

    n_sources: int
    tokens: Codes
    sources: Codes
    ends: Codes

    @classmethod
    def through(cls, picks: NDArray[Any], n_sources: int) -> "Walk":
        """Return the walk whose points take each token from these sources, [points, tokens]."""
        is_changed = picks != np.vstack([np.zeros_like(picks[:1]), picks[:-1]])
        changes = is_changed.nonzero()[1], picks[is_changed], is_changed.sum(axis=1).cumsum()
        return cls(n_sources, *(array.astype(np.int32) for array in changes))


class Kernel:
    """A packed network, ready to run on this processor."""

    def __init__(self, packed: Packed) -> None:
        self.variant = library.choose_variant(NATIVE_PRECISIONS[packed.sizes["precision"]])
        self._packed = packed  # which owns the memory that the network points to
        arrays = {name: Array.of(array) for name, array in packed.arrays.items()}
        self._network = Network(**packed.sizes, **arrays)
        self._scratch_size = library.load().xf_scratch_size(self.variant.index, self._network)
        if self._scratch_size < 0:
            raise ValueError("the sizes and the arrays do not agree")

    @property
    def order(self) -> Codes:
        """The feature that each token comes from."""
        return self._packed.arrays["order"]

    def members(self) -> list["Kernel"]:
        """Return a kernel for each member. Their logits add up to this one's."""
        sizes, arrays = self._packed.sizes, self._packed.arrays
        shared = arrays | {"slopes": arrays["slopes"] / sizes["n_members"]}
        return [
            Kernel(Packed(sizes | {"n_members": 1}, shared | {"weights": weights}))
            for weights in np.split(arrays["weights"], sizes["n_members"])
        ]

    def run(self, rows: Encoded) -> Floats:
        outputs = np.empty((len(rows), self._network.n_outputs), np.float32)
        self._call(library.load().xf_predict, rows, outputs, self._scratch_size)
        return outputs

    def walk(self, sources: Encoded, walk: Walk, outputs: Floats) -> None:
        """Take the walk for each group of sources, into contiguous [groups, points, n_outputs]."""
        changes = Changes(walk.n_sources, *map(Array.of, walk[1:]))
        size = library.load().xf_walk_scratch_size(self.variant.index, self._network)
        self._call(library.load().xf_walk, sources, outputs, size, changes)

    def _call(
        self, function: Any, rows: Encoded, outputs: Floats, scratch_size: int, *others: Any
    ) -> None:
        numbers, codes = np.asarray(rows.numbers, np.float32), np.asarray(rows.codes, np.int32)
        network = self._network
        codes_shape = (len(rows), network.n_categories)
        if numbers.shape[1] != network.n_numbers or codes.shape != codes_shape:
            raise BackendError("The native kernel was given the rows of another model.")
        scratch = np.empty(scratch_size, np.float32)
        batch = Rows(len(rows), Matrix.of(numbers), Matrix.of(codes), Array.of(outputs))
        if status := function(self.variant.index, network, batch, *others, Array.of(scratch)):
            raise BackendError(f"The native kernel refused its arguments, with status {status}.")


class NativeBackend:
    def __init__(self, bundle: Bundle, n_threads: int, device_index: int) -> None:
        graph, card = bundle.graph, bundle.graph.card
        precision = bundle.precision_on("native")
        try:
            tensors = graph.kernel_tensors()
            self.kernel = Kernel(
                pack_network(card.schema, card.architecture, card.order, tensors, precision)
            )
        except (LookupError, ValueError, TypeError, AttributeError) as error:
            why = f"its tensors are not those of the network in its card ({error})"
            raise damaged(graph.name, why, "Run xf-export on the model's folder.") from error
        self.hardware = self.kernel.variant.name
        products = card.architecture.products(len(card.order))
        self.chunk_rows = _WIDEST_BLOCK * max(_PRODUCTS_PER_CHUNK // products // _WIDEST_BLOCK, 1)
        self.concurrency = n_threads

    @staticmethod
    def why_unavailable(bundle: Bundle) -> str | None:
        if not bundle.graph.card.architecture.suits_kernels:
            return "It takes networks with the pooled head, the mask and looked-up embeddings."
        if bundle.graph.precision != "fp32":
            return f"It reads the fp32 graph, not the {bundle.graph.precision} one."
        if not bundle.graph.has_kernel_tensors:
            return (
                f"{bundle.graph.name} was exported before there was a native kernel. "
                "Run xf-export on the model's folder to score it several times as fast."
            )
        return why_no_kernel(bundle.precision or "fp32")

    def run(self, rows: Encoded) -> Floats:
        return self.kernel.run(rows)

    def close(self) -> None:
        """The weights are freed with this object."""
