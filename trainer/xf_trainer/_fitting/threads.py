"""How many threads torch is given."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from xf_trainer._settings import Recipe

_VALUES_PER_THREAD = 2**16


def threads_for(recipe: Recipe, n_features: int, allowed: int) -> int:
    """Threads that share too little work only wait for each other, above all on a busy machine."""
    n_values = recipe.batch_size * n_features * recipe.d_model
    return max(min(n_values // _VALUES_PER_THREAD, allowed), 1)


@contextmanager
def torch_threads(n_threads: int) -> Iterator[None]:
    """For the calling thread. Denormal numbers, which slow some CPUs a lot, count as zero."""
    previous = torch.get_num_threads()
    was_flushing = torch.tensor(1e-30).mul(1e-10).item() == 0
    torch.set_num_threads(n_threads)
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(was_flushing)
        torch.set_num_threads(previous)
