"""How many threads this process may use, and work spread over them."""

import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import TypeVar

from xf_runtime._base.errors import InputError

T = TypeVar("T")
R = TypeVar("R")

_MAX_QUEUED = 32  # enough to outlast the writing of a row group


def thread_count(requested: int | None) -> int:
    """Return `requested`, or else the number of cores that CPU affinity and quotas allow."""
    if requested is not None:
        if requested < 1:
            raise InputError(f"threads must be at least 1; got {requested}.")
        return requested
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([cores or 1, *cgroup_quotas()])


def cgroup_quotas(
    root: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")
) -> Iterator[int]:
    """Yield the CPU quota, in cores, of each control group above this process that sets one."""
    groups = {Path()}
    with suppress(OSError):
        for line in membership.read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                group = Path(name.lstrip("/"))
                groups |= {group, *group.parents}
    for group in groups:
        version_2 = [root / group / "cpu.max"]
        version_1 = [root / "cpu" / group / f"cpu.cfs_{part}_us" for part in ("quota", "period")]
        for files in (version_2, version_1):
            with suppress(OSError, ValueError):  # no such controller, or a quota of "max"
                quota, period = (int(word) for f in files for word in f.read_text().split())
                if quota > 0:
                    yield math.ceil(quota / period)


def for_each(
    work: Callable[[T], None],
    items: Sequence[T],
    n_threads: int,
    cancel: Callable[[], None] = lambda: None,
) -> None:
    """Share `items` between this thread and helpers that end with the call.

    No pool outlives the call, so a forked child inherits no dead threads. After a failure or
    Ctrl-C, `cancel` tells the work in progress to stop, before it is waited for.
    """
    waiting = deque(items)

    def stop() -> None:
        waiting.clear()
        cancel()

    def drain() -> None:
        try:
            while True:
                try:
                    item = waiting.popleft()
                except IndexError:
                    return
                work(item)
        except BaseException:
            stop()
            raise

    n_helpers = min(n_threads, len(items)) - 1
    if n_helpers < 1:
        drain()
        return
    with ThreadPoolExecutor(n_helpers) as pool:
        try:
            helpers = [pool.submit(drain) for _ in range(n_helpers)]
            drain()
            for helper in helpers:
                helper.result()
        except BaseException:
            stop()
            raise


def overlapped(work: Callable[[T], R], items: Iterable[T], n_threads: int) -> Iterator[R]:
    """Yield `map(work, items)`, run on `n_threads` other threads, each about one item ahead.

    The caller's thread alone advances `items`, so Ctrl-C interrupts a blocked read.
    """
    items = iter(items)
    first = list(islice(items, n_threads + 1))
    if len(first) < 2:  # one small call should not pay for a thread
        yield from map(work, first)
        return
    pool = ThreadPoolExecutor(n_threads)
    running = deque(pool.submit(work, item) for item in first)
    del first
    try:
        for item in items:
            running.append(pool.submit(work, item))
            yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def background_worker(work: Callable[[T], None]) -> Iterator[Callable[[T], None]]:
    """Yield a function that queues an item for `work`, which runs in order on one other thread.

    Every item is done when the block ends.
    """
    running: deque[Future[None]] = deque()

    def submit(item: T) -> None:
        running.append(pool.submit(work, item))
        if len(running) > _MAX_QUEUED:
            running.popleft().result()

    with ThreadPoolExecutor(1) as pool:
        yield submit
        for future in running:
            future.result()
