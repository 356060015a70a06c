"""`python -m xf_trainer` for the tests: with no report, and perhaps with a fault or limits."""

import json
import os
import runpy
import signal
from unittest import mock

from xf_trainer._fitting.loop import Run

end_step = Run.end_step


def end_step_or_die(run):
    end_step(run)
    if os.environ.get("DIE_AT") == f"{os.environ['RANK']} {run._stage.name} {run.history.step}":
        os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    Run.end_step = end_step_or_die
    mock.patch("xf_trainer._training.render", return_value="").start()
    mock.patch("xf_trainer._fitting.loop._SECONDS_BETWEEN_SNAPSHOTS", 0).start()
    for name, value in json.loads(os.environ.get("LIMITS", "{}")).items():
        mock.patch(name, value).start()
    runpy.run_module("xf_trainer", run_name="__main__")
