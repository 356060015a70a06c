"""One step of training. Nothing here waits for the device."""

import copy
from collections.abc import Iterator
from functools import partial
from itertools import count, islice

import numpy as np
import torch
from torch import Generator, Tensor

from xf_runtime._base import UNSEEN_CODE, Integers
from xf_trainer._fitting.optimisers import make_optimisers, rate_factor
from xf_trainer._fitting.problem import Problem
from xf_trainer._model import MIXUPS, Examples, ExcelFormer, Inputs
from xf_trainer._settings import Recipe

_UNSEEN_RATE = 0.02


def batches(
    problem: Problem, rows: Integers, recipe: Recipe, seed: int, first_step: int
) -> Iterator[tuple[Tensor, Tensor]]:
    """Each step's rows, and the share of itself that each keeps in the mixup.

    An epoch depends only on the seed and its number, so a resumed run sees the same batches.
    """
    size = min(recipe.batch_size, len(rows))
    n_batches = len(rows) // size
    first_epoch, skipped = divmod(first_step, n_batches)
    for epoch in count(first_epoch):
        random, shape = np.random.default_rng([seed, epoch]), (n_batches, size)
        chosen = random.permutation(rows)[: n_batches * size].reshape(shape)
        shares = random.beta(recipe.mix_alpha, recipe.mix_alpha, shape).astype(np.float32)
        yield from zip(
            problem.tensor(chosen[skipped:]), problem.tensor(shares[skipped:]), strict=True
        )
        skipped = 0


class Stepper:
    def __init__(self, problem: Problem, network: ExcelFormer, recipe: Recipe) -> None:
        self.network = network
        self.average = copy.deepcopy(network)
        self.optimisers = make_optimisers(network, recipe)
        self.random = Generator(problem.positions.device)
        self.strength = 1.0
        """The part of the recipe's mixup and feature dropout that is applied."""
        self._learned = [weight for optimiser in self.optimisers for weight in optimiser.weights]
        self._weights = list(network.parameters())
        self._averages = list(self.average.parameters())
        self._recipe, self._objective = recipe, problem.objective
        self._information = problem.tensor(problem.information[list(problem.order)]).float()

    def __call__(self, batch: Examples, shares: Tensor, step: int, done: float) -> Tensor:
        """Learn from a batch, and return its loss."""
        loss = self._loss(batch, shares)
        gradients = iter(torch.autograd.grad(loss, self._learned))
        factor = rate_factor(self._recipe, done)
        with torch.no_grad():
            for optimiser in self.optimisers:
                own = list(islice(gradients, len(optimiser.weights)))
                optimiser.step(own, optimiser.rate * factor)
            # The average is short at first, to forget the initial weights.
            rate = max(1 - self._recipe.averaging, 9 / (step + 10))
            torch._foreach_lerp_(self._averages, self._weights, rate)  # type: ignore[arg-type]
        return loss.detach()

    def _loss(self, batch: Examples, shares: Tensor) -> Tensor:
        recipe, inputs, mix = self._recipe, self._forget_levels(batch.inputs), None
        if recipe.mix in MIXUPS:
            draws = torch.rand(len(shares), generator=self.random, device=shares.device)
            shares = shares.masked_fill(draws >= self.strength * recipe.mix_share, 1)
            mix = MIXUPS[recipe.mix](shares, self._information, recipe.d_model, self.random)
        logits = self.network(inputs, mix, self.random, self.strength * recipe.feature_dropout)
        loss_of = partial(self._objective.losses, logits)
        if mix is None:
            return (loss_of(batch.targets) * batch.weights).mean()
        return mix.losses(loss_of, batch.targets, batch.weights).mean()

    def _forget_levels(self, inputs: Inputs) -> Inputs:
        """Pass a few cells off as unseen, so that the network learns what to make of one."""
        codes = inputs.codes
        if not codes.shape[1]:
            return inputs
        hidden = torch.rand(codes.shape, generator=self.random, device=codes.device) < _UNSEEN_RATE
        return Inputs(
            inputs.positions,
            codes.masked_fill(hidden, UNSEEN_CODE),
            inputs.statistics.masked_fill(hidden, 0),
            inputs.profiles.masked_fill(hidden[:, self.network.embedding.profiled, None], 0),
        )
