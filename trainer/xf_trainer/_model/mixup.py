"""The paper's two mixups. Each row's partner is the one before it in the shuffled batch."""

import torch
from torch import Generator, Tensor


def hidden_mix(z: Tensor, y: Tensor, shares: Tensor, random: Generator) -> tuple[Tensor, Tensor]:
    """Hidden-Mix (Eq. 5): take some embedding dimensions, alike in every feature, from a partner.

    z is [f, batch, d], y is [batch, n_logits], and a row keeps about `shares` [batch] of its own.
    """
    kept = _choose(shares, z.shape[2], random)  # [batch, d]
    return z.roll(1, 1).lerp(z, kept), y.roll(1, 0).lerp(y, kept.mean(1, keepdim=True))


def swap_mix(
    z: Tensor, y: Tensor, shares: Tensor, information: Tensor, random: Generator
) -> tuple[Tensor, Tensor]:
    """Swap-Mix (Eq. 6 and 7): take whole features from a partner.

    The row's own label weighs as much as its own features' share of `information` [f].
    """
    kept = _choose(shares, z.shape[0], random)  # [batch, f]
    information = torch.where(information.sum() > 0, information, 1.0)
    weight = (kept * information).sum(1, keepdim=True) / information.sum()
    return z.roll(1, 1).lerp(z, kept.T[:, :, None]), y.roll(1, 0).lerp(y, weight)


def _choose(shares: Tensor, size: int, random: Generator) -> Tensor:
    draws = torch.rand(len(shares), size, generator=random, device=shares.device)
    return (draws < shares[:, None]).float()
