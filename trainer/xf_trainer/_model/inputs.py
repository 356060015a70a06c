"""Batches of rows in the form that the network takes."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Inputs:
    positions: Tensor  # [rows, n_numbers]: among the column's knots, or N_KNOTS if missing
    codes: Tensor  # [rows, n_categories]
    statistics: Tensor  # [rows, n_categories]: each code's mean target, without the row's own
    profiles: Tensor  # [rows, n_profiled, width]: likewise, for several classes
    offsets: Tensor  # [rows, 1]: what the linear path adds to the logits

    def __len__(self) -> int:
        return len(self.positions)

    def tensors(self) -> tuple[Tensor, ...]:
        return *self.embedded(), self.offsets

    def embedded(self) -> tuple[Tensor, ...]:
        """Return the tensors that become tokens."""
        return self.positions, self.codes, self.statistics, self.profiles

    def __getitem__(self, rows: Tensor | slice) -> "Inputs":
        return Inputs(*(tensor[rows] for tensor in self.tensors()))


@dataclass(frozen=True)
class Examples:
    inputs: Inputs
    targets: Tensor  # [rows, n_logits]; or [rows] class indices, for many classes
    weights: Tensor  # [rows]

    def __len__(self) -> int:
        return len(self.weights)

    def __getitem__(self, rows: Tensor) -> "Examples":
        return Examples(self.inputs[rows], self.targets[rows], self.weights[rows])

    @classmethod
    def joined(cls, *parts: "Examples") -> "Examples":
        tensors = ((*part.inputs.tensors(), part.targets, part.weights) for part in parts)
        *inputs, targets, weights = map(torch.cat, zip(*tensors, strict=True))
        return cls(Inputs(*inputs), targets, weights)
