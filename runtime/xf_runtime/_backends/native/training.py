"""The kernel's part in training, on the numpy arrays that runtime/kernel/kernel.h describes.

The arguments of each call are built once, since building them takes longer than a small step.
"""

import ctypes
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xf_runtime._backends.native import library
from xf_runtime._backends.native.library import Array, Rule, aligned_zeros, choose_variant
from xf_runtime._base import BackendError, Floats

WIDTH_STEP = 16
"""The kernel trains networks whose widths are multiples of this, and aligns each tensor to it."""


class BatchPass:
    """The forward and backward pass of one member, for batches of `n_rows` rows.

    The caller fills `inputs`, calls `forward`, and reads `logits` and `hidden`. To learn, it then
    fills `d_logits`, and calls `backward`.

    Args:
        sizes, arrays: the fields of an XfMember. The arrays are read in place at every call.
        noise_width: the width of a row of noise, or 0 if the pass is only to predict.
    """

    def __init__(
        self,
        sizes: Mapping[str, int],
        arrays: Mapping[str, NDArray[Any]],
        n_rows: int,
        noise_width: int = 0,
    ) -> None:
        def floats(*shape: int) -> Floats:
            return np.zeros((n_rows, *shape), np.float32)

        self.inputs: tuple[NDArray[Any], ...] = (
            floats(sizes["n_numbers"]),
            floats(sizes["n_categories"]).view(np.int32),
            floats(sizes["n_categories"]),
            floats(sizes["n_profiled"], sizes["d_profile"]),
        )
        """The positions, codes, statistics and profiles."""
        self.hidden, self.logits = floats(sizes["d_hidden"]), floats(sizes["n_logits"])
        self.d_logits = floats(sizes["n_logits"])
        # The C structures point into these arrays, so they must stay alive.
        self._arrays = dict(arrays)
        self._noise = floats(noise_width)
        self._variant, self._library = choose_variant("fp32").index, library.load()
        self._member = library.Member(**sizes, **{k: Array.of(v) for k, v in arrays.items()})
        self._batch = library.TrainingRows(
            n_rows, *map(Array.of, (*self.inputs, self._noise, self.hidden, self.logits))
        )
        size = self._library.xf_space_size(self._variant, self._member, self._batch)
        self._space = np.empty(max(size, 0), np.float32)
        self._arguments = (self._variant, self._member, self._batch, Array.of(self._space))
        self.gradients = aligned_zeros(arrays["weights"].size if noise_width else 0)
        """The gradients of the weights, which `backward` fills."""
        self._gradients = library.Gradients(
            Array.of(self.d_logits), Array(), Array.of(self.gradients)
        )

    def forward(self, noise: Floats | None = None) -> None:
        if noise is not None:
            self._noise, self._batch.noise = noise, Array.of(noise)
        _check(self._library.xf_forward(*self._arguments))

    def backward(self, d_hidden: Floats | None = None) -> None:
        """Fill `gradients` from `d_logits`.

        `d_hidden` is the part of the hidden layer's gradient that bypasses the logits.
        """
        self._gradients.hidden = Array() if d_hidden is None else Array.of(d_hidden)
        _check(self._library.xf_backward(*self._arguments, self._gradients))


class WeightUpdate:
    """An optimiser step that updates a member's weights and their running average in place."""

    def __init__(
        self,
        rules: Sequence[Rule],
        beta2: float,
        weights: Floats,
        gradients: Floats,
        averages: Floats,
    ) -> None:
        self.state = [aligned_zeros(weights.size) for _ in range(2)]
        """The first and the second moments."""
        sizes = (2 * (r.size // r.width + r.strip) * r.strip for r in rules)
        space = np.empty(max(sizes) + WIDTH_STEP, np.float32)
        self._arrays = (weights, gradients, averages, *self.state, space)
        self._rules = (Rule * len(rules))(*rules)
        self._optimiser = library.Optimiser(
            0, 0, beta2, 0, *map(Array.of, self._arrays), len(rules), ctypes.addressof(self._rules)
        )
        self._variant, self._library = choose_variant("fp32").index, library.load()

    def __call__(self, n_steps: int, rate_factor: float, averaging: float) -> None:
        """Take one step, which `n_steps` includes.

        The averages move the fraction `averaging` of the way toward the weights.
        """
        optimiser = self._optimiser
        optimiser.n_steps = n_steps
        optimiser.rate_factor = rate_factor
        optimiser.averaging = averaging
        _check(self._library.xf_update(self._variant, optimiser))


def _check(status: int) -> None:
    if status:
        raise BackendError(f"The native kernel refused to train, with status {status}.")
