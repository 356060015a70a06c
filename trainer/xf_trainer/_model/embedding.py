"""From inputs to a token for each feature: Eq. 3, plus a vector that is looked up."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Generator, Tensor, nn

from xf_runtime._base import UNSEEN_CODE, Codes, Flags, Floats, Integers
from xf_runtime._format import N_KNOTS
from xf_trainer._dataset import Halves, Scaling
from xf_trainer._model.inputs import Inputs

_N_SLOTS = N_KNOTS + 1
# A gain and a gap's vector are single parameters, while a number's vector is a sum of many
# increments. These factors make the single parameters learn faster, to keep up.
GAIN_RATE = 3.0
MISSING_RATE = 4.0
_GAP_SPREAD = 3.0
_NEW_LEVEL_RATE = 50.0  # an update's learning rate is too low for a vector that starts at zero
_COMMON_GAP = 30  # rows


@dataclass(frozen=True)
class Tables:
    """The scalings and category statistics that are fitted to the rows before any training."""

    scaling: Scaling
    code_starts: Codes  # [n_categories]
    category_values: Floats  # [n_codes]
    category_rows: Codes  # [n_codes]
    profiled: Integers  # [n_profiled]
    category_profiles: Halves  # [n_codes, width]
    directions: Integers  # [n_numbers]
    bypassed: Flags  # [n_numbers]


class Embedding(nn.Module):
    """The layer that makes a token of each feature.

    With `lookup_rate` above zero, a number's token is piecewise linear between its knots. The token
    at each knot is Eq. 3 plus a running sum of learned increments, outward from the median.
    Neighbouring knots thus share most of what they learn. A missing number, and each common level
    of a category, has a vector of its own. A level's profile is projected and added. The token of a
    number that bypasses the layers is zero.
    """

    values: Tensor
    middles: Tensor
    lookup_rate: Tensor
    code_starts: Tensor
    category_rows: Tensor
    profiled: Tensor
    is_token: Tensor | None
    inherited_numbers: Tensor | None
    inherited_codes: Tensor | None
    level_rates: Tensor

    def __init__(self, tables: Tables, d: int, lookup_rate: float, random: Generator) -> None:
        super().__init__()
        self.tables = tables
        self.has_lookup = lookup_rate > 0
        self.n_numbers = n_numbers = len(tables.scaling.knots)
        for name, array in (
            ("values", tables.scaling.values),
            ("middles", tables.scaling.middles),
            ("lookup_rate", np.array(lookup_rate, np.float32)),
            ("code_starts", tables.code_starts),
            ("category_rows", tables.category_rows),
            ("profiled", tables.profiled),
        ):
            self.register_buffer(name, torch.from_numpy(array), persistent=False)
        is_token = (
            torch.from_numpy(~tables.bypassed)[:, None, None] if tables.bypassed.any() else None
        )
        self.register_buffer("is_token", is_token, persistent=False)
        for name in ("inherited_numbers", "inherited_codes"):
            self.register_buffer(name, None, persistent=False)
        f = n_numbers + len(tables.code_starts)
        self.gated = nn.Parameter(0.5 * torch.randn(4, f, d, generator=random))  # W1, b1, W2, b2
        if lookup_rate:
            self.increments = nn.Parameter(torch.zeros(n_numbers, N_KNOTS, d))
            self.log_gains = nn.Parameter(torch.zeros(n_numbers, 1, 1))
            # A common gap starts far from every value, so that its interactions are found.
            spreads = _GAP_SPREAD * torch.from_numpy(tables.scaling.n_missing >= _COMMON_GAP)
            self.missing = nn.Parameter(
                spreads[:, None, None] * torch.randn(n_numbers, 1, d, generator=random)
            )
            self.levels = nn.Parameter(_initial_vectors(tables, d, random))
            self.register_buffer("level_rates", torch.ones(len(self.levels), 1), persistent=False)
            shape = len(tables.profiled), tables.category_profiles.shape[1], d
            self.projections = nn.Parameter(0.7 * torch.randn(shape, generator=random))

    def forward(self, inputs: Inputs) -> Tensor:
        """Return the tokens, [f, batch, d]: the numbers' and then the categories'."""
        tokens = []
        if self.n_numbers:
            tokens.append(self._masked(self._numbers(inputs.positions.T)))
        if len(self.code_starts):
            tokens.append(self._categories(inputs))
        return torch.cat(tokens) if len(tokens) > 1 else tokens[0]

    def hide_levels(self, inputs: Inputs, known_levels: Tensor) -> Inputs:
        """Return the inputs with an unseen code wherever `known_levels` is 0."""
        is_hidden = known_levels == 0
        return Inputs(
            inputs.positions,
            inputs.codes.masked_fill(is_hidden, UNSEEN_CODE),
            inputs.statistics.masked_fill(is_hidden, 0),
            inputs.profiles.masked_fill(is_hidden.index_select(1, self.profiled)[:, :, None], 0),
            inputs.offsets,
        )

    def _masked(self, of_numbers: Tensor) -> Tensor:
        return of_numbers if self.is_token is None else of_numbers * self.is_token

    def _numbers(self, positions: Tensor) -> Tensor:
        weights, values = self.gated[:, : self.n_numbers], self.values[:, :, None]
        if not self.has_lookup:
            return gated(interpolate(values, positions), weights)
        return interpolate(gated(values, weights) + self.number_offsets(), positions)

    def _categories(self, inputs: Inputs) -> Tensor:
        tokens = gated(
            inputs.statistics.T.contiguous()[:, :, None], self.gated[:, self.n_numbers :]
        )
        return self._with_levels(tokens, inputs) if self.has_lookup else tokens

    def _levels(self) -> Tensor:
        return self.levels * self.level_rates

    def _with_levels(self, tokens: Tensor, inputs: Inputs) -> Tensor:
        places = (inputs.codes + self.code_starts).T.flatten()
        tokens = tokens + self._levels().index_select(0, self.category_rows[places]).view_as(tokens)
        if self.inherited_codes is not None:
            tokens = tokens + self.inherited_codes[places].view_as(tokens)
        if not len(self.profiled):
            return tokens
        projected = inputs.profiles.transpose(0, 1).to(tokens.dtype) @ self.projections
        return tokens.index_add(0, self.profiled, projected)

    def number_offsets(self) -> Tensor:
        """Return the offset at each knot and then for a gap, [n_numbers, N_KNOTS + 1, d]."""
        sums = self.increments.cumsum(1)
        middles = self.middles[:, None, None].expand(-1, 1, sums.shape[2])
        offsets = (sums - sums.gather(1, middles)) * torch.exp(GAIN_RATE * self.log_gains)
        table = self.lookup_rate * torch.cat([offsets, MISSING_RATE * self.missing], 1)
        return table if self.inherited_numbers is None else table + self.inherited_numbers

    def stored(self, number_values: Floats) -> dict[str, Tensor]:
        """Return the tensors that the model format stores.

        The offsets make up for any difference between this network's scaling and `number_values`.
        """
        of_numbers, of_categories = self.gated.split([self.n_numbers, len(self.code_starts)], 1)
        masked = self._masked(of_numbers.transpose(0, 1)).transpose(0, 1)
        tensors = {
            "gated": torch.cat([masked, of_categories], 1),
            "category_values": torch.tensor(self.tables.category_values),
        }
        if self.has_lookup:
            trained = gated(self.values[:, :, None], of_numbers)
            shared = gated(self.values.new_tensor(number_values)[:, :, None], of_numbers)
            tensors["number_offsets"] = self._masked(self.number_offsets() + (trained - shared))
            tensors["category_offsets"], tensors["category_rows"] = self._category_offsets()
        return tensors

    def _category_offsets(self) -> tuple[Tensor, Tensor]:
        """Return the distinct offset vectors, and each code's row among them."""
        if not len(self.profiled) and self.inherited_codes is None:
            return self.levels, self.category_rows
        inherited = 0 if self.inherited_codes is None else self.inherited_codes
        offsets = self._levels()[self.category_rows] + inherited
        profiles = torch.from_numpy(self.tables.category_profiles).to(offsets)
        ends = [*self.tables.code_starts.tolist(), len(offsets)]
        for i, projection in zip(self.tables.profiled.tolist(), self.projections, strict=True):
            offsets[ends[i] : ends[i + 1]] += profiles[ends[i] : ends[i + 1]] @ projection
        keys = offsets.detach().cpu().numpy().view(f"V{4 * offsets.shape[1]}").ravel()
        _, firsts, rows = np.unique(keys, return_index=True, return_inverse=True)
        return offsets[torch.from_numpy(firsts)], torch.from_numpy(rows).int()

    @torch.no_grad()
    def inherit(self, stored: dict[str, Tensor]) -> None:
        """Start from stored tensors. Their offsets are frozen, and training adds to them."""
        self.gated.copy_(stored["gated"])
        if self.has_lookup:
            self.inherited_numbers = stored["number_offsets"]
            self.inherited_codes = stored["category_offsets"]
            self.level_rates[self.category_rows[stored["is_new"]]] = _NEW_LEVEL_RATE
            for weights in (self.missing, self.levels, self.projections):
                weights.zero_()


