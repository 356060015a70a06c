"""The processes that torchrun has started: their messages, their averages, and how they stop.

Rank 0 does all that a lone process would, but for the networks that it leaves to the others.
"""

import io
import logging
import os
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from xf_runtime._base import ServiceError, as_flag, opt, worded

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup

logger = logging.getLogger(__name__)

T = TypeVar("T")

_PATIENCE = timedelta(days=30)  # a rank may wait for as long as another trains
_SECONDS_BETWEEN_BEATS = 0.25
_SECONDS_OF_GRACE = 3  # in which the process that failed ends, so that torchrun blames that one
_LONGEST_SILENCE = timedelta(seconds=120)
_LOST = (
    "Another process of this run has failed or been stopped, and its own output says why. If "
    f"training had begun, {opt.resume} goes on from there."
)


@contextmanager
def _talking() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:  # gloo and NCCL raise nothing more exact for a lost peer
        raise ServiceError(_LOST) from error


@dataclass(frozen=True)
class Team:
    """The processes that train one network, each on a share of the rows. One needs no messages."""

    index: int = 0
    size: int = 1
    messages: "ProcessGroup | None" = None
    weights: "ProcessGroup | None" = None
    """The same processes, on the backend for the weights' device."""

    def average(self, tensors: Sequence[Tensor]) -> None:
        """Replace the tensors with their means over the team."""
        if self.weights is None:
            return
        with torch.no_grad():
            flat = torch.cat([tensor.reshape(-1) for tensor in tensors])
            with _talking():
                dist.all_reduce(flat, group=self.weights)
            parts = flat.div_(self.size).split([tensor.numel() for tensor in tensors])
            for tensor, part in zip(tensors, parts, strict=True):
                tensor.copy_(part.view_as(tensor))

    def means(self, *values: float) -> list[float]:
        """Return the means over the team, so that all its processes decide alike."""
        if self.messages is None:
            return list(values)
        sums = torch.tensor(values, dtype=torch.float64)
        with _talking():
            dist.all_reduce(sums, group=self.messages)
        return [total / self.size for total in sums.tolist()]

    def from_first(self, value: T) -> T:
        """Return the value that the team's first process gives."""
        box = [value]
        if self.messages is not None:
            with _talking():
                dist.broadcast_object_list(box, group=self.messages, group_src=0)
        return box[0]


@dataclass(frozen=True)
class Cluster:
    rank: int = 0
    size: int = 1
    local_rank: int = 0
    local_size: int = 1
    """This process's place among those on its machine, and their number."""

    def send(self, value: object) -> None:
        """Give a value from rank 0 to each other rank's `receive`."""
        if self.size > 1:
            content = _packed(value)
            with _talking():
                dist.broadcast_object_list([content], src=0)

    def receive(self) -> Any:
        box = [b""]
        with _talking():
            dist.broadcast_object_list(box, src=0)
        return _unpacked(box[0], torch.device("cpu"))

    def gather(self, value: T, device: torch.device) -> list[T]:
        """Return every rank's value on rank 0, with its tensors on `device`, and else nothing."""
        box = [b""] * (0 if self.rank else self.size)
        content = _packed(value) if self.rank else b""
        with _talking():
            dist.gather_object(content, box or None, dst=0)
        return [_unpacked(part, device) if part else value for part in box]

    def team_among(self, teams: Sequence[Sequence[int]], device: torch.device) -> Team:
        """Return this process's team, given the ranks of each. Every process must call this."""
        found = Team()
        for ranks in (list(ranks) for ranks in teams if len(ranks) > 1):
            with _talking():
                messages = weights = dist.new_group(ranks, _PATIENCE, "gloo")
                if device.type == "cuda":
                    weights = dist.new_group(ranks, _PATIENCE, "nccl")
            if self.rank in ranks:
                found = Team(ranks.index(self.rank), len(ranks), messages, weights)
        return found


def _packed(value: object) -> bytes:
    torch.save(value, buffer := io.BytesIO())  # which stores once what tensors share
    return buffer.getvalue()


def _unpacked(content: bytes, device: torch.device) -> Any:
    """Unpickle a message, which is from a process of the same run."""
    return torch.load(io.BytesIO(content), map_location=device, weights_only=False)


@contextmanager
def joined_cluster() -> Iterator[Cluster]:
    """Connect to torchrun's other processes. If one fails or dies, the others are interrupted."""
    names = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
    cluster = Cluster(*(int(os.environ[name]) for name in names))
    with _talking():
        dist.init_process_group("gloo", timeout=_PATIENCE)
        pulse = _Pulse(dist.new_group(timeout=_LONGEST_SILENCE, backend="gloo"), cluster.size)
    pulse.start()
    try:
        yield cluster
    except BaseException:
        pulse.has_failed = True
        raise
    finally:
        pulse.has_ended = True
        pulse.join()
    dist.destroy_process_group()


class _Pulse(threading.Thread):
    """A thread that hears from every process a few times a second, whatever its work is."""

    def __init__(self, group: "ProcessGroup", size: int) -> None:
        super().__init__(daemon=True)
        self._group, self._size = group, size
        self.has_ended = self.has_failed = False

    def run(self) -> None:
        n_failed = 0
        with suppress(RuntimeError):  # a process has died
            while not n_failed:
                counts = torch.tensor([self.has_ended, self.has_failed], dtype=torch.int64)
                dist.all_reduce(counts, group=self._group)
                n_ended, n_failed = counts.tolist()
                if n_ended == self._size:
                    return
                time.sleep(0 if n_failed else _SECONDS_BETWEEN_BEATS)
        if not self.has_ended:
            time.sleep(_SECONDS_OF_GRACE)
        if not self.has_ended:
            logger.error("%s", worded(_LOST, as_flag))
            os.kill(os.getpid(), signal.SIGTERM)
