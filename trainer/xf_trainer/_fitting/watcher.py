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
_STYLE = "{desc} {percentage:3.0f}%|{bar}| {elapsed}, at most {remaining} left{postfix}"


class Watcher:
    """One stage's progress, as the mean over its runs, which may be on several threads."""

    def __init__(
        self, logger: logging.Logger, label: str, shares: dict[str, float], bar: Any
    ) -> None:
        self._logger, self._label, self._bar = logger, label, bar
        self._shares = dict(shares)
        self._ended: set[str] = set()
        self._done: dict[str, float] = {}
        self._loss = ""
        self._started = self._logged = time.monotonic()
        self._lock = threading.Lock()

    def __call__(self, name: str, history: History) -> None:
        with self._lock:
            # A run that stops early leaves the plan, instead of making the pace seem quicker.
            if name not in self._ended:
                self._done[name] = self._shares[name] * history.done
            if history.finished and name not in self._ended:
                self._ended.add(name)
                self._shares[name] = self._done[name]
                refit = f"{name}-refit"
                if refit in self._shares:  # a refit's length is in proportion to the best round
                    self._shares[refit] *= history.best_done
            if history.validation_losses and not history.finished:
                self._loss = f"validation loss {history.validation_losses[-1]:.4g}"
            elif history.training_losses and not history.validation_losses:
                self._loss = f"training loss {history.training_losses[-1]:.4g}"
            done = min(sum(self._done.values()) / sum(self._shares.values()), 1)
            now = time.monotonic()
            if self._bar is not None:
                self._bar.set_postfix_str(self._loss, refresh=False)
                self._bar.update(int(1000 * done) - self._bar.n)
            elif now - self._logged > _SECONDS_BETWEEN_LINES:
                self._logged = now
                left = (now - self._started) * (1 / done - 1)
                self._logger.info(
                    "%s %.0f%%, at most %.0f s left, %s", self._label, 100 * done, left, self._loss
                )


@contextmanager
def watching(label: str, shares: dict[str, float]) -> Iterator[Watcher]:
    """Yield a watcher of some runs. `shares` maps each run's name to its relative length."""
    logger = logging.getLogger(__name__)
    with progress_bar(logger, total=1000, desc=label, bar_format=_STYLE, smoothing=0) as bar:
        yield Watcher(logger, label, shares, bar)
