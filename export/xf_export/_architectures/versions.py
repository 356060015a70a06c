"""Stored weights to a `Checkpoint`, by the architecture version in their card."""

from dataclasses import replace
from pathlib import Path

import safetensors.numpy

from xf_export._architectures.checkpoint import Checkpoint
from xf_export._architectures.v1 import fold_v1
from xf_runtime._base import Encoded
from xf_runtime._format import Card

_FOLDS = {1: fold_v1}


def fold(card: Card, weights: bytes) -> Checkpoint:
    tensors = safetensors.numpy.load(weights)
    checkpoint = _FOLDS[card.architecture_version](card, tensors)
    if "background.numbers" not in tensors:
        return checkpoint
    return replace(
        checkpoint, background=Encoded(tensors["background.numbers"], tensors["background.codes"])
    )


def read_checkpoint(folder: Path) -> Checkpoint:
    card = Card.read(folder)
    return fold(card, card.read_weights(folder))
