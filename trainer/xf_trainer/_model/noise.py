"""All that is random in a step of training, drawn beforehand: a network is a pure function."""

from dataclasses import dataclass

import torch
from torch import Tensor

from xf_trainer._model.mixup import Mix


@dataclass(frozen=True)
class Noise:
    mix: Mix
    unit_scales: Tensor
    """[batch, n_blocks, d_block]: the dropout in the head's blocks."""
    token_scales: Tensor
    """[batch, f]: the dropout of whole tokens, before the head."""
    known_levels: Tensor
    """[batch, n_categories]: a zero passes the cell off as unseen."""

    def tensors(self) -> tuple[Tensor, ...]:
        return (*vars(self.mix).values(), self.unit_scales, self.token_scales, self.known_levels)

    @classmethod
    def of(cls, *tensors: Tensor) -> "Noise":
        """Undo `tensors`."""
        return cls(Mix(*tensors[:3]), *tensors[3:])

    def __getitem__(self, rows: slice) -> "Noise":
        return Noise.of(*(tensor[rows] for tensor in self.tensors()))

    def packed(self) -> Tensor:
        """Return one row for each row, as runtime/kernel/training/layout.h lays it out."""
        mix, units = self.mix, self.unit_scales.flatten(1)
        parts = mix.dimensions, units, mix.features, self.token_scales, self.known_levels
        return torch.cat(parts, 1)
