"""The constants and sizes of a network, which the graph, both kernels and torch all read."""

from xf_runtime._format.architecture import Architecture
from xf_runtime._schema import Schema

N_KNOTS = 64
"""The number of knots of each numeric feature: a power of two, for the graph's binary search."""
N_RAMPS = 16
"""The number of ramps of each monotone column, in each member."""
HEAD_WIDTH = 16
"""The width of an attention head that tensor cores take whole, and that the presets choose."""
LAYER_NORM_EPSILON = 1e-5
LINKS = ("identity", "softmax", "log", "ordered", "ordered from zero", "each")
"""The functions from logits to outputs, in the order in which the kernels number them.

"each" gives every output the link of its target, where "softmax" is the sigmoid of one logit.
"""
LARGEST_LOG = 75.0
"""The log link clamps its input to this size, so that a prediction is positive and finite."""


def target_links(schema: Schema) -> list[int]:
    return [LINKS.index(part.link) for part in schema.task.parts]


def network_sizes(schema: Schema, net: Architecture) -> dict[str, int]:
    """Return the integers that a kernel is specialised to, by the kernels' names for them."""
    return {
        "n_numbers": schema.n_numbers,
        "n_categories": schema.n_categories,
        "n_members": net.n_members,
        "n_leading": net.n_leading,
        "n_layers": net.n_layers,
        "has_hidden_layer": int(net.has_hidden_layer),
        "n_blocks": net.n_blocks,
        "n_outputs": schema.task.width,
        "n_monotone": len(schema.monotone),
        "n_linear": len(schema.linear),
        "link": LINKS.index(schema.task.link),
        "exposure": -1 if schema.exposure is None else schema.exposure,
    }
