"""The graph's main part: from slots to logits, for one member."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from xf_export._architectures import Block, Checkpoint, Head, Layer, Member
from xf_export._onnx.builder import Builder, Value
from xf_export._onnx.preprocessing import SlotPlaces
from xf_export._onnx.ramps import ramp_logits
from xf_runtime._base import Doubles
from xf_runtime._format import HEAD_WIDTH, LAYER_NORM_EPSILON

# Finite in fp16, with room to add a score, and so low that its exponential is exactly zero.
MASKED = -30_000.0
# TensorRT fuses attention only from HEAD_WIDTH up. Below so many tokens, padding narrower
# heads with zeros costs more than fusing saves.
_FEWEST_TOKENS_TO_PAD = 17
# Seven bits: without VNNI, x86 adds pairs of 8-bit products in 16 bits, which would saturate.
_LARGEST_WEIGHT = 63

Project = Callable[[Doubles, Doubles | None], Value]
"""A function that multiplies normalised tokens by a weight, and adds a bias."""


class Network:
    """The builder of each member's network.

    Tokens are the rows of one matrix, so each projection is one product.
    """

    def __init__(
        self,
        g: Builder,
        checkpoint: Checkpoint,
        precision: str,
        ranges: Sequence[tuple[float, float]] = (),
    ) -> None:
        self.checkpoint = checkpoint
        self.normalised: list[Value] = []
        self._g, self._precision, self._ranges = g, precision, ranges
        self._dtype = np.float16 if precision == "fp16" else np.float32
        self._net = net = checkpoint.card.architecture
        self._f, self._k = len(checkpoint.card.order), net.n_leading
        self._d, self._h = net.d_model, net.n_heads

    def logits(self, member: Member, places: SlotPlaces) -> Value:
        """Return one member's share of the logits, float32 [batch, n_logits]."""
        g, k = self._g, self._k
        z = self._embed(member, places)
        if k == self._f:
            z = self._layers(member.layers, z)
        elif k:
            leading, trailing = (
                g.op("Slice", z, *(g.constant([i], np.int64) for i in (start, end, 1)))
                for start, end in ((0, k), (k, self._f))
            )
            leading = g.reshape(self._layers(member.layers, leading), -1, k, self._d)
            z = g.join([leading, trailing], 1)
        hidden, logits = self._head(member.head, z)
        if member.ramps is None:
            return logits
        return g.op("Add", logits, ramp_logits(g, self.checkpoint, member.ramps, hidden, places))

    def _layers(self, layers: list[Layer], z: Value) -> Value:
        """Apply the layers to the leading tokens, from [batch, k, d] to [batch * k, d]."""
        z = self._swapped(z, -1, self._k)
        for layer in layers:
            z = self._g.op("Add", z, self._diam(layer, self._normalise(z, self._d)))
            z = self._g.op("Add", z, self._aium(layer, self._normalise(z, self._d)))
        return self._swapped(z, self._k, -1)

    def _swapped(self, z: Value, *shape: int) -> Value:
        """Reorder tokens into or out of the layers' order: feature-major, except in fp16."""
        if self._precision != "fp16":
            z = self._g.op("Transpose", self._g.reshape(z, *shape, self._d), perm=(1, 0, 2))
        return self._g.reshape(z, -1, self._d)

    def _constant(self, values: ArrayLike) -> Value:
        return self._g.constant(values, self._dtype)

    def _convert(self, x: Value, dtype: type[np.floating]) -> Value:
        return x if self._dtype is np.float32 else self._g.cast(x, dtype)

    def _embed(self, member: Member, places: SlotPlaces) -> Value:
        """Return the embeddings of Eq. 3, looked up or computed, [batch, f, d]."""
        g = self._g
        table = self._constant(member.table)
        base = g.op("Gather", table, places.slots)
        ahead = g.op("Gather", table, g.op("Add", places.slots, g.constant(1, np.int32)))
        fractions = g.reshape(self._convert(places.fractions, self._dtype), -1, self._f, 1)
        x = g.op("Add", base, g.op("Mul", g.op("Sub", ahead, base), fractions))
        if self._net.has_lookup:
            return x
        w1, b1, w2, b2 = map(self._constant, member.gated)
        gate = g.op("Tanh", g.op("Add", g.op("Mul", x, w1), b1))
        return g.op("Mul", gate, g.op("Add", g.op("Mul", x, w2), b2))

    def _normalise(self, z: Value, width: int) -> Project:
        """Apply LayerNorm, and return a function that projects the result.

        LayerNorm is in fp32: TensorRT takes the statistics in the input's type, and fp16 would
        overflow.
        """
        g = self._g
        ones = g.constant(np.ones(width), np.float32)
        x = g.op(
            "LayerNormalization", self._convert(z, np.float32), ones, epsilon=LAYER_NORM_EPSILON
        )
        x = self._convert(x, self._dtype)
        self.normalised.append(x)
        if self._precision == "int8":
            return self._quantised(x, *self._ranges[len(self.normalised) - 1])
        return lambda weight, bias: self._linear(x, weight, bias)

    def _linear(self, x: Value, weight: Doubles, bias: Doubles | None) -> Value:
        if bias is None:
            return self._g.op("MatMul", x, self._constant(weight))
        return self._g.op("Gemm", x, self._constant(weight), self._constant(bias))

    def _quantised(self, x: Value, lowest: float, highest: float) -> Project:
        """Return a function that projects uint8 tokens by int8 weights.

        The tokens' scale is fixed, so that no row depends on its batch.
        """
        g = self._g
        scale = max(highest - lowest, 1e-6) / 255
        zero = g.constant(np.clip(round(-lowest / scale), 0, 255), np.uint8)
        tokens = g.op("QuantizeLinear", x, self._constant(scale), zero)

        def dequantised(integers: Value, scales: ArrayLike, zeros: Value, **axis: Any) -> Value:
            return g.op("DequantizeLinear", integers, self._constant(scales), zeros, **axis)

        def project(weight: Doubles, bias: Doubles | None) -> Value:
            scales = np.maximum(abs(weight).max(axis=0), 1e-4) / _LARGEST_WEIGHT
            operands = [
                dequantised(tokens, scale, zero),
                dequantised(
                    g.constant(np.round(weight / scales), np.int8),
                    scales,
                    g.constant(0 * scales, np.int8),
                    axis=1,
                ),
            ]
            if bias is not None:
                rounded = g.constant(np.round(bias / (scale * scales)), np.int32)
                operands.append(
                    dequantised(rounded, scale * scales, g.constant(0 * scales, np.int32), axis=0)
                )
            return g.op("Gemm", *operands)

        return project

    def _diam(self, layer: Layer, project: Project) -> Value:
        """Apply the directed inter-feature attention module (DiaM) of Eq. 2."""
        if self._precision != "fp16":
            return self._heads_in_place(layer, project)
        return self._heads_together(layer, project)

    def _attend(self, queries: Value, keys: Value, values: Value) -> Value:
        """Apply masked attention. The keys must be transposed already."""
        g = self._g
        mask = np.triu(np.full((self._k, self._k), MASKED * self._net.masked), 1)
        scores = g.op("Add", g.op("MatMul", queries, keys), self._constant(mask))
        return g.op("MatMul", g.op("Softmax", scores, axis=-1), values)

    def _heads_in_place(self, layer: Layer, project: Project) -> Value:
        """Attend with the features outermost, so that onnxruntime fuses the transposes away."""
        g = self._g
        shape = (self._k, -1, self._net.d_head)
        queries, keys, values = (
            g.op("Transpose", g.reshape(project(*projection), *shape), perm=order)
            for projection, order in zip(
                layer.projections, ((1, 0, 2), (1, 2, 0), (1, 0, 2)), strict=True
            )
        )
        mixed = g.op("Transpose", self._attend(queries, keys, values), perm=(1, 0, 2))
        return g.reshape(mixed, -1, self._d)

    def _heads_together(self, layer: Layer, project: Project) -> Value:
        """Attend on [batch, heads, tokens, width], the form that TensorRT fuses. It is for fp16."""
        g, k, h, d_head = self._g, self._k, self._h, self._net.d_head
        width = max(d_head, HEAD_WIDTH) if k >= _FEWEST_TOKENS_TO_PAD else d_head

        def widen(array: Doubles) -> Doubles:
            split = array.reshape(-1, h, d_head)
            padded = np.pad(split, ((0, 0), (0, 0), (0, width - d_head)))
            return padded.reshape(*array.shape[:-1], -1)

        def heads(weight: Doubles, bias: Doubles | None, *order: int) -> Value:
            tokens = project(widen(weight), None if bias is None else widen(bias))
            return g.op("Transpose", g.reshape(tokens, -1, k, h, width), perm=order)

        query, key, value = layer.projections
        mixed = self._attend(
            heads(*query, 0, 2, 1, 3), heads(*key, 0, 2, 3, 1), heads(*value, 0, 2, 1, 3)
        )
        mixed = g.op("Transpose", mixed, perm=(0, 2, 1, 3))
        if width > d_head:
            mixed = g.op("Slice", mixed, *(g.constant([i], np.int64) for i in (0, d_head, 3)))
        return g.reshape(mixed, -1, self._d)

    def _aium(self, layer: Layer, project: Project) -> Value:
        """Apply the attentive intra-feature update module (AiuM) of Eq. 1."""
        gate = self._g.op("Tanh", project(layer.gate.weight, layer.gate.bias))
        return self._g.op("Mul", gate, project(layer.update.weight, layer.update.bias))

    def _block(self, block: Block, stream: Value) -> Value:
        g, inner = self._g, block.inner
        x = self._normalise(stream, len(inner.bias))(inner.weight, inner.bias)
        x = g.op("Mul", x, g.op("Sigmoid", x))
        return g.op("Add", stream, self._linear(x, block.outer.weight, block.outer.bias))

    def _head(self, head: Head, z: Value) -> tuple[Value, Value]:
        """Return the output of the head's last activation, a PReLU, and the logits, in fp32."""
        g, f, d = self._g, self._f, self._d
        if head.pools is None:  # Eq. 4 compresses the features, then the embedding
            assert head.hidden is not None
            columns = g.op("Transpose", g.reshape(z, -1, f, d), perm=(0, 2, 1))
            hidden = self._linear(g.reshape(columns, -1, f), head.hidden.weight, head.hidden.bias)
            n_logits = len(head.hidden.bias)
            hidden = g.op("Transpose", g.reshape(hidden, -1, d, n_logits), perm=(0, 2, 1))
            hidden = g.reshape(hidden, -1, d)
        else:
            weighted = g.op("Mul", g.reshape(z, -1, 1, f, d), self._constant(head.pools))
            pooled = g.op("ReduceSum", weighted, g.constant([2], np.int64), keepdims=0)
            hidden = g.reshape(pooled, -1, len(head.pools) * d)
            if head.hidden:
                hidden = self._linear(hidden, head.hidden.weight, head.hidden.bias)
            for block in head.blocks:
                hidden = self._block(block, hidden)
            n_logits = len(head.output.bias)
        hidden = g.op("LeakyRelu", self._convert(hidden, np.float32), alpha=head.slope)
        weight, bias = (g.constant(t, np.float32) for t in (head.output.weight, head.output.bias))
        if len(head.output.bias) > head.output.weight.shape[1]:  # Eq. 4, with a bias for each class
            products = g.reshape(g.op("MatMul", hidden, weight), -1, n_logits)
            return hidden, g.op("Add", products, bias)
        return hidden, g.reshape(g.op("Gemm", hidden, weight, bias), -1, n_logits)
