"""The job behind `xf-train`: read the input files, train, and write the model's folder."""

import ctypes
import logging
import os
import platform
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from xf_runtime._base import Place, require_extra
from xf_runtime._tables import Batch, ReadOptions, Request
from xf_trainer._settings import TRAINING_MODULES, Deadline, Settings

if TYPE_CHECKING:
    from xf_trainer._cluster import Cluster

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


def run_training(job: TrainingJob, settings: Settings) -> bool:
    """Train, and return whether this is the process that has written the model."""
    deadline = Deadline.after(settings.time_limit)
    require_extra("train", *TRAINING_MODULES, purpose="Training")
    if settings.tune:
        require_extra("train", "optuna", purpose="Tuning")
    # OpenMP's threads spin for a long time between operations, which starves a busy machine.
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    if "TORCHELASTIC_RUN_ID" not in os.environ:  # which torchrun sets
        _lead(job, settings, deadline, None)
        return True
    from xf_trainer._cluster import joined_cluster

    with joined_cluster() as cluster:
        if cluster.rank:
            _assist(job, settings, cluster)
        else:
            _lead(job, settings, deadline, cluster)
            cluster.send(None)
    return cluster.rank == 0


def _lead(
    job: TrainingJob, settings: Settings, deadline: Deadline, cluster: "Cluster | None"
) -> None:
    from xf_trainer._reading import file_reader, read_table
    from xf_trainer._tracking import logging_run
    from xf_trainer._workspace import open_workspace

    training = file_reader(job.inputs, job.reading)
    validation = file_reader([job.valid], replace(job.reading, query=None)) if job.valid else None
    with (
        logging_run(settings) as log,
        open_workspace(job.out, overwrite=job.overwrite, resume=job.resume) as workspace,
    ):
        table = read_table(training, validation, job.targets, settings, folder=workspace.folder)
        from xf_trainer._cluster import Cluster
        from xf_trainer._training import train

        _keep_freed_memory()
        trained = train(table, workspace.progress, deadline, cluster or Cluster())
        files = trained.files()
        workspace.publish(files)
        log(trained, files)


def _assist(job: TrainingJob, settings: Settings, cluster: "Cluster") -> None:
    """Train what rank 0 leaves to this process, with its progress in DIR.rank-N.partial."""
    from xf_trainer._reading import file_reader
    from xf_trainer._training import assist
    from xf_trainer._workspace import open_workspace

    for package in ("xf_runtime", "xf_trainer"):  # rank 0 says all but this process's errors
        logging.getLogger(package).setLevel(logging.ERROR)
    _keep_freed_memory()
    out = job.out.with_name(f"{job.out.name}.rank-{cluster.rank}")
    with open_workspace(out, overwrite=True, resume=job.resume) as workspace:

        def read(request: Request) -> Iterable[Batch]:  # only a large table is read here
            return file_reader(job.inputs, job.reading)(request)

        assist(cluster, read, settings, workspace.progress)


def _keep_freed_memory() -> None:
    """Stop glibc from returning each step's tensors to the system, only to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_TRIM, 2**28)
        libc.mallopt(_M_MMAP, 2**25)
