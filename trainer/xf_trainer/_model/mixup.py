"""The paper's two mixups. Each row's partner is the one before it in the shuffled batch."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Generator, Tensor


@dataclass(frozen=True)
class Mix:
    """What each row keeps of its own, as ones and zeros. The rest is its partner's."""

    dimensions: Tensor  # [batch, d]
    features: Tensor  # [batch, f]
    label_shares: Tensor  # [batch, 1]

    @classmethod
    def none(cls, like: Tensor, f: int, d: int) -> "Mix":
        """For as many rows as `like` has, on its device."""
        return cls(*(torch.ones(len(like), size, device=like.device) for size in (d, f, 1)))

    def tokens(self, z: Tensor) -> Tensor:
        """z is [f, batch, d]."""
        return z.roll(1, 1).lerp(z, (self.features.T[:, :, None] * self.dimensions).to(z.dtype))

    def losses(
        self, loss_of: Callable[[Tensor], Tensor], targets: Tensor, weights: Tensor
    ) -> Tensor:
        """The two rows' weighted losses, mixed. For most losses a mixed label would not do."""
        own, partners = loss_of(targets) * weights, loss_of(targets.roll(1, 0)) * weights.roll(1)
        return partners.lerp(own, self.label_shares[:, 0])


def hidden_mix(shares: Tensor, information: Tensor, d: int, random: Generator) -> Mix:
    """Hidden-Mix (Eq. 5): take some embedding dimensions, alike in every feature, from a partner.

    A row keeps about `shares` [batch] of its own.
    """
    kept = _choose(shares, d, random)
    return Mix(kept, kept.new_ones(len(kept), len(information)), kept.mean(1, keepdim=True))


def swap_mix(shares: Tensor, information: Tensor, d: int, random: Generator) -> Mix:
    """Swap-Mix (Eq. 6 and 7): take whole features from a partner.

    The row's own label weighs as much as its own features' share of `information` [f].
    """
    kept = _choose(shares, len(information), random)
    information = torch.where(information.sum() > 0, information, 1.0)
    weight = (kept * information).sum(1, keepdim=True) / information.sum()
    return Mix(kept.new_ones(len(kept), d), kept, weight)


MIXUPS = {"hidden": hidden_mix, "swap": swap_mix}


def _choose(shares: Tensor, size: int, random: Generator) -> Tensor:
    draws = torch.rand(len(shares), size, generator=random, device=shares.device)
    return (draws < shares[:, None]).float()
