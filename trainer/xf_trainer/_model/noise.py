"""The random draws of a training step, made beforehand so that a network is a pure function."""

from dataclasses import dataclass

import torch
from torch import Tensor

from xf_trainer._model.mixup import Mix


@dataclass(frozen=True)
class Noise:
    mix: Mix
    unit_scales: Tensor
    """The dropout in the head's blocks, [batch, n_blocks, d_block]."""
    token_scales: Tensor
    """The dropout of whole tokens before the head, [batch, f]."""
    known_levels: Tensor
    """A mask, [batch, n_categories], that is 0 where a level is to be treated as unseen."""

    def tensors(self) -> tuple[Tensor, ...]:
        return (*vars(self.mix).values(), self.unit_scales, self.token_scales, self.known_levels)

    @classmethod
    def of(cls, *tensors: Tensor) -> "Noise":
        """Rebuild the noise from what the `tensors` method returns."""
        return cls(Mix(*tensors[:3]), *tensors[3:])

    def __getitem__(self, rows: slice) -> "Noise":
        return Noise.of(*(tensor[rows] for tensor in self.tensors()))

    def packed(self) -> Tensor:
        """Return the noise as one matrix, in the layout of runtime/kernel/training/layout.h."""
        mix, units = self.mix, self.unit_scales.flatten(1)
        parts = mix.dimensions, units, mix.features, self.token_scales, self.known_levels
        return torch.cat(parts, 1)
