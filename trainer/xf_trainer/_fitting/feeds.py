"""Where a network's batches come from: rows in memory, or blocks on disk.

An epoch's order depends only on the seed and its number, so a resumed run repeats it. Processes
that train one network together each take their share of the batches, or of the blocks.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import Protocol

import numpy as np

from xf_runtime._base import Integers
from xf_trainer._cluster import Team
from xf_trainer._losses import Loss
from xf_trainer._model import Examples

Batches = Iterator[tuple[Examples, Integers]]
"""Some examples, each time with batches of them as indices, [n_batches, batch_size]."""


class Feed(Protocol):
    @property
    def most_in_a_batch(self) -> int: ...

    def steps_per_epoch(self, batch_size: int) -> int:
        """Return the steps in which the team gets through the rows. All its processes agree."""

    def batches(self, batch_size: int, first_step: int, seed: int, loss: Loss) -> Batches:
        """Yield this process's batches from `first_step` on, without end."""


@dataclass(frozen=True)
class FromMemory:
    examples: Examples
    rows: Integers
    team: Team = field(default_factory=Team)

    @property
    def most_in_a_batch(self) -> int:
        return max(len(self.rows) // self.team.size, 1)

    def steps_per_epoch(self, batch_size: int) -> int:
        return max(len(self.rows) // batch_size // self.team.size, 1)

    def batches(self, batch_size: int, first_step: int, seed: int, loss: Loss) -> Batches:
        n_steps = self.steps_per_epoch(batch_size)
        first_epoch, skipped = divmod(first_step, n_steps)
        for epoch in count(first_epoch):
            random = np.random.default_rng([seed, epoch])
            shuffled = loss.shuffled(self.rows, self.examples.targets, random)
            batches = np.resize(shuffled, (n_steps, self.team.size, batch_size))
            yield self.examples, batches[skipped:, self.team.index]
            skipped = 0


@dataclass(frozen=True)
class FromDisk:
    sizes: Integers
    """The rows of each block."""
    read: Callable[[int, np.random.Generator], Examples]
    """A function from a block to its examples. It may add synthetic ones."""
    team: Team = field(default_factory=Team)

    @property
    def most_in_a_batch(self) -> int:
        return min(int(self.sizes[i :: self.team.size].max()) for i in range(self.team.size))

    def steps_per_epoch(self, batch_size: int) -> int:
        return max(int((self.sizes // batch_size).sum()) // self.team.size, 1)

    def batches(self, batch_size: int, first_step: int, seed: int, loss: Loss) -> Batches:
        blocks = np.arange(self.team.index, len(self.sizes), self.team.size)
        n_batches = self.sizes // batch_size
        first_epoch, skipped = divmod(first_step, int(n_batches[blocks].sum()))
        for epoch in count(first_epoch):
            for block in np.random.default_rng([seed, epoch]).permutation(blocks).tolist():
                if skipped < n_batches[block]:
                    random = np.random.default_rng([seed, epoch, block + 1])
                    examples = self.read(block, random)
                    shuffled = loss.shuffled(np.arange(len(examples)), examples.targets, random)
                    yield examples, np.resize(shuffled, (n_batches[block], batch_size))[skipped:]
                skipped = max(skipped - n_batches[block], 0)
