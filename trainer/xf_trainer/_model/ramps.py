"""How a monotone number reaches the logits, without passing through the layers.

Each such number has N_RAMPS piecewise-linear maps, monotone in its direction. A ramp's heights are
summed over the numbers, shifted, bent up or down at zero, and scaled by a positive factor. The
network sets the shift and the factor from the other columns, so it can place and shape each effect,
but never reverse it.
"""

from typing import cast

import numpy as np
import torch
from torch import Generator, Tensor, nn
from torch.nn import functional

from xf_runtime._format import N_KNOTS, N_RAMPS
from xf_trainer._model.embedding import Tables, interpolate
from xf_trainer._model.linear import Linear
from xf_trainer._model.mixup import Mix

_RATE = 4.0  # how much faster a step's logarithm learns than the other weights do


class Ramps(nn.Module):
    places: Tensor
    middles: Tensor
    signs: Tensor
    first_steps: Tensor
    first_heights: Tensor

    def __init__(self, tables: Tables, d_hidden: int, n_logits: int, random: Generator) -> None:
        super().__init__()
        places = np.flatnonzero(tables.directions)
        scaling, n = tables.scaling, len(places)
        is_step = np.diff(scaling.knots[places]) > 0
        even = 4 * is_step / np.maximum(is_step.sum(axis=1, keepdims=True), 1)
        rises = np.diff(scaling.values[places, :-1]).clip(0)
        steps = (rises + even) * tables.directions[places, None]
        spreads = torch.rand(n, 1, N_RAMPS, generator=random) * 0.5 / n**0.5
        for name, tensor in (
            ("places", torch.from_numpy(places)),
            ("middles", torch.from_numpy(scaling.middles[places])),
            ("signs", torch.tensor([1.0, -1.0]).repeat(N_RAMPS // 2)),
            ("first_steps", torch.from_numpy(steps).float()[:, :, None] * spreads),
            ("first_heights", torch.zeros(n, 1, N_RAMPS)),
        ):
            self.register_buffer(name, tensor, persistent=False)
        self.log_steps = nn.Parameter(torch.zeros(n, N_KNOTS - 1, N_RAMPS))
        self.log_sizes = nn.Parameter(torch.zeros(n, 1, N_RAMPS))
        self.log_shapes = nn.Parameter(torch.zeros(n, N_KNOTS - 1, 1))
        self.missing = nn.Parameter(torch.zeros(n, 1, N_RAMPS))
        self.shift = Linear(d_hidden, N_RAMPS, 0.01, random)
        self.scale = Linear(d_hidden, N_RAMPS, 0.01, random)
        self.mixing = nn.Parameter(torch.full((N_RAMPS, n_logits), 2 / N_RAMPS))
        nn.init.normal_(cast(Tensor, self.shift.bias), 0, 0.3, random)
        nn.init.ones_(cast(Tensor, self.scale.bias))

    def table(self, dtype: torch.dtype = torch.float32) -> Tensor:
        """Return the height at each knot and then for a gap, [n, N_KNOTS + 1, N_RAMPS]."""
        logs = _RATE * (self.log_steps + self.log_sizes + self.log_shapes)
        sums = functional.pad((self.first_steps * logs.exp()).to(dtype).cumsum(1), (0, 0, 1, 0))
        heights = sums - sums.gather(1, self._at_middles) + self.first_heights
        return torch.cat([heights, _RATE * self.missing], 1)

    @property
    def _at_middles(self) -> Tensor:
        return self.middles[:, None, None].expand(-1, 1, N_RAMPS)

    def forward(self, hidden: Tensor, positions: Tensor, mix: Mix | None) -> Tensor:
        heights = interpolate(self.table(), positions[:, self.places].T).sum(0)
        heights = mix.rows(heights) if mix else heights
        bent = (self.signs * (self.shift(hidden) + heights)).relu() * self.signs
        logits: Tensor = (bent * self.scale(hidden).abs()) @ self.mixing.abs()
        return logits

    def stored(self) -> dict[str, Tensor]:
        linears = {k: v for k, v in self.named_parameters() if "." in k}
        return linears | {"table": self.table(torch.float64).float(), "weight": self.mixing}

    def inherit(self, stored: dict[str, Tensor]) -> None:
        """Initialise the ramps from the tensors that `stored` returned for an earlier model."""
        heights, missing = stored["table"].split([N_KNOTS, 1], 1)
        self.first_steps = heights.diff(dim=1)
        self.first_heights = heights.gather(1, self._at_middles)
        self.load_state_dict(
            stored | {"missing": missing / _RATE, "mixing": stored["weight"]}, strict=False
        )