def _initial_vectors(tables: Tables, d: int, random: Generator) -> Tensor:
    """Return the initial vector of each level, [n_vectors, d].

    A column's levels start far apart if they are few, so that their interactions are found, and
    close together if they are many.
    """
    unseen = tables.category_rows[tables.code_starts + UNSEEN_CODE]
    firsts = tables.category_rows[tables.code_starts]
    sizes = np.diff(firsts, append=np.max(tables.category_rows, initial=-1) + 1)
    spreads = np.repeat(0.5 * np.minimum(1, 10 / sizes), sizes)
    spreads[unseen] = 0
    return torch.randn(len(spreads), d, generator=random) * torch.tensor(spreads).float()[:, None]


def gated(x: Tensor, weights: Tensor) -> Tensor:
    """Return Eq. 3 of x [f, n, 1] and weights [4, f, d], as [f, n, d]."""
    w1, b1, w2, b2 = weights[:, :, None]
    return torch.tanh(torch.addcmul(b1, x, w1)) * torch.addcmul(b2, x, w2)


def interpolate(table: Tensor, positions: Tensor) -> Tensor:
    """Interpolate table [f, _N_SLOTS, width] at positions [f, batch], giving [f, batch, width]."""
    f, _, width = table.shape
    below = positions.floor().clamp(max=_N_SLOTS - 2)
    starts = _N_SLOTS * torch.arange(f, device=table.device)
    slots = (below.long() + starts[:, None]).flatten()
    rows = table.reshape(-1, width)
    fractions = (positions - below).reshape(-1, 1)
    tokens = rows.index_select(0, slots).lerp(rows.index_select(0, slots + 1), fractions)
    return tokens.view(f, -1, width)
