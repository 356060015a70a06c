"""The paper's two mixups. Each row's partner is the one before it in the shuffled batch."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Generator, Tensor


@dataclass(frozen=True)
class Mix:
    """The masks of a mixup: 1 where a row keeps its value, and 0 where it takes its partner's."""

    dimensions: Tensor  # [batch, d]
    features: Tensor  # [batch, f]
    label_shares: Tensor  # [batch, 1]

    @classmethod
    def none(cls, like: Tensor, f: int, d: int) -> "Mix":
        """Return masks that mix nothing, for as many rows as `like` has and on the same device."""
        return cls(*(torch.ones(len(like), size, device=like.device) for size in (d, f, 1)))

    def tokens(self, z: Tensor) -> Tensor:
        """Return the tokens z [f, batch, d], each row's mixed with its partner's."""
        return z.roll(1, 1).lerp(z, (self.features.T[:, :, None] * self.dimensions).to(z.dtype))

    def rows(self, values: Tensor) -> Tensor:
        """Return values [batch, n], each row's mixed with its partner's as their labels are."""
        return values.roll(1, 0).lerp(values, self.label_shares)

    def losses(
        self,
        loss_of: Callable[[Tensor, Tensor], Tensor],
        logits: Tensor,
        offsets: Tensor,
        targets: Tensor,
        weights: Tensor,
    ) -> Tensor:
        """Return a mix of the weighted losses on each row's target and its partner's, [batch].

        Most losses are not linear in the target, so mixing the targets would not be equivalent.
        The logits include each row's offset, and a partner's target is met with the partner's.
        """
        row_losses = loss_of(logits, targets) * weights
        partner_logits = logits + (offsets.roll(1, 0) - offsets)
        partner_losses = loss_of(partner_logits, targets.roll(1, 0)) * weights.roll(1)
        return partner_losses.lerp(row_losses, self.label_shares[:, 0])


def hidden_mix(shares: Tensor, information: Tensor, d: int, random: Generator) -> Mix:
    """Hidden-Mix (Eq. 5): take some embedding dimensions, alike in every feature, from a partner.

    `shares` [batch] is the expected share of its dimensions that each row keeps.
    """
    kept = _choose(shares, d, random)
    return Mix(kept, kept.new_ones(len(kept), len(information)), kept.mean(1, keepdim=True))


def swap_mix(shares: Tensor, information: Tensor, d: int, random: Generator) -> Mix:
    """Swap-Mix (Eq. 6 and 7): take whole features from a partner.

    The weight of a row's label is the share of `information` [f] in the features that it keeps.
    """
    kept = _choose(shares, len(information), random)
    information = torch.where(information.sum() > 0, information, 1.0)
    weight = (kept * information).sum(1, keepdim=True) / information.sum()
    return Mix(kept.new_ones(len(kept), d), kept, weight)


MIXUPS = {"hidden": hidden_mix, "swap": swap_mix}


def _choose(shares: Tensor, size: int, random: Generator) -> Tensor:
    draws = torch.rand(len(shares), size, generator=random, device=shares.device)
    return (draws < shares[:, None]).float()
