"""The shape of a model's networks, as its card states it."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

# A looked-up value is fetched from a large table, and takes as long as several multiplications.
_LOOKUP_COST = 8


@dataclass(frozen=True, kw_only=True)
class Architecture:
    d_model: int
    n_heads: int
    n_layers: int
    """The number of transformer layers, which is 0 if `n_leading` is."""
    head: Literal["pooled", "paper"]
    has_lookup: bool
    """Whether a looked-up vector is added to the gated embedding."""
    masked: bool
    n_members: int
    n_leading: int
    """The number of first tokens that go through the layers. The rest go straight to the head."""
    n_pools: int
    has_hidden_layer: bool
    """Whether the head starts with a linear layer. If not, its blocks take the pooled sums."""
    n_blocks: int
    d_block: int
    """The width of the head's residual blocks, or 0 if it has none."""

    def to_json(self) -> dict[str, Any]:
        return {name.removeprefix("has_"): value for name, value in asdict(self).items()}

    @property
    def d_head(self) -> int:
        return self.d_model // self.n_heads

    def products(self, f: int) -> int:
        """Estimate the work of one row of `f` features, in multiplications."""
        d, k = self.d_model, self.n_leading
        layers = self.n_layers * k * d * (5 * d + k)
        head = (2 * self.n_blocks + self.has_hidden_layer) * max(self.d_block, 2 * d) ** 2
        return self.n_members * (f * d * (_LOOKUP_COST + self.n_pools) + layers + head)

    def activations(self, f: int) -> int:
        """Estimate how many values one row of `f` features keeps alive at once in the graph."""
        d, k = self.d_model, self.n_leading
        return max(8 * k, (4 + self.n_pools) * f) * d + 2 * self.n_heads * k * k + 4 * self.d_block

    @property
    def suits_kernels(self) -> bool:
        """Whether the network has the kernels' pooled head, mask and looked-up embeddings."""
        return self.head == "pooled" and self.masked and self.has_lookup
