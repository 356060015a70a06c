"""`--mlflow`: a run's settings, curves and metrics, and its model, in MLflow."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING

from xf_runtime._base import BackendError, require_extra, scratch_folder
from xf_trainer._settings import Settings
from xf_trainer._workspace import REPORT_FILE

if TYPE_CHECKING:
    from xf_trainer._pipeline import Trained

Log = Callable[["Trained", dict[str, bytes]], None]
"""Takes the model's files too, if they are to be logged."""


@contextmanager
def logging_run(settings: Settings) -> Iterator[Log]:
    """The run starts first, so that a server that cannot be reached costs no training."""
    if not settings.mlflow:
        yield lambda trained, files: None
        return
    require_extra("mlflow", "mlflow", purpose="Logging to MLflow")
    import mlflow

    try:
        with nullcontext() if mlflow.active_run() else mlflow.start_run():
            yield _log
    except mlflow.MlflowException as error:
        raise BackendError(f"MLflow failed: {error}") from error


def _log(trained: "Trained", files: dict[str, bytes]) -> None:
    import mlflow
    from mlflow.entities import Metric

    card, now = trained.graph.card, int(1000 * time.time())
    facts, target = card.training, card.schema.target
    asked = {name: value for name, value in facts.items() if isinstance(value, str | int)}
    mlflow.log_params(
        asked | facts["recipe"] | {"target": target.name, "objective": target.objective}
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
        Metric(name, value, now, 0) for name, value in facts["metrics"].items() if value is not None
    ]
    mlflow.MlflowClient().log_batch(mlflow.active_run().info.run_id, points)
    if files:
        from xf_runtime.mlflow import log_model

        mlflow.log_text(files[REPORT_FILE].decode(), REPORT_FILE)
        with scratch_folder() as folder:
            for name, content in files.items():
                (folder / name).write_bytes(content)
            log_model(folder, name="model")
