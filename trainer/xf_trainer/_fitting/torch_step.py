"""Steps in torch, in which several networks learn as one batch. None waits for the device."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any, Self

import torch
from torch import Tensor
from torch.func import functional_call, vmap
from torch.nn import functional

from xf_runtime._base import Integers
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
        training: tuple[Examples, Integers],
        seed: int,
    ) -> None:
        super().__init__(problem, network, recipe, training[1], seed)
        self._examples, self._optimisers = training[0], make_optimisers(network, recipe)
        self.state = [tensor for own in self._optimisers for tensor in own.state]
        self._tensors = dict(network.named_parameters()) | dict(network.named_buffers())
        self._weights: list[Tensor] = list(network.parameters())
        self._averages: list[Tensor] = list(self.average.parameters())
        self._supply: Iterator[Tensor] | None = None

    def start_round(self, step: int, strength: float) -> None:
        self._supply = self._supply or self._batches(
            step, lambda a: self._problem.tensor(a).unbind()
        )
        self._noise, self._losses = self._draw_noise(step, strength), list[Tensor]()

    def round_loss(self) -> float:
        return float(torch.stack(self._losses).mean())

    @classmethod
    def take_steps(cls, steppers: Sequence[Self], steps: Sequence[Step]) -> None:
        pairs = list(zip(steppers, steps, strict=True))
        losses = _losses(steppers, [stepper._next_batch(step) for stepper, step in pairs])
        # Each network has the same kinds of optimiser, in the same order.
        kinds = list(zip(*(stepper._optimisers for stepper in steppers), strict=True))
        learned = [weight for kind in kinds for own in kind for weight in own.weights]
        gradients = iter(torch.autograd.grad(losses.sum(), learned))
        factors = [rate_factor(stepper._recipe, step.done) for stepper, step in pairs]
        with torch.no_grad():
            for kind in kinds:
                each = [list(islice(gradients, len(own.weights))) for own in kind]
                kind[0].step_all(kind, each, factors)
            for (stepper, step), loss in zip(pairs, losses.detach(), strict=True):
                share = stepper._averaging(step.number)
                torch._foreach_lerp_(stepper._averages, stepper._weights, share)
                stepper._losses.append(loss)

    def _next_batch(self, step: Step) -> Batch:
        assert self._supply is not None
        batch, noise = self._examples[next(self._supply)], self._noise[self._window(step.number)]
        return batch.inputs.tensors(), noise.tensors(), batch.targets, batch.weights

    def _loss(self, tensors: dict[str, Tensor] | None, batch: Batch) -> Tensor:
        """Return the batch's loss in this network, or in one like it that has these tensors."""
        inputs, noise = Inputs(*batch[0]), Noise.of(*batch[1])
        if tensors is None:
            logits = self.network(inputs, noise, self.random)
        else:
            logits = functional_call(self.network, tensors, (inputs, noise))
        return noise.mix.losses(partial(self._problem.loss.losses, logits), *batch[2:]).mean()


def _losses(steppers: Sequence[TorchStepper], batches: Sequence[Batch]) -> Tensor:
    """Return each network's loss. A GPU passes over them all in about the time of one."""
    first, recipe = steppers[0], steppers[0].network.recipe
    draws_inside = recipe.attention_dropout or recipe.residual_dropout
    if len(steppers) == 1 or draws_inside or len({len(batch[3]) for batch in batches}) > 1:
        return torch.stack([own._loss(None, b) for own, b in zip(steppers, batches, strict=True)])
    tensors = {name: _stacked([own._tensors[name] for own in steppers]) for name in first._tensors}
    inputs, noise, targets, weights = zip(*batches, strict=True)
    batch: Any = (
        *(tuple(map(torch.stack, zip(*part, strict=True))) for part in (inputs, noise)),
        *map(torch.stack, (targets, weights)),
    )
    losses: Tensor = vmap(first._loss)(tensors, batch)
    return losses


def _stacked(tensors: list[Tensor]) -> Tensor:
    """Networks that learn from other rows have vectors for other levels, so those are padded."""
    if len({tensor.shape for tensor in tensors}) > 1:
        longest = max(map(len, tensors))
        tensors = [functional.pad(own, (0, 0, 0, longest - len(own))) for own in tensors]
    return torch.stack(tensors)
