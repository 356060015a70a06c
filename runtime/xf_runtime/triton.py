"""The models for Triton Inference Server's Python backend, which `xf-export --triton` sets up."""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from xf_runtime._base import InputError, ModelError, OldPybind
from xf_runtime._format import Card
from xf_runtime._schema import Encoder
from xf_runtime._scoring import TEXT_OPTIONS, ExplainOptions, Predictor, result_arrays
from xf_runtime._tables import TABLE_NAME, Batch, Request, Source, to_column, to_table

__all__ = ["Decoding", "Encoding", "Scoring"]

Tensors = dict[str, NDArray[Any]]

_old_pybind = cache(OldPybind)


class _Model(ABC):
    """The base of the models. Every tensor is [rows, width].

    A dynamic batch's requests are served together.
    """

    def initialize(self, arguments: dict[str, str]) -> None:
        """Load the model. Triton calls this once.

        Args:
            arguments: what Triton says of the model: its folder, version, configuration and device.
        """
        import triton_python_backend_utils

        self._backend = triton_python_backend_utils
        self._old_pybind = _old_pybind(self._backend)
        self._folder = Path(arguments["model_repository"], arguments["model_version"])
        config = json.loads(arguments["model_config"])
        self._texts = {
            tensor["name"] for tensor in config["input"] if tensor["data_type"] == "TYPE_STRING"
        }
        self._settings = {
            name: parameter["string_value"]
            for name, parameter in config.get("parameters", {}).items()
            if parameter["string_value"]
        }
        is_gpu = arguments["model_instance_kind"] == "GPU"
        self._load(int(arguments["model_instance_device_id"]) if is_gpu else 0)

    def execute(self, requests: list[Any]) -> list[Any]:
        """Return a response for each request. Triton calls this for each dynamic batch.

        Args:
            requests: Triton's `InferenceRequest` objects.
        """
        inputs = [{t.name(): self._array(t) for t in request.inputs()} for request in requests]
        with suppress(InputError):  # if one request is bad, each is served alone
            if len(inputs) > 1 and all(tensors.keys() == inputs[0].keys() for tensors in inputs):
                return self._serve_together(inputs)
        return list(map(self._serve_alone, inputs))

    def _serve_together(self, inputs: list[Tensors]) -> list[Any]:
        joined = {name: np.concatenate([tensors[name] for tensors in inputs]) for name in inputs[0]}
        outputs = self._serve(joined)
        ends = np.cumsum([0, *(len(next(iter(tensors.values()))) for tensors in inputs)])
        return [
            self._response({name: array[start:end] for name, array in outputs.items()})
            for start, end in pairwise(ends)
        ]

    def _array(self, tensor: Any) -> NDArray[Any]:
        """Return a tensor as an array. DLPack is exact on every server, but cannot carry text."""
        return np.asarray(
            tensor.as_numpy() if tensor.name() in self._texts else np.from_dlpack(tensor)
        )

    def _serve_alone(self, tensors: Tensors) -> Any:
        try:
            return self._response(self._serve(tensors))
        except InputError as error:
            failure = self._backend.TritonError(str(error), self._backend.TritonError.INVALID_ARG)
            return self._backend.InferenceResponse(error=failure)

    def _response(self, tensors: Tensors) -> Any:
        legible = {
            name: self._old_pybind.legible(np.ascontiguousarray(a)) for name, a in tensors.items()
        }
        return self._backend.InferenceResponse(
            [self._backend.Tensor(name, array) for name, array in legible.items()]
        )

    @abstractmethod
    def _load(self, device_index: int) -> None: ...

    @abstractmethod
    def _serve(self, tensors: Tensors) -> Tensors: ...


class Scoring(_Model):
    """A whole model, from raw columns to the columns that `xf-score` writes.

    Example:
        Triton creates the object, with no arguments, from this line of `model.py`:

        >>> from xf_runtime.triton import Scoring as TritonPythonModel
    """

    precision: str | None = None
    """The precision that this version was exported in, unless the configuration names another."""

    def _load(self, device_index: int) -> None:
        given = {k: TEXT_OPTIONS[k](v) for k, v in self._settings.items() if k in TEXT_OPTIONS}
        chosen: dict[str, Any] = {"precision": self.precision, "device_index": device_index} | given
        self._predictor = Predictor.load(self._folder, **chosen)

    def _serve(self, tensors: Tensors) -> Tensors:
        scores = self._predictor.score(_as_table(tensors))
        return _as_tensors(dict(zip(scores.column_names, scores.columns, strict=True)))

    def finalize(self) -> None:
        """Free the backend. Triton calls this when it unloads the model."""
        self._predictor.close()


class Encoding(_Model):
    """An ensemble's first step, from raw columns to the graph's inputs.

    Example:
        Triton creates the object, with no arguments, from this line of `model.py`:

        >>> from xf_runtime.triton import Encoding as TritonPythonModel
    """

    def _load(self, device_index: int) -> None:
        self._schema = Card.read(self._folder).schema
        self._encoder = Encoder(self._schema)

    def _serve(self, tensors: Tensors) -> Tensors:
        table = to_table(_as_table(tensors), Request(self._schema.names))
        return self._encoder.encode(Batch(table, Source(TABLE_NAME)))[0].inputs()


class Decoding(_Model):
    """An ensemble's last step, from the graph's output to the columns that `xf-score` writes.

    Example:
        Triton creates the object, with no arguments, from this line of `model.py`:

        >>> from xf_runtime.triton import Decoding as TritonPythonModel
    """

    def _load(self, device_index: int) -> None:
        self._schema = Card.read(self._folder).schema

    def _serve(self, tensors: Tensors) -> Tensors:
        (outputs,) = tensors.values()
        if not np.isfinite(outputs).all():
            raise ModelError(
                "The network gave a prediction that is not a number. Export it in fp32."
            )
        return _as_tensors(result_arrays(self._schema, ExplainOptions(), outputs, np.zeros((0, 0))))


def _as_table(tensors: Tensors) -> pa.Table:
    return pa.table(
        {
            name: to_column(a)
            if a.shape[1] > 1
            else pa.array(a[:, 0], pa.binary() if a.dtype == object else None)
            for name, a in tensors.items()
        }
    )


def _as_tensors(columns: Mapping[str, Any]) -> Tensors:
    arrays = {
        name: np.asarray(cells.to_numpy(zero_copy_only=False)) for name, cells in columns.items()
    }
    return {
        name: (np.array([text.encode() for text in a], object) if a.dtype == object else a)[:, None]
        for name, a in arrays.items()
    }
