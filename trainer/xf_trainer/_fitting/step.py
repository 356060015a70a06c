"""The batches and the noise of training steps, shared by the kernel's steps and torch's."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from itertools import repeat
from typing import NamedTuple, Self, TypeVar

import numpy as np
import torch
from torch import Generator, Tensor

from xf_runtime._base import Integers
from xf_trainer._fitting.feeds import Feed
from xf_trainer._fitting.problem import Problem
from xf_trainer._model import MIXUPS, Examples, ExcelFormer, Mix, Noise, dropout
from xf_trainer._settings import Recipe

T = TypeVar("T")

_UNSEEN_RATE = 0.02  # of a category's cells, so that the network learns what to make of a new level
_BLOCK_DROPOUT_FACTOR = 3  # the blocks' dropout, as a multiple of the features'
_MAX_DROPOUT = 0.9
# Drawing noise takes longer than a small network takes to learn from it. So a round draws it for a
# few batches' rows, and each step takes another window of them.
_NOISE_BATCHES = 3
_WINDOW_STRIDE = 7_919  # a prime


class Step(NamedTuple):
    number: int
    """The step's index, counted from 0."""
    done: float
    """The share of the schedule that has passed, at the middle of the step."""


class Stepper(ABC):
    """A trainer of one network on batches of rows, which keeps a moving average of the weights."""

    state: list[Tensor]
    """The optimisers' tensors, changed only in place so that a snapshot can be copied in."""

    def __init__(
        self,
        problem: Problem,
        network: ExcelFormer,
        recipe: Recipe,
        feed: Feed,
        seed: int,
    ) -> None:
        self.network, self.average = network, copy.deepcopy(network)
        self.random = Generator(problem.positions.device)
        self._problem, self._recipe, self._feed, self._seed = problem, recipe, feed, seed
        self.batch_size = min(recipe.batch_size, feed.most_in_a_batch)
        self._information = problem.tensor(problem.information[list(problem.order)]).float()

    @abstractmethod
    def start_round(self, step: int, strength: float) -> None:
        """Prepare a round from `step` on, with `strength` times the recipe's mixup and dropout."""

    @classmethod
    @abstractmethod
    def take_steps(cls, steppers: Sequence[Self], steps: Sequence[Step]) -> None:
        """Let each network learn from its next batch."""

    @abstractmethod
    def round_loss(self) -> float:
        """Return the mean loss of the steps since `start_round`."""

    def _batches(
        self, first_step: int, convert: Callable[[Integers], Sequence[T]]
    ) -> Iterator[tuple[Examples, T]]:
        """Yield each batch from `first_step` on, with the examples that it indexes."""
        feed, loss = self._feed, self._problem.loss
        for examples, batches in feed.batches(self.batch_size, first_step, self._seed, loss):
            yield from zip(repeat(examples), convert(batches))

    def _draw_noise(self, step: int, strength: float) -> Noise:
        recipe, net = self._recipe, self.network.shape
        n_rows = _NOISE_BATCHES * self.batch_size
        self.random.manual_seed(self._seed * 2**24 + step)

        def scales(rate: float, *shape: int) -> Tensor:
            ones = torch.ones(n_rows, *shape, device=self.random.device)
            return dropout(ones, min(rate, _MAX_DROPOUT), self.random)

        f = len(self._information)
        rate = strength * recipe.feature_dropout
        token_scales = scales(rate, f)
        mix = Mix.none(token_scales, f, net.d_model)
        if recipe.mix in MIXUPS:
            random = np.random.default_rng([self._seed, step, 1])
            shares = random.beta(recipe.mix_alpha, recipe.mix_alpha, n_rows).astype(np.float32)
            shares[random.random(n_rows) >= strength * recipe.mix_share] = 1
            mix = MIXUPS[recipe.mix](
                self._problem.tensor(shares), self._information, net.d_model, self.random
            )
        return Noise(
            mix,
            scales(_BLOCK_DROPOUT_FACTOR * rate, net.n_blocks, net.d_block),
            token_scales,
            scales(_UNSEEN_RATE, self._problem.dataset.schema.n_categories).sign(),
        )

    def _window(self, step: int) -> slice:
        """Return the rows of the round's noise that this step takes."""
        start = step * _WINDOW_STRIDE % ((_NOISE_BATCHES - 1) * self.batch_size + 1)
        return slice(start, start + self.batch_size)

    def _averaging(self, step: int) -> float:
        """Return a step's weight in the average: high at first, to forget the initial weights."""
        return max(1 - self._recipe.averaging, 9 / (step + 10))
