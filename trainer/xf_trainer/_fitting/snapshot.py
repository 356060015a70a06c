"""A training run's state as bytes, with no pickle."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import safetensors.torch
import torch
from torch import nn
from torch.optim import Optimizer

from xf_runtime._base import InputError
from xf_runtime._format import CHECKSUM_LENGTH, sha256


def dump(
    facts: dict[str, Any], networks: Mapping[str, nn.Module], optimisers: Sequence[Optimizer]
) -> bytes:
    tensors = {"facts": torch.frombuffer(bytearray(json.dumps(facts).encode()), dtype=torch.uint8)}
    for name, network in networks.items():
        tensors |= {f"{name}/{key}": value for key, value in network.state_dict().items()}
    for i, optimiser in enumerate(optimisers):
        for j, state in optimiser.state_dict()["state"].items():
            tensors |= {f"{i}/{j}/{key}": value for key, value in state.items()}
    content = safetensors.torch.save({key: value.cpu().clone() for key, value in tensors.items()})
    return content + sha256(content).encode()


def restore(
    content: bytes, networks: Mapping[str, nn.Module], optimisers: Sequence[Optimizer]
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
        indices = {key.partition("/")[0] for key in under(f"{i}/")}
        state = {int(j): under(f"{i}/{j}/") for j in indices}
        optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
    facts: dict[str, Any] = json.loads(tensors["facts"].numpy().tobytes())
    return facts
