"""The model card: all that is known of a model but its weights.

It is the content of `model.json`, and every exported graph carries a copy.
"""

import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from xf_runtime._drift import Reference
from xf_runtime._errors import ModelError
from xf_runtime._probes import Probes
from xf_runtime._schema import Schema

CARD_FILE = "model.json"
WEIGHTS_FILE = "weights.safetensors"
FORMAT_VERSION = 1
ARCHITECTURE_VERSION = 1


@dataclass(frozen=True)
class Architecture:
    d_model: int
    n_heads: int
    n_layers: int
    head: Literal["pooled", "paper"]
    lookup: bool
    """Whether a looked-up vector is added to the gated embedding."""
    masked: bool
    n_members: int

    @property
    def d_head(self) -> int:
        return self.d_model // self.n_heads

    @property
    def suits_kernels(self) -> bool:
        """Whether it has the pooled head, the mask and looked-up embeddings, as the kernels do."""
        return self.head == "pooled" and self.masked and self.lookup


@dataclass(frozen=True)
class Card:
    schema: Schema
    architecture: Architecture
    order: tuple[int, ...]
    """Indices into `schema.features`, by falling mutual information."""
    mutual_information: tuple[float, ...]
    reference: Reference
    probes: Probes
    training: dict[str, Any]
    """Settings, row counts and metrics. For people: scoring reads none of it."""
    weights_sha256: str

    @property
    def bytes_per_row(self) -> int:
        """The fp32 activations that one row keeps alive at once, which size every chunk."""
        f, net = len(self.order), self.architecture
        return 4 * (8 * f * net.d_model + 2 * net.n_heads * f * f)

    def to_json(self) -> dict[str, Any]:
        fields = {
            "format_version": FORMAT_VERSION,
            "architecture_version": ARCHITECTURE_VERSION,
            "schema": asdict(self.schema),
            "architecture": asdict(self.architecture),
            "order": self.order,
            "mutual_information": self.mutual_information,
            "reference": asdict(self.reference),
            "probes": self.probes.to_json(),
            "training": self.training,
            "weights_sha256": self.weights_sha256,
        }
        return fields | {"sha256": digest(fields)}

    def to_text(self) -> str:
        """A line for each field: short enough to page through, without a line for each number."""
        lines = (
            f" {json.dumps(key)}: {json.dumps(value)}" for key, value in self.to_json().items()
        )
        return "{\n" + ",\n".join(lines) + "\n}\n"

    @classmethod
    def parse(cls, content: bytes, where: object) -> "Card":
        try:
            fields = json.loads(content)
            for key, known in (
                ("format_version", FORMAT_VERSION),
                ("architecture_version", ARCHITECTURE_VERSION),
            ):
                if fields[key] > known:
                    raise ModelError(
                        f"{where} has {key.replace('_', ' ')} {fields[key]}, newer than the "
                        f"{known} that this release reads. Upgrade excelformer."
                    )
            if fields.pop("sha256") != digest(fields):
                raise damaged(where, "its checksum does not match")
        except (ValueError, KeyError, TypeError) as error:
            raise damaged(where, "it is not the JSON that training writes") from error
        return cls(
            schema=Schema.from_json(fields["schema"]),
            architecture=Architecture(**fields["architecture"]),
            order=tuple(fields["order"]),
            mutual_information=tuple(fields["mutual_information"]),
            reference=Reference(**fields["reference"]),
            probes=Probes.from_json(fields["probes"]),
            training=fields["training"],
            weights_sha256=fields["weights_sha256"],
        )

    @classmethod
    def read(cls, folder: Path) -> "Card":
        if not folder.exists():
            raise ModelError(f"{folder}: no such model.")
        if not (folder / CARD_FILE).is_file():
            raise ModelError(f"{folder} is not a model folder: it has no {CARD_FILE}.")
        return cls.parse(read_model_file(folder / CARD_FILE), folder / CARD_FILE)

    def read_weights(self, folder: Path) -> bytes:
        content = read_model_file(folder / WEIGHTS_FILE)
        if sha256(content) != self.weights_sha256:
            raise damaged(folder / WEIGHTS_FILE, f"its checksum is not the one in {CARD_FILE}")
        return content


def damaged(where: object, why: str, remedy: str = "Restore it from a good copy.") -> ModelError:
    return ModelError(f"{where} is damaged: {why}. {remedy}")


def read_model_file(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise ModelError(f"{path} cannot be read: {error.strerror}.") from error


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def digest(fields: dict[str, Any]) -> str:
    """A checksum of the values alone, so that reformatting the file does not break it."""
    return sha256(json.dumps(fields, sort_keys=True, allow_nan=False).encode())
