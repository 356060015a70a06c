"""An exported `.onnx` file: found, checked for damage and described, without the onnx package.

The exporter puts the checksum in the last metadata entry. Protobuf writes that entry last, so the
file's final 64 bytes are the SHA-256 of all the bytes before them.
"""

import json
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from xf_runtime._base import Encoded, Floats, ModelError, damaged
from xf_runtime._format.card import CARD_FILE, Card, read_model_file, sha256

PRECISIONS = ("fp32", "fp16", "int8")
RAW_GRAPH_FILE = "model.raw.onnx"
RAW_SAMPLE_FILE = "model.raw.sample.json"
CARD_KEY = "excelformer.card"
PRECISION_KEY = "excelformer.precision"
SOURCE_KEY = "excelformer.weights_sha256"
KERNEL_KEY = "excelformer.kernel"
BACKGROUND_KEY = "excelformer.background"
CHECKSUM_KEY = "excelformer.sha256"
CHECKSUM_LENGTH = 64

# Field numbers in onnx.proto.
_GRAPH, _METADATA = 7, 14  # of ModelProto
_KEY, _VALUE = 1, 2  # of a metadata entry
_INITIALIZER = 5  # of GraphProto
_NAME, _RAW_DATA = 8, 9  # of TensorProto
_LENGTH_DELIMITED = 2


def graph_name(precision: str) -> str:
    return "model.onnx" if precision == "fp32" else f"model.{precision}.onnx"


def seal(content: bytes) -> bytes:
    """Replace the placeholder that ends a serialised graph with its checksum."""
    body = content[:-CHECKSUM_LENGTH]
    return body + sha256(body).encode()


@dataclass(frozen=True)
class GraphFile:
    name: str
    content: bytes
    card: Card
    precision: str

    @property
    def sha256(self) -> str:
        return self.content[-CHECKSUM_LENGTH:].decode()

    @property
    def has_kernel_tensors(self) -> bool:
        return KERNEL_KEY in _metadata(self.content)

    def kernel_tensors(self) -> dict[str, Floats]:
        """Return flat views of the graph's constants, by the native kernel's names for them."""
        stored = _pairs(next(_fields(self.content, _GRAPH), b""), _INITIALIZER, _NAME, _RAW_DATA)
        return {
            name: np.frombuffer(stored[entry], "<f4")
            if isinstance(entry, str)
            else np.array([entry], np.float32)
            for name, entry in json.loads(bytes(_metadata(self.content)[KERNEL_KEY])).items()
        }

    def background(self) -> Encoded | None:
        """Return the synthetic rows that explanations compare with, if the graph has any."""
        stored = _metadata(self.content).get(BACKGROUND_KEY)
        return None if stored is None else Encoded.from_json(json.loads(bytes(stored)))

    def was(self, checksum: str) -> bool:
        """Return whether this graph had `checksum`, perhaps before it was given a kernel."""
        if checksum == self.sha256 or not self.has_kernel_tensors:
            return checksum == self.sha256
        # Entries that the first release lacked lie between those of the precision and the checksum.
        marker = self.content.rindex(PRECISION_KEY.encode()) + len(PRECISION_KEY)
        start = marker + 2 + len(self.precision)
        end = self.content.rindex(CHECKSUM_KEY.encode()) - 4
        return checksum == sha256(self.content[:start] + self.content[end:-CHECKSUM_LENGTH])

    @classmethod
    def parse(cls, content: bytes, name: str) -> "GraphFile":
        if seal(content) != content:
            raise ModelError(
                f"{name} is damaged, or was not written by xf-export: its checksum does not "
                "match. Copy it again, or run xf-export on the model's folder."
            )
        try:
            metadata = _metadata(content)
            if CARD_KEY not in metadata:
                raise ModelError(f"{name} is for plain onnxruntime. Name the model.onnx beside it.")
            precision = str(metadata[PRECISION_KEY], "utf-8")
        except (LookupError, UnicodeError) as error:
            raise damaged(name, "its metadata cannot be read") from error
        return cls(name, content, Card.parse(bytes(metadata[CARD_KEY]), name), precision)

    @classmethod
    def read(cls, model: Path, precision: str | None = None) -> "GraphFile":
        """Read one `.onnx` file, or a folder's graph at `precision` (fp32 if none is given)."""
        if not model.exists():
            raise ModelError(f"{model}: no such model.")
        path = model / graph_name(precision or "fp32") if model.is_dir() else model
        if not path.exists():
            if not (model / CARD_FILE).exists():
                raise ModelError(f"{model} is not a model folder: it has no {path.name}.")
            raise ModelError(
                f"{path} has not been exported. "
                f"Run: xf-export {shlex.quote(str(model))} --precision {precision or 'fp32'}"
            )
        graph = cls.parse(read_model_file(path), str(path))
        if precision not in (None, graph.precision):
            raise ModelError(f"{path} is a {graph.precision} graph, not {precision}.")
        has_card = (model / CARD_FILE).exists()
        if has_card and Card.read(model).weights_sha256 != graph.card.weights_sha256:
            raise ModelError(
                f"{path} was exported from another model than {model / CARD_FILE}. "
                f"Run: xf-export {shlex.quote(str(model))} --precision {graph.precision}"
            )
        return graph


def _metadata(content: bytes) -> dict[str, memoryview]:
    return _pairs(content, _METADATA, _KEY, _VALUE)


def _pairs(message: bytes | memoryview, field: int, key: int, value: int) -> dict[str, memoryview]:
    """Return a repeated field of messages, as a mapping from their `key` to their `value`."""
    return {
        str(name, "utf-8"): content
        for entry in _fields(message, field)
        for name, content in zip(_fields(entry, key), _fields(entry, value), strict=False)
    }


def _fields(message: bytes | memoryview, field: int) -> Iterator[memoryview]:
    """Yield each value of a field, from a protobuf message of only varints and byte strings."""
    view, position = memoryview(message), 0
    while position < len(view):
        tag, position = _varint(view, position)
        value, position = _varint(view, position)
        if tag & 7 == _LENGTH_DELIMITED:
            if tag >> 3 == field:
                yield view[position : position + value]
            position += value


def _varint(message: memoryview, position: int) -> tuple[int, int]:
    value = shift = 0
    while True:
        byte = message[position]
        position += 1
        value |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            return value, position
