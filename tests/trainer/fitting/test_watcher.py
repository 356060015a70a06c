"""The line that says how training goes."""

import logging
import re
from types import SimpleNamespace

from xf_trainer._fitting import watcher
from xf_trainer._fitting.loop import History


def test_the_time_left_falls_steadily_and_the_loss_moves(monkeypatch, caplog):
    now = [0.0]
    monkeypatch.setattr(watcher, "time", SimpleNamespace(monotonic=lambda: now[0]))
    caplog.set_level(logging.INFO, "xf_trainer")
    with watcher.watching("Training", {"a": 1, "b": 1}) as watch:
        for name, n_steps in (("a", 60), ("b", 100)):  # the first stops early
            history = History()
            for step in range(1, n_steps + 1):
                now[0] += 1
                history.done, history.finished = step / 100, step == n_steps
                history.validation_losses.append(1 / now[0])
                watch(name, history)
    lines = re.findall(r"at most (\d+) s left, validation loss (\S+)", caplog.text)
    assert [int(left) for left, _ in lines] == [179, 158, 97, 76, 55, 34, 13]
    assert len({loss for _, loss in lines}) == len(lines)
