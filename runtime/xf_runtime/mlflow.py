"""An MLflow flavour. The model is stored as its own files, with no pickle."""

import os
import platform
import re
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import metadata
from os import PathLike
from pathlib import Path
from typing import Any

from xf_runtime._base import (
    InputError,
    ModelError,
    path_of,
    read_bytes,
    require_extra,
    scratch_folder,
    write_bytes,
)
from xf_runtime._format import ENGINES_FOLDER, WEIGHTS_FILE, GraphFile, Schema, graph_name
from xf_runtime._scoring import Explaining, Predictor, result_fields

__all__ = ["load_model", "log_model", "save_model"]

FLAVOR_NAME = "excelformer"
_FOLDER = "model"
_TYPES = {
    "bool": "boolean",
    "int64": "long",
    "float": "float",
    "double": "double",
    "string": "string",
}


def save_model(
    model: Any,
    path: str | PathLike[str],
    *,
    pip_requirements: Sequence[str] | None = None,
    mlflow_model: Any = None,
) -> None:
    """Write an MLflow model to the new, local folder `path`.

    Args:
        model: a model's folder, which is copied with its engines; one `.onnx` file; or a fitted
            estimator.
        pip_requirements: in place of this release of excelformer, as for a wheel of your own.
        mlflow_model: MLflow's own description, when it is the caller.
    """
    require_extra("mlflow", "mlflow", "pandas", purpose="Saving for MLflow")
    import mlflow
    import yaml

    if (folder := path_of(path)).exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} exists, and is not empty. Name a new folder.")
    with scratch_folder() as scratch:
        draft = scratch / "draft"
        _copy(model, draft / _FOLDER)
        graph = GraphFile.read(_scored_in(draft / _FOLDER))
        is_native = graph.precision == "fp32" and graph.has_kernel_tensors
        extras = "mlflow" if is_native else "mlflow,cpu"
        own = f"excelformer[{extras}]=={metadata.version('excelformer')}"
        requirements = (
            [own, f"mlflow=={mlflow.__version__}"] if pip_requirements is None else pip_requirements
        )
        (draft / "requirements.txt").write_text("".join(f"{line}\n" for line in requirements))
        python = platform.python_version()
        environments = {
            "python_env.yaml": {
                "python": python,
                "build_dependencies": ["pip"],
                "dependencies": ["-r requirements.txt"],
            },
            "conda.yaml": {
                "channels": ["conda-forge"],
                "dependencies": [f"python={python}", "pip", {"pip": list(requirements)}],
            },
        }
        for name, content in environments.items():
            (draft / name).write_text(yaml.safe_dump(content))
        described = mlflow_model or mlflow.models.Model()
        described.signature = _signature(graph.card.schema)
        described.add_flavor(FLAVOR_NAME, data=_FOLDER, format_version=graph.card.format_version)
        mlflow.pyfunc.add_to_model(
            described, __name__, _FOLDER, conda_env="conda.yaml", python_env="python_env.yaml"
        )
        described.save(str(draft / "MLmodel"))
        shutil.copytree(draft, folder, dirs_exist_ok=True)


def log_model(model: Any, name: str = "model", **options: Any) -> Any:
    """Log `model` to the active run, and return MLflow's `ModelInfo`.

    `options` are `save_model`'s, and MLflow's own, such as `registered_model_name`.
    """
    require_extra("mlflow", "mlflow", "pandas", purpose="Logging to MLflow")
    from mlflow.models import Model

    return Model.log(None, sys.modules[__name__], name=name, model=model, **options)


def load_model(uri: str | PathLike[str], **options: Any) -> Predictor:
    """From a path, or a URI such as models:/churn@live. `options` are those of `Predictor.load`."""
    require_extra("mlflow", "mlflow", purpose="Loading from MLflow")
    from mlflow.artifacts import download_artifacts

    with scratch_folder() as scratch:
        folder = Path(download_artifacts(os.fspath(uri), dst_path=str(scratch))) / _FOLDER
        if not any(folder.glob("*.onnx")):
            raise ModelError(f"{uri} is not a model of the {FLAVOR_NAME} flavour.")
        return Predictor.load(_scored_in(folder), **options)


def _copy(model: Any, folder: Path) -> None:
    if hasattr(model, "fit"):
        model.save(folder)
        return
    if not isinstance(model, str | PathLike):
        raise InputError(
            f"A model is a folder, an .onnx file or an estimator; got {type(model).__name__}."
        )
    graph = GraphFile.read(source := path_of(model))
    files = {graph_name(graph.precision): graph.content}
    for pattern in ("model.*", WEIGHTS_FILE, f"{ENGINES_FOLDER}/*") if source.is_dir() else ():
        files |= {
            own.relative_to(source).as_posix(): read_bytes(own) for own in source.glob(pattern)
        }
    for name, content in files.items():
        write_bytes(folder / name, content)


def _scored_in(folder: Path) -> Path:
    return folder if (folder / graph_name("fp32")).exists() else next(folder.glob("*.onnx"))


def _signature(schema: Schema) -> Any:
    """Inputs may have any type, since MLflow would refuse integers for a float, and we take both.

    But codes such as 007 must be text, or its reader of CSV would drop their zeros.
    """
    from mlflow.models import ModelSignature
    from mlflow.types import schema as types

    outputs = result_fields(schema, Explaining())
    return ModelSignature(
        types.Schema(
            [
                types.ColSpec(
                    "string"
                    if any(re.fullmatch(r"0\d+", own) for own in c.levels)
                    else types.AnyType(),
                    c.name,
                )
                for c in schema.columns
            ]
        ),
        types.Schema([types.ColSpec(_TYPES[str(own.type)], own.name) for own in outputs]),
    )


@dataclass(frozen=True)
class _PyFunc:
    predictor: Predictor

    def predict(self, data: Any, params: Any = None) -> Any:
        from mlflow import MlflowException

        try:
            scores = self.predictor.score(data).to_pandas()
        except InputError as error:  # so that a server answers 400
            raise MlflowException.invalid_parameter_value(str(error)) from error
        return scores.set_axis(data.index) if hasattr(data, "iloc") else scores

    def get_raw_model(self) -> Predictor:
        return self.predictor


def _load_pyfunc(path: str) -> _PyFunc:
    return _PyFunc(Predictor.load(_scored_in(Path(path))))
