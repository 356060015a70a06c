"""A training run's state as bytes, with no pickle."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import safetensors.torch
import torch
from torch import nn

from xf_runtime._base import InputError
from xf_runtime._format import CHECKSUM_LENGTH, sha256
from xf_trainer._fitting.optimisers import Optimiser


def dump(
    facts: dict[str, Any], networks: Mapping[str, nn.Module], optimisers: Sequence[Optimiser]
) -> bytes:
    tensors = {"facts": torch.frombuffer(bytearray(json.dumps(facts).encode()), dtype=torch.uint8)}
    for name, network in networks.items():
        tensors |= {f"{name}/{key}": value for key, value in network.state_dict().items()}
    for i, optimiser in enumerate(optimisers):
        tensors |= {f"{i}/{j}": value for j, value in enumerate(optimiser.state)}
    content = safetensors.torch.save({key: value.cpu().clone() for key, value in tensors.items()})
    return content + sha256(content).encode()


def restore(
    content: bytes, networks: Mapping[str, nn.Module], optimisers: Sequence[Optimiser]
) -> dict[str, Any]:
    """Load the networks and optimisers in place, and return the facts."""
    content, checksum = content[:-CHECKSUM_LENGTH], content[-CHECKSUM_LENGTH:]
    if sha256(content).encode() != checksum:
        raise InputError("The interrupted run's state is damaged. Pass --overwrite to start again.")
    tensors = safetensors.torch.load(content)

    def under(prefix: str) -> dict[str, torch.Tensor]:
        return {
            k.removeprefix(prefix): v.clone() for k, v in tensors.items() if k.startswith(prefix)
        }

    for name, network in networks.items():
        network.load_state_dict(under(f"{name}/"))
    for i, optimiser in enumerate(optimisers):
        for j, value in enumerate(optimiser.state):
            if f"{i}/{j}" not in tensors:
                raise InputError(
                    "The interrupted run is another release's. Pass --overwrite to start again."
                )
            value.copy_(tensors[f"{i}/{j}"])
    facts: dict[str, Any] = json.loads(tensors["facts"].numpy().tobytes())
    return facts
