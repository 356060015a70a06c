"""Training steps in torch, with several networks as one batch. No step waits for the device."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, Self

import torch
from torch import Tensor
from torch.func import functional_call, vmap
from torch.nn import functional

from xf_trainer._fitting.feeds import Feed
from xf_trainer._fitting.optimisers import make_optimisers, rate_factor
from xf_trainer._fitting.problem import Problem
from xf_trainer._fitting.step import Step, Stepper
from xf_trainer._model import Examples, ExcelFormer, Inputs, Noise
from xf_trainer._settings import Recipe

Batch = tuple[tuple[Tensor, ...], tuple[Tensor, ...], Tensor, Tensor]
"""The tensors of the inputs and of the noise, the targets and the weights."""


class TorchStepper(Stepper):
    def __init__(
        self,
        problem: Problem,
        network: ExcelFormer,
        recipe: Recipe,
        feed: Feed,
        seed: int,
    ) -> None:
        super().__init__(problem, network, recipe, feed, seed)
        self._optimisers = make_optimisers(network, recipe)
        self.state = [tensor for optimiser in self._optimisers for tensor in optimiser.state]
        self._tensors = dict(network.named_parameters()) | dict(network.named_buffers())
        self._weights: list[Tensor] = list(network.parameters())
        self._averages: list[Tensor] = list(self.average.parameters())
        self._batch_iterator: Iterator[tuple[Examples, Tensor]] | None = None

    def start_round(self, step: int, strength: float) -> None:
        self._batch_iterator = self._batch_iterator or self._batches(
            step, lambda batches: self._problem.tensor(batches).unbind()
        )
        self._noise = self._draw_noise(step, strength)
        self._losses: list[Tensor] = []

    def round_loss(self) -> float:
        return float(torch.stack(self._losses).mean())

    @classmethod
    def take_steps(cls, steppers: Sequence[Self], steps: Sequence[Step]) -> None:
        pairs = list(zip(steppers, steps, strict=True))
        losses = _losses(steppers, [stepper._next_batch(step) for stepper, step in pairs])
        # Each network has the same kinds of optimiser, in the same order.
        kinds = list(zip(*(stepper._optimisers for stepper in steppers), strict=True))
        weights = [weight for kind in kinds for optimiser in kind for weight in optimiser.weights]
        gradients = iter(torch.autograd.grad(losses.sum(), weights))
        factors = [rate_factor(stepper._recipe, step.done) for stepper, step in pairs]
        with torch.no_grad():
            for kind in kinds:
                grads = [list(islice(gradients, len(optimiser.weights))) for optimiser in kind]
                kind[0].step_all(kind, grads, factors)
            for (stepper, step), loss in zip(pairs, losses.detach(), strict=True):
                share = stepper._averaging(step.number)
                torch._foreach_lerp_(stepper._averages, stepper._weights, share)
                stepper._losses.append(loss)

    def _next_batch(self, step: Step) -> Batch:
        assert self._batch_iterator is not None
        examples, rows = next(self._batch_iterator)
        batch = examples[rows]
        noise = self._noise[self._window(step.number)]
        return batch.inputs.tensors(), noise.tensors(), batch.targets, batch.weights

    def _loss(self, tensors: dict[str, Tensor] | None, batch: Batch) -> Tensor:
        """Return the batch's loss in this network, or in one like it that has these tensors."""
        inputs, noise = Inputs(*batch[0]), Noise.of(*batch[1])
        if tensors is None:
            logits = self.network(inputs, noise, self.random)
        else:
            logits = functional_call(self.network, tensors, (inputs, noise))
        return noise.mix.losses(
            self._problem.loss.losses, logits, inputs.offsets, *batch[2:]
        ).mean()


def _losses(steppers: Sequence[TorchStepper], batches: Sequence[Batch]) -> Tensor:
    """Return each network's loss. A GPU passes over them all in about the time of one."""
    first, recipe = steppers[0], steppers[0].network.recipe
    has_dropout = recipe.attention_dropout or recipe.residual_dropout
    is_ragged = first._problem.loss.compares_rows or len({batch[2].shape for batch in batches}) > 1
    if len(steppers) == 1 or has_dropout or is_ragged:
        pairs = zip(steppers, batches, strict=True)
        return torch.stack([stepper._loss(None, batch) for stepper, batch in pairs])
    tensors = {name: _stacked([s._tensors[name] for s in steppers]) for name in first._tensors}
    inputs, noise, targets, weights = zip(*batches, strict=True)
    batch: Any = (
        *(tuple(map(torch.stack, zip(*part, strict=True))) for part in (inputs, noise)),
        *map(torch.stack, (targets, weights)),
    )
    losses: Tensor = vmap(first._loss)(tensors, batch)
    return losses


def _stacked(tensors: list[Tensor]) -> Tensor:
    """Stack the networks' tensors, with padding: each may have vectors for different levels."""
    if len({tensor.shape for tensor in tensors}) > 1:
        longest = max(map(len, tensors))
        tensors = [functional.pad(tensor, (0, 0, 0, longest - len(tensor))) for tensor in tensors]
    return torch.stack(tensors)
