"""An exported `.onnx` file: found, checked for damage and described, without the onnx package.

The exporter puts the checksum in the last metadata entry. Protobuf writes that entry last, so the
file's final 64 bytes are the SHA-256 of all the bytes before them.
"""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from xf_runtime._card import CARD_FILE, Card, read_model_file, sha256
from xf_runtime._errors import ModelError

PRECISIONS = ("fp32", "fp16", "int8")
RAW_GRAPH_FILE = "model.raw.onnx"
CARD_KEY = "excelformer.card"
PRECISION_KEY = "excelformer.precision"
SOURCE_KEY = "excelformer.weights_sha256"
CHECKSUM_KEY = "excelformer.sha256"
CHECKSUM_LENGTH = 64

_METADATA_FIELD = 14  # ModelProto.metadata_props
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

    @classmethod
    def parse(cls, content: bytes, name: str) -> "GraphFile":
        if seal(content) != content:
            raise ModelError(
                f"{name} is damaged, or was not written by xf-export: its checksum does not "
                "match. Copy it again, or run xf-export on the model's folder."
            )
        entries = (dict(_fields(v)) for field, v in _fields(content) if field == _METADATA_FIELD)
        metadata = {entry[1].decode(): entry[2] for entry in entries}
        if CARD_KEY not in metadata:
            raise ModelError(f"{name} is for plain onnxruntime. Name the model.onnx beside it.")
        card = Card.parse(metadata[CARD_KEY], name)
        return cls(name, content, card, metadata[PRECISION_KEY].decode())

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


def _fields(message: bytes) -> Iterator[tuple[int, bytes]]:
    """The length-delimited fields of a protobuf message whose other fields are all varints."""
    position = 0
    while position < len(message):
        tag, position = _varint(message, position)
        value, position = _varint(message, position)
        if tag & 7 == _LENGTH_DELIMITED:
            yield tag >> 3, message[position : position + value]
            position += value


def _varint(message: bytes, position: int) -> tuple[int, int]:
    value = shift = 0
    while True:
        byte = message[position]
        position += 1
        value |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            return value, position
