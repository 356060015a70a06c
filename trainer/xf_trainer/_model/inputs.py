"""Rows as the network takes them."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Inputs:
    positions: Tensor  # [rows, n_numbers]: among the column's knots, or N_KNOTS if missing
    codes: Tensor  # [rows, n_categories]
    statistics: Tensor  # [rows, n_categories]: each code's mean target, without the row's own

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, rows: Tensor | slice) -> "Inputs":
        return Inputs(self.positions[rows], self.codes[rows], self.statistics[rows])

    def to(self, device: torch.device) -> "Inputs":
        return Inputs(self.positions.to(device), self.codes.to(device), self.statistics.to(device))
