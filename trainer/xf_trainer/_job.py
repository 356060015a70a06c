"""The job behind `xf-train`: read the input files, train, and write the model's folder."""

import ctypes
import os
import platform
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from xf_runtime._base import Place, require_extra
from xf_runtime._tables import ReadOptions
from xf_trainer._settings import TRAINING_MODULES, Deadline, Settings

_M_TRIM, _M_MMAP = -1, -3  # the parameters of glibc's mallopt


@dataclass(frozen=True, kw_only=True)
class TrainingJob:
    inputs: Sequence[Place]
    targets: Sequence[str]
    out: Path
    valid: Path | None = None
    overwrite: bool = False
    resume: bool = False
    reading: ReadOptions = field(default_factory=ReadOptions)


def run_training(job: TrainingJob, settings: Settings) -> None:
    deadline = Deadline.after(settings.time_limit)
    require_extra("train", *TRAINING_MODULES, purpose="Training")
    if settings.tune:
        require_extra("train", "optuna", purpose="Tuning")
    from xf_trainer._reading import file_reader, read_table
    from xf_trainer._tracking import logging_run
    from xf_trainer._workspace import open_workspace

    training = file_reader(job.inputs, job.reading)
    validation = file_reader([job.valid], replace(job.reading, query=None)) if job.valid else None
    with (
        logging_run(settings) as log,
        open_workspace(job.out, overwrite=job.overwrite, resume=job.resume) as workspace,
    ):
        table = read_table(training, validation, job.targets, settings)
        # OpenMP's threads spin for a long time between operations, which starves a busy machine.
        os.environ.setdefault("GOMP_SPINCOUNT", "10000")
        from xf_trainer._training import train

        _keep_freed_memory()
        trained = train(table, workspace.progress, deadline)
        files = trained.files()
        workspace.publish(files)
        log(trained, files)


def _keep_freed_memory() -> None:
    """Stop glibc from returning each step's tensors to the system, only to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_TRIM, 2**28)
        libc.mallopt(_M_MMAP, 2**25)
