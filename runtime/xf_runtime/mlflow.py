"""An MLflow flavour. The model is stored as its own files, with no pickle."""

import os
import shutil
import sys
from collections import defaultdict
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
    quoted,
    read_bytes,
    require_extra,
    scratch_folder,
    write_bytes,
)
from xf_runtime._format import ENGINES_FOLDER, WEIGHTS_FILE, GraphFile, graph_name, model_path
from xf_runtime._schema import Schema
from xf_runtime._scoring import ExplainOptions, Predictor, result_fields
from xf_runtime._tables import Request, to_table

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
    **options: Any,
) -> None:
    """Write an MLflow model to the new, local folder `path`.

    Args:
        model: a model's folder, which is copied with its engines; one `.onnx` file; or a fitted
            estimator.
        path: the folder to write, which must be absent or empty.
        pip_requirements: what to install instead of this release, such as a wheel of your own.
        options: arguments of `mlflow.pyfunc.save_model`, such as `input_example` and `metadata`.

    Example:
        >>> import mlflow
        >>> from xf_runtime.mlflow import save_model
        >>> save_model("model", "model-for-mlflow")
        >>> mlflow.pyfunc.load_model("model-for-mlflow").get_raw_model().classes
        ['no', 'yes']
    """
    require_extra("mlflow", "mlflow", "pandas", purpose="Saving for MLflow")
    import mlflow

    folder = path_of(path)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} exists, and is not empty. Name a new folder.")
    with scratch_folder() as scratch:
        _copy(model, scratch / _FOLDER)
        graph = GraphFile.read(_path_to_load(scratch / _FOLDER))
        if pip_requirements is None and not options.get("conda_env"):
            is_native = graph.precision == "fp32" and graph.has_kernel_tensors
            extras = "mlflow" if is_native else "mlflow,cpu"
            pip_requirements = [
                f"excelformer[{extras}]=={metadata.version('excelformer')}",
                f"mlflow=={mlflow.__version__}",
                *(options.pop("extra_pip_requirements", None) or ()),
            ]
        mlflow_model = options.pop("mlflow_model", None) or mlflow.models.Model()
        mlflow_model.add_flavor(FLAVOR_NAME, data=f"data/{_FOLDER}")
        mlflow.pyfunc.save_model(
            str(scratch / "draft"),
            loader_module=__name__,
            data_path=str(scratch / _FOLDER),
            mlflow_model=mlflow_model,
            signature=options.pop("signature", None) or _signature(graph.card.schema),
            input_example=_as_example(options.pop("input_example", None)),
            pip_requirements=pip_requirements and list(pip_requirements),
            **options,
        )
        shutil.copytree(scratch / "draft", folder, dirs_exist_ok=True)


def log_model(model: Any, name: str = "model", **options: Any) -> Any:
    """Log a model to the active run, and return MLflow's `ModelInfo`.

    Args:
        model: a model's folder, one `.onnx` file or a fitted estimator, as for `save_model`.
        name: the name of the logged model.
        options: arguments of `save_model`, and MLflow's own, such as `registered_model_name`.

    Example:
        >>> import mlflow
        >>> from xf_runtime.mlflow import log_model
        >>> with mlflow.start_run():
        ...     logged = log_model("model", name="orders")
        >>> "excelformer" in logged.flavors
        True
    """
    require_extra("mlflow", "mlflow", "pandas", purpose="Logging to MLflow")
    from mlflow.models import Model

    return Model.log(None, sys.modules[__name__], name=name, model=model, **options)


def load_model(uri: str | PathLike[str], **options: Any) -> Predictor:
    """Return a `Predictor` for a model that `save_model` or `log_model` stored.

    Args:
        uri: a path, or an MLflow URI such as models:/churn@live.
        options: arguments of `Predictor.load`, such as `threads`.

    Example:
        >>> from xf_runtime.mlflow import load_model, save_model
        >>> save_model("model", "stored")
        >>> load_model("stored", threads=1).classes
        ['no', 'yes']
    """
    require_extra("mlflow", "mlflow", purpose="Loading from MLflow")
    from mlflow.artifacts import download_artifacts
    from mlflow.models import Model

    with scratch_folder() as scratch:
        folder = Path(download_artifacts(os.fspath(uri), dst_path=str(scratch)))
        flavors = Model.load(folder).flavors if (folder / "MLmodel").exists() else {}
        if FLAVOR_NAME not in flavors:
            raise ModelError(f"{uri} is not a model of the {FLAVOR_NAME} flavour.")
        return Predictor.load(_path_to_load(folder / flavors[FLAVOR_NAME]["data"]), **options)


