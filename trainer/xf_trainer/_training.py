"""From a table to a finished model: the one path behind `xf-train` and the estimators."""

import hashlib
import logging
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, fields, replace
from functools import partial
from typing import Any

import numpy as np
import torch

from xf_runtime._base import BackendError, GpuMemoryError, gpu_failure, opt, thread_count
from xf_runtime._format import CARD_FILE, WEIGHTS_FILE, GraphFile
from xf_trainer._cluster import Cluster
from xf_trainer._dataset import Splitter
from xf_trainer._features import (
    FRESH_STEPS,
    UPDATE_STEPS,
    Context,
    FeatureStep,
    apply_feature_steps,
    warn_of_leaks,
)
from xf_trainer._fitting import Stage, on_one_thread, serve_orders
from xf_trainer._plans import distillation_plan, train_fresh, train_update
from xf_trainer._reading import Reader, Table
from xf_trainer._report import Findings, collect_findings, render
from xf_trainer._settings import Deadline, Settings
from xf_trainer._stages import (
    Fitted,
    Setup,
    check_pace,
    first_member,
    log_columns,
    log_results,
    log_speeds,
    make_card,
    make_graph,
    measure_model,
    predictor_for,
    rescuing,
)
from xf_trainer._workspace import REPORT_FILE, Progress

logger = logging.getLogger(__name__)

NO_REPORT = "The report could not be made. The model is whole."
_ALONE = Cluster()
_FINISHING_SECONDS = 5
_FREE_TO_CHANGE_ON_RESUME = ("time_limit", "threads", "mlflow")


@dataclass(frozen=True)
class Trained:
    graph: GraphFile
    weights: bytes
    findings: Findings

    def files(self) -> dict[str, bytes]:
        """Return the content of each file in the model's folder, by name."""
        card = self.graph.card
        try:
            with on_one_thread():
                report = render(self.graph, predictor_for(card, self.weights), self.findings)
        except Exception:  # a failure in the report must not lose the trained model
            report = NO_REPORT
            logger.exception(report)
        return {
            CARD_FILE: card.to_text().encode(),
            WEIGHTS_FILE: self.weights,
            self.graph.name: self.graph.content,
            REPORT_FILE: report.encode(),
        }


def choose_device(name: str, cluster: Cluster = _ALONE) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        raise BackendError(
            f"{opt.device('cuda')} was asked for, but torch finds no GPU. Check the driver with "
            "nvidia-smi, and that torch is a CUDA build."
        )
    if name == "cpu" or not torch.cuda.is_available():
        return torch.device("cpu")
    if cluster.local_size > torch.cuda.device_count():
        raise BackendError(
            f"This machine has {cluster.local_size} processes, but {torch.cuda.device_count()} "
            f"GPU(s). Start one process for each GPU, or pass {opt.device('cpu')}."
        )
    return torch.device("cuda", cluster.local_rank) if cluster.size > 1 else torch.device("cuda")


def _threads(settings: Settings, cluster: Cluster) -> int:
    return settings.threads or max(thread_count(None) // cluster.local_size, 1)


def assist(cluster: Cluster, read: Reader, settings: Settings, progress: Progress) -> None:
    """Be one of a cluster's other processes, while rank 0 runs `train`."""
    device = choose_device(settings.device, cluster)
    with on_one_thread():
        serve_orders(cluster, read, device, _threads(settings, cluster), progress)


def train(
    table: Table, progress: Progress, deadline: Deadline, cluster: Cluster = _ALONE
) -> Trained:
    # The long stages share out the threads themselves. The rest is quickest on one.
    with on_one_thread():
        try:
            return _train(table, progress, deadline, cluster)
        except RuntimeError as error:  # CUDA's libraries do not raise torch's OutOfMemoryError
            is_cuda = isinstance(gpu_failure(str(error)), GpuMemoryError) and "CU" in str(error)
            if not (is_cuda or isinstance(error, torch.OutOfMemoryError)):
                raise
            raise GpuMemoryError(
                "The GPU is out of memory. Stop what else uses it (nvidia-smi lists that), lower "
                f"batch_size, or train with {opt.device('cpu')}."
            ) from error


def _train(table: Table, progress: Progress, deadline: Deadline, cluster: Cluster) -> Trained:
    started, settings = time.monotonic(), table.settings
    device = choose_device(settings.device, cluster)
    steps, plan = _steps_and_plan(table)
    split = Splitter(table.dataset, settings.seed).hold_out()
    if progress.folder:
        progress.check_identity(_identity(table, device))

    table = apply_feature_steps(table, Context(split, deadline, progress), steps)
    warn_of_leaks(table.dataset, split, table.information, settings.seed)
    log_columns(table.dataset, table.verdicts)

    time_left = _leaving_time_to_finish(deadline)
    seconds_before = time.monotonic() - deadline.started
    stage = Stage("network", settings.seed, _threads(settings, cluster), time_left, progress)
    fitted = plan(Setup(table, split, device, stage, cluster))
    check_pace(fitted, seconds_before, progress)
    facts, provenance = measure_model(fitted, table, device.type)

    ensemble, rows = fitted.ensemble.on_cpu(), fitted.layout.rows
    saved = ensemble.with_task(fitted.saved_task)
    card, weights = make_card(saved, rows, facts, settings.seed, provenance)
    with rescuing(card, weights, progress.folder and progress.folder.with_name("unexported")):
        predict = first_member(ensemble.before_refit(), card)
        findings = collect_findings(ensemble, predict, table.verdicts, settings.seed, deadline)
        graph = make_graph(replace(card, training=facts | findings.facts()), weights)
    log_results(facts, ensemble, time.monotonic() - started)
    if fitted.distilled_from:
        log_speeds(fitted.distilled_from, graph, rows, settings.seed)
    return Trained(graph, weights, findings)


def _steps_and_plan(table: Table) -> tuple[list[type[FeatureStep]], Callable[[Setup], Fitted]]:
    if table.earlier:
        return UPDATE_STEPS, partial(train_update, table.earlier)
    return FRESH_STEPS, distillation_plan(table) if table.settings.has_student else train_fresh


def _leaving_time_to_finish(deadline: Deadline) -> Deadline:
    """Return an earlier deadline, which leaves a few seconds for the export and the report."""
    left = deadline.seconds_left
    return deadline.share(min(0.97, 1 - _FINISHING_SECONDS / max(left, 3 * _FINISHING_SECONDS)))


def _identity(table: Table, device: torch.device) -> dict[str, Any]:
    """Return what a resumed run must have in common with the interrupted one."""
    dataset, earlier = table.dataset, table.earlier
    digest = hashlib.sha256(
        repr((dataset.schema, dataset.n_validation_rows, dataset.represented)).encode()
    )
    for array in (
        *vars(dataset.rows).values(),
        *(getattr(dataset, f.name) for f in fields(dataset)),
    ):
        if isinstance(array, np.ndarray):
            digest.update(np.ascontiguousarray(array).view(np.uint8).reshape(-1).data)
    for cells in table.raw_cells.values():
        digest.update(cells.buffers()[-1] or b"")
    settings = replace(table.settings, init_model=earlier and earlier.card.weights_sha256)
    fixed = {k: v for k, v in asdict(settings).items() if k not in _FREE_TO_CHANGE_ON_RESUME}
    return fixed | {"data": digest.hexdigest(), "device": device.type}
