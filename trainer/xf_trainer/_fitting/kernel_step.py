"""Steps in the CPU kernel, which leaves Python only the loss's gradient and any monotone ramps."""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np
import torch

from xf_runtime._backends import Rule, WeightUpdate
from xf_runtime._base import Floats, Integers
from xf_trainer._fitting.optimisers import make_optimisers, rate_factor
from xf_trainer._fitting.problem import Problem
from xf_trainer._fitting.step import Step, Stepper
from xf_trainer._model import Examples, ExcelFormer, Inputs, PackedNetwork
from xf_trainer._settings import Recipe

_MOST_ROWS_IN_A_LOSS = 2**13  # the last of a round


class KernelStepper(Stepper):
    def __init__(
        self,
        problem: Problem,
        network: ExcelFormer,
        recipe: Recipe,
        training: tuple[Examples, Integers],
        seed: int,
    ) -> None:
        super().__init__(problem, network, recipe, training[1], seed)
        examples = training[0]
        self._packed, averages = (PackedNetwork(own).shared() for own in (network, self.average))
        self._pass = self._packed.batch_pass(self._size, self._draw_noise(0, 0).packed().shape[1])
        columns = zip(self._pass.inputs, examples.inputs.tensors(), strict=True)
        self._columns = [(given, tensor.numpy()) for given, tensor in columns if given.size]
        self._targets, self._weights = examples.targets.numpy(), examples.weights.numpy()
        rules = [
            Rule(
                own.method, span.start, span.stop - span.start, *own.strips(w), own.rate, own.decay
            )
            for own in make_optimisers(network, recipe)
            for w, span in ((w, self._packed.spans[w]) for w in own.weights)
        ]
        self._update = WeightUpdate(
            rules, recipe.beta2, self._packed.weights, self._pass.gradients, averages.weights
        )
        self.state = list(map(torch.from_numpy, self._update.state))
        self._supply: Iterator[Integers] | None = None

    def start_round(self, step: int, strength: float) -> None:
        self._supply = self._supply or self._batches(step, _with_partners)
        self._noise = self._draw_noise(step, strength)
        self._packed_noise, own = self._noise.packed().numpy(), self._noise.mix.label_shares.numpy()
        self._shares = np.stack([own[:, 0], 1 - own[:, 0]]) / self._size
        self._is_mixed = bool(self._shares[1].any())
        self._taken = deque[tuple[Floats, Integers, Floats]](
            maxlen=_MOST_ROWS_IN_A_LOSS // self._size + 1
        )

    def round_loss(self) -> float:
        each_logits, each_pair, each_factors = zip(*self._taken, strict=True)
        logits = torch.from_numpy(np.vstack(each_logits))
        total = sum(
            self._problem.loss.losses(logits, torch.from_numpy(self._targets[rows]))
            @ torch.from_numpy(factors)
            for rows, factors in zip(np.hstack(each_pair), np.hstack(each_factors), strict=True)
        )
        return float(total) / len(self._taken)

    @classmethod
    def take_steps(cls, steppers: Sequence[Self], steps: Sequence[Step]) -> None:
        for stepper, step in zip(steppers, steps, strict=True):
            stepper._take(step)

    @np.errstate(all="ignore")  # a loss that turns NaN is reported at the end of the round
    def _take(self, step: Step) -> None:
        assert self._supply is not None
        run, pair, window = self._pass, next(self._supply), self._window(step.number)
        for given, column in self._columns:
            given[...] = column.take(pair[0], 0)
        run.forward(self._packed_noise[window])
        factors = self._weights.take(pair) * self._shares[:, window]
        if self.network.ramps:
            logits = self._backward_with_ramps(pair, factors, window)
        else:
            self._find_slopes(logits := run.logits.copy(), pair, factors)
            run.backward()
        self._taken.append((logits, pair, factors))
        factor = rate_factor(self._recipe, step.done)
        self._update(step.number + 1, factor, self._averaging(step.number))

    def _find_slopes(self, logits: Floats, pair: Integers, factors: Floats) -> None:
        """Write the gradient of the mixed loss by the logits."""
        slopes, found = self._problem.loss.gradients, self._pass.d_logits
        targets = self._targets.take(pair, 0)
        np.multiply(slopes(logits, targets[0]), factors[0, :, None], out=found)
        if self._is_mixed:
            found += slopes(logits, targets[1]) * factors[1, :, None]

    def _backward_with_ramps(self, pair: Integers, factors: Floats, window: slice) -> Floats:
        """Find every gradient, the ramps' by autograd, and return the logits."""
        run, ramps = self._pass, self.network.ramps
        assert ramps is not None
        hidden, weights = torch.from_numpy(run.hidden).requires_grad_(), list(ramps.parameters())
        added = ramps(hidden, Inputs(*map(torch.from_numpy, run.inputs)), self._noise[window].mix)
        self._find_slopes(logits := run.logits + added.detach().numpy(), pair, factors)
        of_hidden, *gradients = torch.autograd.grad(
            added, [hidden, *weights], torch.from_numpy(run.d_logits)
        )
        run.backward(of_hidden.contiguous().numpy())
        for weight, gradient in zip(weights, gradients, strict=True):
            self._packed.part_of(run.gradients, weight)[...] = gradient.numpy()
        return np.asarray(logits)


def _with_partners(batches: Integers) -> list[Integers]:
    """Return each batch's rows above their partners in the mixup, [2, batch]."""
    return list(np.stack([batches, np.roll(batches, 1, axis=1)], axis=1))
