"""The graph's main part: from slots to logits, for one member."""

import numpy as np
from numpy.typing import ArrayLike

from xf_export._builder import Builder, Value
from xf_export._checkpoint import LAYER_NORM_EPSILON, Checkpoint, Head, Layer, Linear, Member, steps
from xf_export._preprocessing import Located
from xf_runtime._arrays import Doubles

# Finite in fp16, with room to add a score, and so low that its exponential is exactly zero.
MASKED = -30_000.0


class Network:
    """Tokens are the rows of one [batch * f, d] matrix, so each projection is one product."""

    def __init__(self, g: Builder, checkpoint: Checkpoint, dtype: type[np.floating]) -> None:
        self._g, self._dtype, self._slots = g, dtype, checkpoint.slots
        self._net = net = checkpoint.card.architecture
        self._f, self._d, self._h = len(checkpoint.card.order), net.d_model, net.n_heads

    def logits(self, member: Member, located: Located) -> Value:
        """float32 [batch, n_logits]."""
        z = self._g.reshape(self._embed(member, located), -1, self._d)
        for layer in member.layers:
            z = self._g.op("Add", z, self._diam(layer, self._normalise(z)))
            z = self._g.op("Add", z, self._aium(layer, self._normalise(z)))
        return self._head(member.head, z)

    def _constant(self, values: ArrayLike) -> Value:
        return self._g.constant(values, self._dtype)

    def _convert(self, x: Value, dtype: type[np.floating]) -> Value:
        return x if self._dtype is np.float32 else self._g.cast(x, dtype)

    def _interpolate(self, table: Doubles, located: Located) -> Value:
        """[n_slots, width] to [batch, f, width]."""
        g = self._g
        base, step = (
            g.op("Gather", self._constant(t), located.slots) for t in (table, steps(table))
        )
        fractions = g.reshape(self._convert(located.fractions, self._dtype), -1, self._f, 1)
        return g.op("Add", base, g.op("Mul", step, fractions))

    def _embed(self, member: Member, located: Located) -> Value:
        """Eq. 3, computed or looked up."""
        g, x = self._g, self._interpolate(member.table, located)
        if self._net.lookup:
            return x
        w1, b1, w2, b2 = map(self._constant, member.gated)
        gate = g.op("Tanh", g.op("Add", g.op("Mul", x, w1), b1))
        return g.op("Mul", gate, g.op("Add", g.op("Mul", x, w2), b2))

    def _normalise(self, z: Value) -> Value:
        """The operator takes its statistics in fp32, whatever the type of its input."""
        ones, zeros = self._constant(np.ones(self._d)), self._constant(np.zeros(self._d))
        return self._g.op("LayerNormalization", z, ones, zeros, epsilon=LAYER_NORM_EPSILON)

    def _linear(self, x: Value, linear: Linear) -> Value:
        return self._g.op("Gemm", x, self._constant(linear.weight), self._constant(linear.bias))

    def _diam(self, layer: Layer, x: Value) -> Value:
        """Eq. 2."""
        g, f, d, h = self._g, self._f, self._d, self._h

        def heads(tokens: Value, *order: int) -> Value:
            return g.op("Transpose", g.reshape(tokens, -1, f, h, d // h), perm=order)

        queries = heads(self._linear(x, layer.query), 0, 2, 1, 3)
        keys = heads(g.op("MatMul", x, self._constant(layer.key)), 0, 2, 3, 1)
        values = heads(self._linear(x, layer.value), 0, 2, 1, 3)
        mask = self._constant(np.triu(np.full((1, 1, f, f), MASKED * self._net.masked), 1))
        weights = g.op("Softmax", g.op("Add", g.op("MatMul", queries, keys), mask), axis=-1)
        mixed = g.op("Transpose", g.op("MatMul", weights, values), perm=(0, 2, 1, 3))
        return g.reshape(mixed, -1, d)

    def _aium(self, layer: Layer, x: Value) -> Value:
        """Eq. 1."""
        gate = self._g.op("Tanh", self._linear(x, layer.gate))
        return self._g.op("Mul", gate, self._linear(x, layer.update))

    def _head(self, head: Head, z: Value) -> Value:
        """Two linear layers around a PReLU. The last is in fp32, whatever the precision."""
        g, f, d = self._g, self._f, self._d
        if head.pools is None:  # Eq. 4 compresses the features, then the embedding
            columns = g.op("Transpose", g.reshape(z, -1, f, d), perm=(0, 2, 1))
            hidden = self._linear(g.reshape(columns, -1, f), head.hidden)
            n_logits = len(head.hidden.bias)
            hidden = g.op("Transpose", g.reshape(hidden, -1, d, n_logits), perm=(0, 2, 1))
            hidden = g.reshape(hidden, -1, d)
        else:
            weighted = g.op("Mul", g.reshape(z, -1, 1, f, d), self._constant(head.pools))
            pooled = g.op("ReduceSum", weighted, g.constant([2], np.int64), keepdims=0)
            hidden = self._linear(g.reshape(pooled, -1, len(head.pools) * d), head.hidden)
            n_logits = len(head.output.bias)
        hidden = g.op("LeakyRelu", self._convert(hidden, np.float32), alpha=head.slope)
        weight, bias = (g.constant(t, np.float32) for t in (head.output.weight, head.output.bias))
        return g.reshape(g.op("Gemm", hidden, weight, bias), -1, n_logits)
