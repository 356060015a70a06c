"""Training steps in the CPU kernel. Python computes only the loss's gradient and any ramps."""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from xf_runtime._backends import Rule, WeightUpdate
from xf_runtime._base import Floats, Integers
from xf_trainer._fitting.feeds import Feed
from xf_trainer._fitting.optimisers import make_optimisers, rate_factor
from xf_trainer._fitting.problem import Problem
from xf_trainer._fitting.step import Step, Stepper
from xf_trainer._model import Examples, ExcelFormer, PackedNetwork
from xf_trainer._settings import Recipe

_MAX_ROWS_IN_A_LOSS = 2**13  # a round's loss is that of its last rows, up to about this many


class KernelStepper(Stepper):
    def __init__(
        self,
        problem: Problem,
        network: ExcelFormer,
        recipe: Recipe,
        feed: Feed,
        seed: int,
    ) -> None:
        super().__init__(problem, network, recipe, feed, seed)
        self._examples: Examples | None = None
        self._packed = PackedNetwork(network).shared()
        averages = PackedNetwork(self.average).shared()
        self._pass = self._packed.batch_pass(
            self.batch_size, self._draw_noise(0, 0).packed().shape[1]
        )
        rules = []
        for optimiser in make_optimisers(network, recipe):
            for weight in optimiser.weights:
                span = self._packed.spans[weight]
                layout = span.start, span.stop - span.start, *optimiser.strips(weight)
                rules.append(Rule(optimiser.method, *layout, optimiser.rate, optimiser.decay))
        self._update = WeightUpdate(
            rules, recipe.beta2, self._packed.weights, self._pass.gradients, averages.weights
        )
        self.state = list(map(torch.from_numpy, self._update.state))
        self._batch_iterator: Iterator[tuple[Examples, Integers]] | None = None

    def start_round(self, step: int, strength: float) -> None:
        self._batch_iterator = self._batch_iterator or self._batches(step, _with_partners)
        self._noise = self._draw_noise(step, strength)
        self._packed_noise = self._noise.packed().numpy()
        label_shares = self._noise.mix.label_shares.numpy()[:, 0]
        self._shares = np.stack([label_shares, 1 - label_shares]) / self.batch_size
        self._is_mixed = bool(self._shares[1].any())
        self._recent_steps = deque[list[tuple[Floats, NDArray[Any], Floats]]](
            maxlen=_MAX_ROWS_IN_A_LOSS // self.batch_size + 1
        )

    def round_loss(self) -> float:
        total = 0.0
        for side in zip(*self._recent_steps, strict=True):  # the rows, and then their partners
            logits, targets, factors = (
                torch.from_numpy(np.concatenate(a)) for a in zip(*side, strict=True)
            )
            total += float(self._problem.loss.losses(logits, targets) @ factors)
        return total / len(self._recent_steps)

    @classmethod
    def take_steps(cls, steppers: Sequence[Self], steps: Sequence[Step]) -> None:
        for stepper, step in zip(steppers, steps, strict=True):
            stepper._take(step)

    @np.errstate(all="ignore")  # a loss that turns NaN is reported at the end of the round
    def _take(self, step: Step) -> None:
        assert self._batch_iterator is not None
        run = self._pass
        examples, pair = next(self._batch_iterator)
        if examples is not self._examples:
            self._use(examples)
        window = self._window(step.number)
        for buffer, column in self._columns:
            buffer[...] = column.take(pair[0], 0)
        run.forward(self._packed_noise[window])
        factors = self._weights.take(pair) * self._shares[:, window]
        logits = run.logits.copy()
        if self.network.ramps:
            self._backward_with_ramps(logits, pair, factors, window)
        else:
            self._write_logit_gradients(logits, pair, factors)
            run.backward()
        factor = rate_factor(self._recipe, step.done)
        self._update(step.number + 1, factor, self._averaging(step.number))

    def _use(self, examples: Examples) -> None:
        self._examples, inputs = examples, examples.inputs
        columns = zip(self._pass.inputs, inputs.embedded(), strict=True)
        self._columns = [(buffer, tensor.numpy()) for buffer, tensor in columns if buffer.size]
        self._targets, self._weights = examples.targets.numpy(), examples.weights.numpy()
        self._offsets = inputs.offsets.numpy() if self._problem.dataset.schema.linear else None

    def _write_logit_gradients(self, logits: Floats, pair: Integers, factors: Floats) -> None:
        """Give the kernel the gradient of the mixed loss. Each label meets its own row's offset."""
        gradients, d_logits = self._problem.loss.gradients, self._pass.d_logits
        targets = self._targets.take(pair, 0)
        both = (logits, logits) if self._offsets is None else logits + self._offsets.take(pair, 0)
        np.multiply(gradients(both[0], targets[0]), factors[0, :, None], out=d_logits)
        if self._is_mixed:
            d_logits += gradients(both[1], targets[1]) * factors[1, :, None]
        self._recent_steps.append([(both[i], targets[i], factors[i]) for i in (0, 1)])

    def _backward_with_ramps(
        self, logits: Floats, pair: Integers, factors: Floats, window: slice
    ) -> None:
        """Add the ramps to the logits, and find every gradient: the ramps' by autograd."""
        run, ramps = self._pass, self.network.ramps
        assert ramps is not None
        hidden = torch.from_numpy(run.hidden).requires_grad_()
        weights = list(ramps.parameters())
        added = ramps(hidden, torch.from_numpy(run.inputs[0]), self._noise[window].mix)
        logits += added.detach().numpy()
        self._write_logit_gradients(logits, pair, factors)
        d_hidden, *gradients = torch.autograd.grad(
            added, [hidden, *weights], torch.from_numpy(run.d_logits)
        )
        run.backward(d_hidden.contiguous().numpy())
        for weight, gradient in zip(weights, gradients, strict=True):
            self._packed.part_of(run.gradients, weight)[...] = gradient.numpy()


def _with_partners(batches: Integers) -> list[Integers]:
    """Return each batch's rows above their partners in the mixup, [2, batch]."""
    return list(np.stack([batches, np.roll(batches, 1, axis=1)], axis=1))
