"""Stored weights to a `Checkpoint`, by the architecture version in their card."""

from pathlib import Path

import safetensors.numpy

from xf_export._architectures.checkpoint import Checkpoint
from xf_export._architectures.v1 import fold_v1
from xf_runtime._format import Card

_FOLDS = {1: fold_v1}


def fold(card: Card, weights: bytes) -> Checkpoint:
    return _FOLDS[card.architecture_version](card, safetensors.numpy.load(weights))


def read_checkpoint(folder: Path) -> Checkpoint:
    card = Card.read(folder)
    return fold(card, card.read_weights(folder))
