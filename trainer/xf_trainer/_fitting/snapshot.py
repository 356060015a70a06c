"""A training run's state as bytes, with no pickle."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from xf_runtime._base import InputError, opt
from xf_runtime._format import CHECKSUM_LENGTH, sha256


def dump(
    facts: dict[str, Any], networks: Mapping[str, nn.Module], state: Sequence[Tensor]
) -> bytes:
    tensors = {"facts": torch.frombuffer(bytearray(json.dumps(facts).encode()), dtype=torch.uint8)}
    for name, network in networks.items():
        tensors |= {f"{name}/{key}": value for key, value in network.state_dict().items()}
    tensors |= {f"state/{i}": value for i, value in enumerate(state)}
    content = safetensors.torch.save({key: value.cpu().clone() for key, value in tensors.items()})
    return content + sha256(content).encode()


def restore(
    content: bytes, networks: Mapping[str, nn.Module], state: Sequence[Tensor]
) -> dict[str, Any]:
    """Load the networks and the optimisers' state in place, and return the facts."""
    content, checksum = content[:-CHECKSUM_LENGTH], content[-CHECKSUM_LENGTH:]
    if sha256(content).encode() != checksum:
        raise InputError(
            f"The interrupted run's state is damaged. Pass {opt.overwrite(True)} to start again."
        )
    tensors = safetensors.torch.load(content)

    def under(prefix: str) -> dict[str, torch.Tensor]:
        return {
            k.removeprefix(prefix): v.clone() for k, v in tensors.items() if k.startswith(prefix)
        }

    saved = under("state/")
    if {k: v.shape for k, v in saved.items()} != {str(i): v.shape for i, v in enumerate(state)}:
        raise InputError(
            f"The interrupted run is another release's. Pass {opt.overwrite(True)} to start again."
        )
    for name, network in networks.items():
        network.load_state_dict(under(f"{name}/"))
    for i, value in enumerate(state):
        value.copy_(saved[str(i)])
    facts: dict[str, Any] = json.loads(tensors["facts"].numpy().tobytes())
    return facts
