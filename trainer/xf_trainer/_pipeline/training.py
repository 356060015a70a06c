"""From loaded rows to a finished model: the one path behind `xf-train` and the estimators."""

import hashlib
import logging
import time
from contextlib import nullcontext
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import torch

from xf_runtime._base import (
    BackendError,
    Doubles,
    GpuMemoryError,
    InputError,
    gpu_failure,
    thread_count,
)
from xf_runtime._format import CARD_FILE, WEIGHTS_FILE, GraphFile
from xf_trainer._data import (
    Loaded,
    Split,
    Splitter,
    add_crosses,
    add_derived,
    mutual_information,
    select_features,
    warn_of_leaks,
)
from xf_trainer._fitting import Stage, make_teacher, on_one_thread
from xf_trainer._pipeline.account import log_columns, log_results, log_speeds
from xf_trainer._pipeline.measuring import check_pace, measure, record_provenance
from xf_trainer._pipeline.packaging import outputs_of, package, predictor_for
from xf_trainer._pipeline.plans import Prepared, fit_model
from xf_trainer._report import Findings, investigate, render
from xf_trainer._settings import Deadline
from xf_trainer._workspace import REPORT_FILE, Progress

logger = logging.getLogger(__name__)

_FINISHING_SECONDS = 5
_SCREENING_SHARE = 0.3  # of the time left
_FREE_TO_CHANGE_ON_RESUME = ("time_limit", "threads", "mlflow")


@dataclass(frozen=True)
class Trained:
    graph: GraphFile
    weights: bytes
    findings: Findings

    def files(self) -> dict[str, bytes]:
        """The model's folder."""
        card = self.graph.card
        try:
            with on_one_thread():
                report = render(self.graph, predictor_for(card, self.weights), self.findings)
        except Exception:  # no picture is worth a training run
            logger.exception(report := "The report could not be made. The model is whole.")
        return {
            CARD_FILE: card.to_text().encode(),
            WEIGHTS_FILE: self.weights,
            self.graph.name: self.graph.content,
            REPORT_FILE: report.encode(),
        }


def choose_device(name: str) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        raise BackendError(
            "--device cuda was asked for, but torch finds no GPU. Check the driver with "
            "nvidia-smi, and that torch is a CUDA build."
        )
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


def train(loaded: Loaded, progress: Progress, deadline: Deadline) -> Trained:
    # The long stages share out the threads themselves. The rest is quickest on one.
    # A teacher may want them all.
    with on_one_thread() if loaded.settings.teacher is None else nullcontext():
        try:
            return _train(loaded, progress, deadline)
        except RuntimeError as error:  # CUDA's libraries do not raise torch's OutOfMemoryError
            is_cuda = isinstance(gpu_failure(str(error)), GpuMemoryError) and "CU" in str(error)
            if not (is_cuda or isinstance(error, torch.OutOfMemoryError)):
                raise
            raise GpuMemoryError(
                "The GPU is out of memory. Stop what else uses it (nvidia-smi lists that), lower "
                "batch_size, or train with --device cpu."
            ) from error


def _train(loaded: Loaded, progress: Progress, deadline: Deadline) -> Trained:
    started, seed = time.monotonic(), loaded.settings.seed
    prepared = _prepare(loaded, progress, deadline)
    loaded, fitting_started = prepared.loaded, time.monotonic()
    fitted = fit_model(prepared)
    try:
        check_pace(fitted, fitting_started - deadline.started)
    except InputError:
        progress.discard()
        raise
    facts = measure(fitted, loaded, prepared.device.type)

    ensemble = fitted.ensemble.on_cpu()
    rescue = progress.folder and progress.folder.with_name("unexported")
    provenance = record_provenance(fitted, loaded, facts)
    graph, weights = package(ensemble, fitted.rows, facts, seed, rescue, provenance)
    predict = outputs_of(ensemble.members[0].held_out_network, ensemble.before_refit(), graph.card)
    with on_one_thread():
        findings = investigate(ensemble, predict, loaded.verdicts, seed, deadline)
    log_results(facts, ensemble, time.monotonic() - started)
    if fitted.teacher:
        log_speeds(fitted.teacher, graph, fitted.rows, seed)
    return Trained(graph, weights, findings)


def _prepare(loaded: Loaded, progress: Progress, deadline: Deadline) -> Prepared:
    """Split the rows, and settle the features."""
    settings, offered = loaded.settings, loaded.dataset.schema.features
    device = choose_device(settings.device)
    if settings.teacher is not None:  # so that one that will not do is refused at once
        make_teacher(settings.teacher, loaded.dataset.schema)
    split = Splitter(loaded.dataset, settings.seed).hold_out()
    if progress.folder:
        progress.belongs_to(_identity(loaded, device))
    with on_one_thread():  # a teacher or not: on a busy machine, small trees' threads only wait
        loaded, information = _features(loaded, split, progress, deadline)
    log_columns(loaded.dataset, loaded.verdicts)
    threads, time_left = thread_count(settings.threads), _leaving_time_to_finish(deadline)
    stage = Stage("network", settings.seed, threads, time_left, progress)
    has_chosen = loaded.dataset.schema.features != offered
    return Prepared(loaded, split, information, has_chosen, device, stage)


def _leaving_time_to_finish(deadline: Deadline) -> Deadline:
    """Exporting and the report take a few seconds, which a time limit must leave."""
    left = deadline.seconds_left
    return deadline.share(min(0.97, 1 - _FINISHING_SECONDS / max(left, 3 * _FINISHING_SECONDS)))


def _features(
    loaded: Loaded, split: Split, progress: Progress, deadline: Deadline
) -> tuple[Loaded, Doubles]:
    """Those that the networks will take, and their mutual information."""
    settings, seed = loaded.settings, loaded.settings.seed
    if loaded.earlier:
        return loaded, np.zeros(len(loaded.dataset.schema.features))
    information = mutual_information(loaded.dataset, split[0], seed)
    loaded, information = select_features(
        loaded, split, information, settings, deadline.share(_SCREENING_SHARE), progress
    )
    if settings.crosses and settings.preset != "paper" and settings.max_features is None:
        is_quick = settings.preset == "fast"
        dataset = add_derived(loaded.dataset, split[0], information, seed, is_quick=is_quick)
        loaded = replace(loaded, dataset=add_crosses(dataset, split[0], seed))
    if len(loaded.dataset.schema.features) > len(information):
        information = mutual_information(loaded.dataset, split[0], seed)
    warn_of_leaks(loaded.dataset, split, information, seed)
    return loaded, information


def _identity(loaded: Loaded, device: torch.device) -> dict[str, Any]:
    dataset, earlier = loaded.dataset, loaded.earlier
    digest = hashlib.sha256(repr((dataset.schema, dataset.n_given_for_validation)).encode())
    arrays = dataset.rows.numbers, dataset.rows.codes, dataset.truth, dataset.weights
    for array in (*arrays, dataset.teacher_outputs, dataset.times, dataset.groups):
        if array is not None:
            digest.update(np.ascontiguousarray(array).view(np.uint8).reshape(-1).data)
    settings = replace(loaded.settings, init_model=earlier and earlier.card.weights_sha256)
    fixed = {k: v for k, v in asdict(settings).items() if k not in _FREE_TO_CHANGE_ON_RESUME}
    return fixed | {"data": digest.hexdigest(), "device": device.type}
