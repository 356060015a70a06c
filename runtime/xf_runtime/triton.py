"""What Triton Inference Server's Python backend runs. `xf-export --triton` sets it up."""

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
from xf_runtime._scoring import TEXT_OPTIONS, Explaining, Predictor, result_arrays
from xf_runtime._tables import TABLE_NAME, Batch, Request, Source, to_table

__all__ = ["Decoding", "Encoding", "Scoring"]

Tensors = dict[str, NDArray[Any]]

_old_pybind = cache(OldPybind)


class _Model(ABC):
    """Every tensor is [rows, width]. A dynamic batch's requests are served together."""

    def initialize(self, arguments: dict[str, str]) -> None:
        import triton_python_backend_utils

        self._backend = triton_python_backend_utils
        self._old_pybind = _old_pybind(self._backend)
        self._folder = Path(arguments["model_repository"], arguments["model_version"])
        config = json.loads(arguments["model_config"])
        self._texts = {own["name"] for own in config["input"] if own["data_type"] == "TYPE_STRING"}
        stored = config.get("parameters", {})
        self._settings = {
            name: own["string_value"] for name, own in stored.items() if own["string_value"]
        }
        is_gpu = arguments["model_instance_kind"] == "GPU"
        self._load(int(arguments["model_instance_device_id"]) if is_gpu else 0)

    def execute(self, requests: list[Any]) -> list[Any]:
        given = [{own.name(): self._array(own) for own in request.inputs()} for request in requests]
        with suppress(InputError):  # one request is bad, and each is then served alone
            if len(given) > 1 and all(own.keys() == given[0].keys() for own in given):
                found = self._serve(
                    {name: np.concatenate([own[name] for own in given]) for name in given[0]}
                )
                ends = np.cumsum([0, *(len(next(iter(own.values()))) for own in given)])
                return [
                    self._response({k: v[a:b] for k, v in found.items()}) for a, b in pairwise(ends)
                ]
        return list(map(self._alone, given))

    def _array(self, tensor: Any) -> NDArray[Any]:
        """DLPack is exact on every server, but cannot carry text."""
        return np.asarray(
            tensor.as_numpy() if tensor.name() in self._texts else np.from_dlpack(tensor)
        )

    def _alone(self, tensors: Tensors) -> Any:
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
            [self._backend.Tensor(*own) for own in legible.items()]
        )

    @abstractmethod
    def _load(self, device_index: int) -> None: ...

    @abstractmethod
    def _serve(self, tensors: Tensors) -> Tensors: ...


class Scoring(_Model):
    """Raw columns to the columns of `xf-score`."""

    precision: str | None = None
    """The one that this version was exported in. The configuration's overrules it."""

    def _load(self, device_index: int) -> None:
        given = {k: TEXT_OPTIONS[k](v) for k, v in self._settings.items() if k in TEXT_OPTIONS}
        chosen: dict[str, Any] = {"precision": self.precision, "device_index": device_index} | given
        self._predictor = Predictor.load(self._folder, **chosen)

    def _serve(self, tensors: Tensors) -> Tensors:
        scores = self._predictor.score(_as_table(tensors))
        return _as_tensors(dict(zip(scores.column_names, scores.columns, strict=True)))

    def finalize(self) -> None:
        self._predictor.close()


class Encoding(_Model):
    """An ensemble's first step: raw columns to the graph's inputs."""

    def _load(self, device_index: int) -> None:
        self._schema = Card.read(self._folder).schema
        self._encoder = Encoder(self._schema)

    def _serve(self, tensors: Tensors) -> Tensors:
        table = to_table(_as_table(tensors), Request(self._schema.names))
        return self._encoder.encode(Batch(table, Source(TABLE_NAME)))[0].inputs()


class Decoding(_Model):
    """Its last step: the graph's output to the columns of `xf-score`."""

    def _load(self, device_index: int) -> None:
        self._schema = Card.read(self._folder).schema

    def _serve(self, tensors: Tensors) -> Tensors:
        (outputs,) = tensors.values()
        if not np.isfinite(outputs).all():
            raise ModelError(
                "The network gave a prediction that is not a number. Export it in fp32."
            )
        return _as_tensors(result_arrays(self._schema, Explaining(), outputs, np.zeros((0, 0))))


def _as_table(tensors: Tensors) -> pa.Table:
    return pa.table(
        {
            name: pa.array(a[:, 0], pa.binary() if a.dtype == object else None)
            for name, a in tensors.items()
        }
    )


def _as_tensors(columns: Mapping[str, Any]) -> Tensors:
    arrays = {name: np.asarray(own.to_numpy(zero_copy_only=False)) for name, own in columns.items()}
    return {
        name: (np.array([text.encode() for text in a], object) if a.dtype == object else a)[:, None]
        for name, a in arrays.items()
    }