def _copy(model: Any, folder: Path) -> None:
    if hasattr(model, "fit"):
        model.save(folder)
        return
    if not isinstance(model, str | PathLike):
        raise InputError(
            f"A model is a folder, an .onnx file or an estimator; got {type(model).__name__}."
        )
    source = model_path(model)
    graph = GraphFile.read(source)
    files = {graph_name(graph.precision): graph.content}
    if source.is_dir():
        for pattern in ("model.*", WEIGHTS_FILE, f"{ENGINES_FOLDER}/*"):
            for path in source.glob(pattern):
                files[path.relative_to(source).as_posix()] = read_bytes(path)
    for name, content in files.items():
        write_bytes(folder / name, content)


def _path_to_load(folder: Path) -> Path:
    """Return the path to load: the folder if it has the fp32 graph, or else its one graph."""
    return folder if (folder / graph_name("fp32")).exists() else next(folder.glob("*.onnx"))


def _as_example(rows: Any) -> Any:
    """Return any table as a pandas dataframe, which is the one kind that MLflow stores as rows."""
    if rows is None or hasattr(rows, "iloc"):
        return rows
    return to_table(rows, Request([], with_others=True)).to_pandas()


def _signature(schema: Schema) -> Any:
    """Return the model's signature, in which an input may have any type.

    With fixed types, MLflow would refuse integers for a float, and categories for text.
    """
    from mlflow.models import ModelSignature
    from mlflow.types import schema as types

    outputs = result_fields(schema, ExplainOptions())
    return ModelSignature(
        types.Schema([types.ColSpec(types.AnyType(), name) for name in schema.names]),
        types.Schema([types.ColSpec(_TYPES[str(field.type)], field.name) for field in outputs]),
    )


def _with_leading_zeros(frame: Any, schema: Schema) -> Any:
    """Return a dataframe with the zeros that MLflow's reader of CSV drops from codes like 007."""
    for column in schema.columns:
        cells = frame.get(column.name)
        if cells is None or cells.dtype.kind not in "iuf":
            continue
        spellings = defaultdict(list)
        for level in filter(str.isdecimal, column.levels):
            spellings[int(level)].append(level)
        padded = {n: texts for n, texts in spellings.items() if texts != [str(n)]}
        for number in filter(padded.__contains__, cells.dropna().unique()):
            if len(padded[number]) > 1:
                raise InputError(
                    f"Column {quoted(column.name)}: the number {number:.0f} could be "
                    f"{' or '.join(map(quoted, padded[number]))}. Send it as text, in JSON."
                )
        if padded:
            codes = {number: texts[0] for number, texts in padded.items()}
            texts = cells.map(lambda cell, codes=codes: codes.get(cell, str(cell)), "ignore")
            frame = frame.assign(**{column.name: texts})
    return frame


@dataclass(frozen=True)
class _PyFunc:
    predictor: Predictor

    def predict(self, data: Any, params: Any = None) -> Any:
        from mlflow import MlflowException

        try:
            is_frame = hasattr(data, "iloc")
            rows = _with_leading_zeros(data, self.predictor._schema) if is_frame else data
            scores = self.predictor.score(rows).to_pandas()
        except InputError as error:  # so that a server answers 400
            raise MlflowException.invalid_parameter_value(str(error)) from error
        return scores.set_axis(data.index) if is_frame else scores

    def get_raw_model(self) -> Predictor:
        return self.predictor


def _load_pyfunc(path: str) -> _PyFunc:
    return _PyFunc(Predictor.load(_path_to_load(Path(path))))
