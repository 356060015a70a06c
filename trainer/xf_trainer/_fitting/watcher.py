"""Showing how training goes: a bar with an ETA on a terminal, or else a line now and then."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from xf_runtime._base import progress_bar
from xf_trainer._fitting.loop import History

_SECONDS_BETWEEN_LINES = 20
_STYLE = "{desc} {percentage:3.0f}%|{bar}| {elapsed}, ETA {remaining}{postfix}"


class Watcher:
    """One stage's progress, as the mean over its runs, which may be on several threads."""

    def __init__(
        self, logger: logging.Logger, label: str, shares: dict[str, float], bar: Any
    ) -> None:
        self._logger, self._label, self._shares, self._bar = logger, label, shares, bar
        self._done: dict[str, float] = {}
        self._loss = ""
        self._started = self._logged = time.monotonic()
        self._lock = threading.Lock()

    def __call__(self, name: str, history: History) -> None:
        with self._lock:
            self._done[name] = self._shares[name] * (1 if history.finished else history.done)
            if history.validation_losses:
                self._loss = f"validation loss {history.best_loss:.4g}"
            done, now = (
                min(sum(self._done.values()) / sum(self._shares.values()), 1),
                time.monotonic(),
            )
            if self._bar is not None:
                self._bar.set_postfix_str(self._loss, refresh=False)
                self._bar.update(int(1000 * done) - self._bar.n)
            elif now - self._logged > _SECONDS_BETWEEN_LINES:
                self._logged, left = now, (now - self._started) * (1 / done - 1)
                self._logger.info(
                    "%s %.0f%%, ETA %.0f s, %s", self._label, 100 * done, left, self._loss
                )


@contextmanager
def watching(label: str, shares: dict[str, float]) -> Iterator[Watcher]:
    """`shares` gives each run's name, and its relative length."""
    logger = logging.getLogger(__name__)
    with progress_bar(logger, total=1000, desc=label, bar_format=_STYLE, smoothing=0) as bar:
        yield Watcher(logger, label, shares, bar)
