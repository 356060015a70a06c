"""The `native` backend: the whole network in one CPU kernel, whose source is runtime/kernel."""

import numpy as np

from xf_runtime._backends.native import library
from xf_runtime._backends.native.library import NATIVE_PRECISIONS, Array, Matrix, Network, Rows
from xf_runtime._backends.native.packing import Packed, pack_network
from xf_runtime._base import BackendError, Encoded, Floats, damaged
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

    def run(self, rows: Encoded) -> Floats:
        numbers, codes = np.asarray(rows.numbers, np.float32), np.asarray(rows.codes, np.int32)
        network = self._network
        codes_shape = (len(rows), network.n_categories)
        if numbers.shape[1] != network.n_numbers or codes.shape != codes_shape:
            raise BackendError("The native kernel was given the rows of another model.")
        outputs = np.empty((len(rows), network.n_outputs), np.float32)
        scratch = np.empty(self._scratch_size, np.float32)
        batch = Rows(len(rows), Matrix.of(numbers), Matrix.of(codes), Array.of(outputs))
        status = library.load().xf_predict(self.variant.index, network, batch, Array.of(scratch))
        if status:
            raise BackendError(f"The native kernel refused its arguments, with status {status}.")
        return outputs


class NativeBackend:
    def __init__(self, bundle: Bundle, n_threads: int, device_index: int) -> None:
        graph, card = bundle.graph, bundle.graph.card
        precision = bundle.precision_on("native")
        try:
            tensors = graph.kernel_tensors()
            self._kernel = Kernel(
                pack_network(card.schema, card.architecture, card.order, tensors, precision)
            )
        except (LookupError, ValueError, TypeError, AttributeError) as error:
            why = f"its tensors are not those of the network in its card ({error})"
            raise damaged(graph.name, why, "Run xf-export on the model's folder.") from error
        self.hardware = self._kernel.variant.name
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
        return self._kernel.run(rows)

    def close(self) -> None:
        """The weights are freed with this object."""
