"""How many threads torch is given."""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from threadpoolctl import ThreadpoolController

from xf_trainer._model import suits_kernel
from xf_trainer._settings import Recipe

_VALUES_PER_THREAD = 2**16


def threads_for(recipe: Recipe, n_features: int, allowed: int) -> int:
    """Return how many of the `allowed` threads a network has enough work for.

    Threads that share too little work only wait for each other, above all on a busy machine.
    """
    if suits_kernel(recipe):  # the kernel takes one thread
        return 1
    n_values = recipe.batch_size * n_features * recipe.d_model
    return max(min(n_values // _VALUES_PER_THREAD, allowed), 1)


def _limited(api: str) -> Any:
    """Limit one API to one thread. `threadpool_limits` would restore the other API's limit too."""
    return ThreadpoolController().select(user_api=api).limit(limits=1)


class _OneThread:
    """A context manager that limits torch, OpenMP and BLAS to one thread.

    BLAS has one limit for the whole process, so the last concurrent fit to end restores it.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._n_fits = 0
        self._limits = ExitStack()

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if not self._n_fits:
                # threadpoolctl lets only the thread that set a limit lift it.
                keeper = self._limits.enter_context(ThreadPoolExecutor(1))
                blas = ExitStack()
                keeper.submit(lambda: blas.enter_context(_limited("blas"))).result()
                self._limits.callback(lambda: keeper.submit(blas.close).result())
                # torch gives a new thread the count that was last set on any.
                self._limits.callback(torch.set_num_threads, torch.get_num_threads())
            self._n_fits += 1
        try:
            with torch_threads(1), _limited("openmp"):
                yield
        finally:
            with self._lock:
                self._n_fits -= 1
                if not self._n_fits:
                    self._limits.close()


on_one_thread = _OneThread()


@contextmanager
def torch_threads(n_threads: int) -> Iterator[None]:
    """Set the calling thread's count, and flush denormals to zero, as they slow some CPUs a lot."""
    previous = torch.get_num_threads()
    was_flushing = torch.tensor(1e-30).mul(1e-10).item() == 0
    torch.set_num_threads(n_threads)
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(was_flushing)
        torch.set_num_threads(previous)
