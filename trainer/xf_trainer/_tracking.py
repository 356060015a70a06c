"""Logging a run's settings, curves, metrics and model to MLflow, for `--mlflow`."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING

from xf_runtime._base import BackendError, ServiceError, redacted, require_extra, scratch_folder
from xf_trainer._settings import Settings
from xf_trainer._workspace import REPORT_FILE

if TYPE_CHECKING:
    from xf_trainer._training import Trained

Log = Callable[["Trained", dict[str, bytes]], None]
"""A function that logs a trained model, and the model's files unless the dict is empty."""


@contextmanager
def logging_run(settings: Settings) -> Iterator[Log]:
    """Start an MLflow run, if the settings ask for one, and yield the function that logs to it.

    The run starts before training, so that an unreachable server costs no training time.
    """
    if not settings.mlflow:
        yield lambda trained, files: None
        return
    require_extra("mlflow", "mlflow", purpose="Logging to MLflow")
    import mlflow

    try:
        # A run's parameters cannot change, so each fit after the first gets a nested run.
        active = mlflow.active_run()
        is_unused = active and "objective" not in mlflow.get_run(active.info.run_id).data.params
        with nullcontext() if is_unused else mlflow.start_run(nested=bool(active)):
            yield _log
    except mlflow.MlflowException as error:
        is_outage = error.get_http_status_code() >= 429
        kind = ServiceError if is_outage else BackendError
        raise kind(f"MLflow failed: {redacted(error, mlflow.get_tracking_uri())}") from None


def _metric_key(name: str) -> str:
    """Return a metric's name in the characters that MLflow allows."""
    parts = name.replace("@", "_at_").split("/", 1)
    return "/".join(re.sub(r"[^\w\- ]", "_", part) for part in parts)


def _log(trained: "Trained", files: dict[str, bytes]) -> None:
    import mlflow
    from mlflow.entities import Metric

    card = trained.graph.card
    now = int(1000 * time.time())
    facts, task = card.training, card.task
    params = {name: value for name, value in facts.items() if isinstance(value, str | int)}
    params |= facts["recipe"] | {"target": task.target, "objective": task.loss or task.family}
    run_id = mlflow.active_run().info.run_id
    # A parameter that the caller has logged keeps its value, so ours gets a prefix.
    logged = mlflow.get_run(run_id).data.params
    mlflow.log_params(
        {
            f"excelformer.{name}" if logged.get(name, str(value)) != str(value) else name: value
            for name, value in params.items()
        }
    )
    points = [
        Metric(f"{name}_loss/network_{i + 1}", loss, now, step)
        for i, history in enumerate(trained.findings.histories)
        for name, losses in (
            ("training", history.training_losses),
            ("validation", history.validation_losses),
        )
        for step, loss in enumerate(losses)
    ]
    points += [
        Metric(_metric_key(name), value, now, 0)
        for name, value in facts["metrics"].items()
        if value is not None
    ]
    mlflow.MlflowClient().log_batch(run_id, points)
    if files:
        from xf_runtime.mlflow import log_model

        mlflow.log_text(files[REPORT_FILE].decode(), REPORT_FILE)
        with scratch_folder() as folder:
            for name, content in files.items():
                (folder / name).write_bytes(content)
            log_model(folder, name="model")
