"""The tensors that the native kernel reads, all of which the fp32 graph holds already."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from xf_export._architectures.checkpoint import Checkpoint, search_tables


def kernel_tensors(checkpoint: Checkpoint) -> dict[str, NDArray[Any]]:
    """Return the native kernel's tensors, by their names in docs/format.md.

    The network must suit the kernels.
    """
    tensors: dict[str, Any] = {
        "output_scale": checkpoint.output_scale,
        "output_bias": checkpoint.output_bias,
    }
    if len(checkpoint.slots.knots):
        tensors["knots"], tensors["widths"] = map(np.ravel, search_tables(checkpoint.slots))
        tensors["highest"] = checkpoint.slots.knots[:, -1]
    for i, member in enumerate(checkpoint.members):
        head = member.head
        weights: dict[str, Any] = {"table": member.table, "pools": head.pools, "slope": head.slope}
        linears = ({"hidden": head.hidden} if head.hidden else {}) | {"output": head.output}
        for j, block in enumerate(head.blocks):
            linears |= {f"blocks.{j}.inner": block.inner, f"blocks.{j}.outer": block.outer}
        if ramps := member.ramps:
            weights |= {"ramps.table": ramps.table, "ramps.weight": ramps.weight}
            linears |= {"ramps.shift": ramps.shift, "ramps.scale": ramps.scale}
        for j, layer in enumerate(member.layers):
            weights[f"layers.{j}.key.weight"] = layer.key
            for name in ("query", "value", "gate", "update"):
                linears[f"layers.{j}.{name}"] = getattr(layer, name)
        for name, linear in linears.items():
            weights |= {f"{name}.weight": linear.weight, f"{name}.bias": linear.bias}
        tensors |= {f"members.{i}.{name}": tensor for name, tensor in weights.items()}
    return {name: np.asarray(tensor) for name, tensor in tensors.items()}
